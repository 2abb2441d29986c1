//! Tunes malloc to reuse freed memory during a transfer, and to give it back once the sandbox is idle.

use std::sync::Arc;
use std::time::Duration;

use super::Sandbox;

/// Long enough for a call's last pieces to have left, and for a run of calls to share one trim.
const TRIM_DELAY: Duration = Duration::from_millis(250);

pub fn tune() {
    #[cfg(target_env = "gnu")]
    {
        /// Freed memory that is kept for reuse. By default each piece would be mapped and faulted in afresh.
        const WARM_BYTES: i32 = 4 << 20;
        // SAFETY: `mallopt` only sets parameters, and no other thread exists yet.
        unsafe {
            libc::mallopt(libc::M_ARENA_MAX, 1);
            libc::mallopt(libc::M_MMAP_THRESHOLD, WARM_BYTES);
            libc::mallopt(libc::M_TRIM_THRESHOLD, WARM_BYTES);
        }
    }
}

pub async fn trim_after_calls(sandbox: Arc<Sandbox>) {
    loop {
        sandbox.call_ended.notified().await;
        tokio::time::sleep(TRIM_DELAY).await;
        #[cfg(target_env = "gnu")]
        // SAFETY: `malloc_trim` is thread-safe and touches only free memory.
        unsafe {
            libc::malloc_trim(0);
        }
    }
}
