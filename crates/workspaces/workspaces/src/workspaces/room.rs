//! Keeps the number of live sandboxes within its limits, by parking idle ones.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use towline_accounts::Caller;
use towline_wire::api::Slug;

use super::Workspaces;
use crate::sandbox::Sandbox;
use crate::{Occupant, WorkspaceId, descriptors};

/// How long a job or an idle attach may put parking off.
const PARKING_DELAY_MAX: Duration = Duration::from_secs(3600);

/// Bounds on how often a sandbox's idleness is looked at.
const PARKING_CHECK_MIN: Duration = Duration::from_millis(20);
const PARKING_CHECK_MAX: Duration = Duration::from_secs(60);

pub(super) enum Room<T> {
    Free,
    /// Once this one has been parked.
    After(Arc<Sandbox<T>>),
    /// Says which limit is reached.
    Full(String),
}

/// A sandbox that is ending already, or else the longest idle one.
fn next_to_park<'a, T: Occupant>(live: impl Iterator<Item = &'a Arc<Sandbox<T>>> + Clone) -> Option<Arc<Sandbox<T>>> {
    let ending = live.clone().find(|sandbox| sandbox.ending.is_cancelled());
    let idle = live.filter_map(|sandbox| Some((sandbox.idleness()?, sandbox)));
    ending.or_else(|| Some(idle.min_by_key(|(idleness, _)| *idleness)?.1)).cloned()
}

impl<T: Occupant> Workspaces<T> {
    /// Refuses a new workspace that would have to wait for others' work.
    pub fn admit(&self, caller: &Caller) -> towline_refusal::Result<()> {
        match self.room(&self.live.lock(), caller) {
            Room::Free | Room::After(_) => Ok(()),
            Room::Full(limit) => {
                Err(Slug::TooMany.because(format!("{limit} is reached: wait for a sandbox to finish, or stop one")))
            }
        }
    }

    pub(super) fn room(&self, live: &HashMap<WorkspaceId, Arc<Sandbox<T>>>, caller: &Caller) -> Room<T> {
        let granted = caller.grants.as_ref().map(|grants| (Some(caller.id), grants.sandboxes as usize));
        for (account, limit) in granted.into_iter().chain([(None, self.settings.current().max_sandboxes)]) {
            let counted = || live.values().filter(|sandbox| account.is_none_or(|account| sandbox.account == account));
            if counted().count() >= limit {
                let full = || Room::Full(format!("the limit of {limit} live sandboxes"));
                return next_to_park(counted()).map_or_else(full, Room::After);
            }
        }
        // With no sandbox to wait for, the start goes ahead, and its failure names the cause.
        match descriptors::limit_if_short(live.len()).filter(|_| !live.is_empty()) {
            None => Room::Free,
            Some(limit) => next_to_park(live.values()).map_or_else(
                || Room::Full(format!("the server's limit of {limit} open files (`ulimit -n`)")),
                Room::After,
            ),
        }
    }

    /// Parks the longest idle sandbox, if there is one, to get its descriptors back.
    pub fn park_one(&self) {
        if let Some(sandbox) = next_to_park(self.live.lock().values()) {
            sandbox.ending.cancel();
        }
    }

    /// Returns once the sandbox has been idle for long enough, and has been told to end.
    pub(super) async fn until_parked(&self, sandbox: &Sandbox<T>) {
        loop {
            let patience = self.settings.current().idle_park;
            let wait = {
                // Guards are given out under this lock, so none is given on a sandbox that is being parked.
                let _live = self.live.lock();
                match sandbox.idleness().map(|(delayed, since)| (delayed, since.elapsed())) {
                    Some((false, idle)) if idle < patience => patience - idle,
                    Some((delayed, idle)) if !delayed || idle >= patience + PARKING_DELAY_MAX => {
                        return sandbox.ending.cancel();
                    }
                    _ => patience,
                }
            };
            tokio::time::sleep(wait.clamp(PARKING_CHECK_MIN, PARKING_CHECK_MAX)).await;
        }
    }
}
