//! Whether the server has file descriptors to spare for one more sandbox.

use rustix::process::{Resource, getrlimit};

/// Kept free for a sandbox's start, and for clients, model calls and the store. Under a low limit it is a quarter.
const HEADROOM_MAX: u64 = 256;

/// Counting takes time for each open descriptor, so it is left out while the limit is further off than this many for
/// each sandbox, and as many again as the server takes connections.
const GENEROUS_PER_SANDBOX: u64 = 32;
const CONNECTIONS: u64 = 8_192;

/// The limit on open files, if the server is too near it. `live` is the number of live sandboxes.
pub(crate) fn limit_if_short(live: usize) -> Option<u64> {
    let limit = getrlimit(Resource::Nofile).current?;
    if limit > CONNECTIONS + GENEROUS_PER_SANDBOX * (live as u64 + 1) {
        return None;
    }
    let open = match std::fs::read_dir("/proc/self/fd") {
        Ok(descriptors) => descriptors.count() as u64,
        Err(_) => limit,
    };
    (open + HEADROOM_MAX.min(limit / 4) > limit).then_some(limit)
}
