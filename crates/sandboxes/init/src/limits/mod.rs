//! The limits that are enforced by sampling. Nothing here wakes while the sandbox has no processes.

mod disk;
mod memory;
mod oom;
mod overrun;
mod processor;
mod quota;
mod usage;

use std::time::Duration;

pub use disk::{Disk, Volume};
pub use memory::watch_memory;
pub use oom::{OomCounters, container_counters};
pub use overrun::{check_disk, watch_disk};
pub use processor::watch_processor;
pub use usage::{bytes_in, now};

/// The pace at which a process is assumed able to fill memory or disk.
const GROWTH_BYTES_PER_SECOND: f64 = (4u64 << 30) as f64;
const SAMPLE_PAUSE_MIN: Duration = Duration::from_millis(20);
const SAMPLE_PAUSE_MAX: Duration = Duration::from_millis(500);
/// A pause is at least this many times as long as the work before it.
const REST_FACTOR: u32 = 4;

/// The nearer the limit, the sooner the next sample.
fn pause_for(headroom_bytes: u64) -> Duration {
    Duration::from_secs_f64(headroom_bytes as f64 / GROWTH_BYTES_PER_SECOND).clamp(SAMPLE_PAUSE_MIN, SAMPLE_PAUSE_MAX)
}
