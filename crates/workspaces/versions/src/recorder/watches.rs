//! Shares out inotify among the sandboxes. Its limits are for the host's user, whose own programs need their part.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use towline_link::snapshot::{QUIET_TIME, Totals};

/// Each takes an inotify instance, of which a user has 128 by default.
const WATCHING_SANDBOXES_MAX: usize = 32;
/// The least that a capture is offered while there is enough, since its tree may have grown.
const OFFER_MIN: u32 = 16 << 10;
/// The lowest default of `max_user_watches`.
const USUAL_WATCHES: u32 = 8192;

/// For all sandboxes together: half of the user's.
static WATCHES_MAX: LazyLock<u32> = LazyLock::new(|| {
    let setting = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches");
    setting.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(USUAL_WATCHES) / 2
});
static GRANTS: LazyLock<Mutex<Grants>> = LazyLock::new(Mutex::default);

/// One sandbox's share.
pub struct Watches {
    id: u64,
    pub limit: u32,
    /// At its last capture.
    folders: u32,
}

impl Watches {
    pub fn new() -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Self { id: COUNT.fetch_add(1, Ordering::Relaxed), limit: u32::MAX, folders: 0 }
    }

    /// How many the next capture may hold. They are set aside until [`Self::settle`].
    pub fn offer(&self) -> u32 {
        let wanted = self.folders.saturating_mul(2).max(OFFER_MIN).min(self.limit);
        grants().grant(self.id, wanted, *WATCHES_MAX, Instant::now())
    }

    /// Takes back what the tracker has not used.
    pub fn settle(&mut self, offered: u32, totals: &Totals) {
        self.folders = totals.folders;
        grants().set(self.id, totals.watches.min(offered), Instant::now());
    }
}

impl Drop for Watches {
    fn drop(&mut self) {
        grants().0.remove(&self.id);
    }
}

fn grants() -> MutexGuard<'static, Grants> {
    GRANTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// By sandbox, its watches and when it was granted them. A tracker gives them back by itself after [`QUIET_TIME`].
#[derive(Default)]
struct Grants(HashMap<u64, (u32, Instant)>);

impl Grants {
    fn grant(&mut self, id: u64, wanted: u32, watches_max: u32, now: Instant) -> u32 {
        self.0.retain(|other, (_, since)| *other != id && now < *since + QUIET_TIME);
        let taken: u32 = self.0.values().map(|(watches, _)| watches).sum();
        let free = if self.0.len() < WATCHING_SANDBOXES_MAX { watches_max.saturating_sub(taken) } else { 0 };
        self.set(id, wanted.min(free), now);
        wanted.min(free)
    }

    fn set(&mut self, id: u64, watches: u32, now: Instant) {
        match watches {
            0 => self.0.remove(&id),
            _ => self.0.insert(id, (watches, now)),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grants_stay_within_both_limits_and_lapse() {
        let start = Instant::now();
        let mut grants = Grants::default();
        assert_eq!(grants.grant(0, 700, 1000, start), 700);
        assert_eq!(grants.grant(1, 700, 1000, start), 300);
        assert_eq!(grants.grant(0, 900, 1000, start), 700);
        assert_eq!(grants.grant(2, 900, 1000, start + QUIET_TIME), 900);

        let later = start + 2 * QUIET_TIME;
        let watching = (0..40).filter(|&id| grants.grant(id, 1, 1000, later) == 1);
        assert_eq!(watching.count(), WATCHING_SANDBOXES_MAX);
    }
}
