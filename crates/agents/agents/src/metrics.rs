//! What this crate counts, in the process's Prometheus registry.

use std::sync::LazyLock;

use prometheus::{
    Histogram, IntCounterVec, IntGauge, exponential_buckets, register_histogram, register_int_counter_vec,
    register_int_gauge,
};

const VALID: &str = "each metric has a valid name of its own";

pub static LIVE_SANDBOXES: LazyLock<IntGauge> =
    LazyLock::new(|| register_int_gauge!("towline_live_sandboxes", "Sandboxes that this server runs.").expect(VALID));

pub static BUSY_AGENTS: LazyLock<IntGauge> = LazyLock::new(|| {
    register_int_gauge!("towline_busy_agents", "Agents that have work here, or have just had a request.").expect(VALID)
});

pub static REPLICAS: LazyLock<IntGauge> = LazyLock::new(|| {
    register_int_gauge!("towline_replicas", "Replicas that this one knows of, and itself.").expect(VALID)
});

pub static TURNS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    register_int_counter_vec!("towline_turns_total", "Turns that have ended.", &["status"]).expect(VALID)
});

pub static COMMIT_SECONDS: LazyLock<Histogram> = LazyLock::new(|| {
    let buckets = exponential_buckets(0.0005, 2.0, 14).expect(VALID);
    register_histogram!("towline_commit_seconds", "How long an agent waits for its commit.", buckets).expect(VALID)
});

pub static CHECKPOINT_SECONDS: LazyLock<Histogram> = LazyLock::new(|| {
    let buckets = exponential_buckets(0.0005, 2.0, 18).expect(VALID);
    register_histogram!("towline_checkpoint_seconds", "How long a checkpoint's files take to be stored.", buckets)
        .expect(VALID)
});
