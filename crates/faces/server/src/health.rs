//! What a load balancer and a monitor ask. None of it names an account or an agent, so it needs no token.

use std::sync::Arc;
use std::sync::LazyLock;
use std::time::Instant;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use axum::routing::get;
use prometheus::{HistogramVec, TEXT_FORMAT, TextEncoder, exponential_buckets, register_histogram_vec};
use towline_agents::Host;

static REQUEST_SECONDS: LazyLock<HistogramVec> = LazyLock::new(|| {
    let about = "From a request under /api to the head of its answer.";
    let buckets = exponential_buckets(0.001, 4.0, 8);
    buckets
        .and_then(|buckets| {
            register_histogram_vec!("towline_request_seconds", about, &["operation", "status"], buckets)
        })
        .expect("the metric has a valid name of its own")
});

pub(crate) fn router() -> Router<Arc<Host>> {
    let ready = async |State(host): State<Arc<Host>>| match host.check_ready_to_serve().await {
        Ok(()) => (StatusCode::OK, "ok\n"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "not ready: the log says why\n"),
    };
    let metrics = async |State(host): State<Arc<Host>>| {
        host.update_gauges();
        let text = TextEncoder.encode_to_string(&prometheus::gather()).expect("every metric has a name and a value");
        ([(header::CONTENT_TYPE, TEXT_FORMAT)], text)
    };
    Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready)).route("/metrics", get(metrics))
}

pub(crate) async fn time(State(operation): State<&'static str>, request: Request, next: Next) -> Response {
    let began = Instant::now();
    let response = next.run(request).await;
    REQUEST_SECONDS.with_label_values(&[operation, response.status().as_str()]).observe(began.elapsed().as_secs_f64());
    response
}
