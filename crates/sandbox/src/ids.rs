//! Who a sandbox's root is on the host.

use std::fs;

use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};

use crate::error::{During, Error};

/// Above what `useradd` and systemd hand out to users and containers, and below 2³¹, which some programs mishandle.
const RANGE_FIRST_ID: u32 = 0x7001_0000;
/// As many ids as a distribution's files use.
const RANGE_IDS: u32 = 65536;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Ids {
    /// The server is root, so the sandbox gets ids that belong to nobody.
    Range,
    /// The kernel lets an ordinary user map only their own ids.
    Single { uid: u32, gid: u32 },
}

impl Ids {
    pub fn of_this_process() -> Result<Ids, Error> {
        let own = Ids::Single { uid: geteuid().as_raw(), gid: getegid().as_raw() };
        if !geteuid().is_root() {
            return Ok(own);
        }
        let read = |path| fs::read_to_string(path).during_at("read", path).map_err(forbidden_if_absent);
        let (uids, gids) = (read("/proc/self/uid_map")?, read("/proc/self/gid_map")?);
        if holds_range(&uids) && holds_range(&gids) {
            Ok(Ids::Range)
        } else if extents(&uids).any(|[inside, outside, _]| inside == 0 && outside != 0) {
            // Root of a rootless container, who is an ordinary user outside it.
            Ok(own)
        } else {
            let cause = std::io::Error::other("the server's own user namespace lacks them; run it as another user");
            Err(Error::Forbidden { step: format!("map {RANGE_IDS} ids from {RANGE_FIRST_ID}"), cause })
        }
    }

    /// The host's user and group for the sandbox's root.
    pub fn root(self) -> (u32, u32) {
        match self {
            Ids::Range => (RANGE_FIRST_ID, RANGE_FIRST_ID),
            Ids::Single { uid, gid } => (uid, gid),
        }
    }

    pub fn count(self) -> u32 {
        match self {
            Ids::Range => RANGE_IDS,
            Ids::Single { .. } => 1,
        }
    }
}

/// A kernel built without user namespaces has no id maps.
fn forbidden_if_absent(error: Error) -> Error {
    match error {
        Error::Failed { step, cause } if cause.kind() == std::io::ErrorKind::NotFound => {
            Error::Forbidden { step, cause }
        }
        other => other,
    }
}

fn extents(map: &str) -> impl Iterator<Item = [u64; 3]> {
    map.lines().filter_map(|line| line.split_whitespace().flat_map(str::parse).collect::<Vec<_>>().try_into().ok())
}

fn holds_range(map: &str) -> bool {
    let (first, end) = (u64::from(RANGE_FIRST_ID), u64::from(RANGE_FIRST_ID + RANGE_IDS));
    extents(map).any(|[inside, _, count]| inside <= first && end <= inside + count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_range_is_used_only_where_it_is_mapped() {
        assert!(holds_range("         0          0 4294967295\n"));
        assert!(!holds_range("0 1000 1\n1 100000 65536\n"));
    }
}
