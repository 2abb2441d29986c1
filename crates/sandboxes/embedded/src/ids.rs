//! Who a sandbox's root is on the host.

use std::fs;
use std::sync::OnceLock;

use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};
use towline_runtime::{During, Error};

use crate::subordinate::{self, RANGE_IDS};
use crate::userns_task::UsernsTask;

/// Above what `useradd` and systemd hand out to users and containers, and below 2³¹, which some programs mishandle.
const RANGE_FIRST_ID: u32 = 0x7001_0000;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Ids {
    /// The server is root, so the sandbox gets ids that belong to nobody.
    Range,
    /// The kernel lets an ordinary user map only their own ids.
    Single { uid: u32, gid: u32 },
    /// The user's own ids for root, and their subordinate ones for all others.
    Subordinate { uid: u32, gid: u32, first_uid: u32, first_gid: u32 },
}

impl Ids {
    pub fn of_this_process() -> Result<Ids, Error> {
        let own = Ids::Single { uid: geteuid().as_raw(), gid: getegid().as_raw() };
        if !geteuid().is_root() {
            return Ok(own);
        }
        let read = |path| fs::read_to_string(path).during_at("read", path).map_err(forbidden_if_absent);
        let uids = read("/proc/self/uid_map")?;
        let gids = read("/proc/self/gid_map")?;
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
            Ids::Single { uid, gid } | Ids::Subordinate { uid, gid, .. } => (uid, gid),
        }
    }

    /// The most ids that a sandbox can have. An image's files need them, and the image `host` starts sooner without.
    pub fn widened(self) -> Ids {
        static WIDENED: OnceLock<Ids> = OnceLock::new();
        *WIDENED.get_or_init(|| self.try_widening().unwrap_or(self))
    }

    pub fn try_widening(self) -> Result<Ids, String> {
        let Ids::Single { uid, gid } = self else { return Ok(self) };
        let first = |file| subordinate::first_id(file, uid).ok_or(format!("{file} has no range for this user"));
        let ids = Ids::Subordinate { uid, gid, first_uid: first("/etc/subuid")?, first_gid: first("/etc/subgid")? };
        UsernsTask::Nothing.run(|pid| ids.map(pid)).map(|()| ids).map_err(|error| error.to_string())
    }

    /// Maps the ids of a process's new user namespace.
    pub fn map(self, pid: i32) -> Result<(), Error> {
        let write = |file: &str, text: &str| {
            let path = format!("/proc/{pid}/{file}");
            fs::write(&path, text).during_at("write to", path)
        };
        let count = match self {
            Ids::Range => RANGE_IDS,
            // The kernel's condition for letting an ordinary user map their group.
            Ids::Single { .. } => write("setgroups", "deny").map(|()| 1)?,
            Ids::Subordinate { uid, gid, first_uid, first_gid } => {
                return subordinate::map(pid, (uid, first_uid), (gid, first_gid));
            }
        };
        let (uid, gid) = self.root();
        write("uid_map", &format!("0 {uid} {count}"))?;
        write("gid_map", &format!("0 {gid} {count}"))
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
    let first = u64::from(RANGE_FIRST_ID);
    let end = u64::from(RANGE_FIRST_ID + RANGE_IDS);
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
