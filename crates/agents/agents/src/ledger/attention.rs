//! What a list says of an agent beyond its status: when it last moved, whether it needs its user, and its work's size.

use towline_wire::api::{Refusal, Slug, Status};

use super::{AgentState, Ending, Ledger, WorkCount};

/// What moves an agent's `updated_at`.
fn progress(state: &AgentState) -> impl PartialEq {
    let checkpoints = &state.checkpoints;
    (state.status, state.turn.as_ref().map(|turn| turn.id), state.steps, checkpoints.branch, checkpoints.of_files)
}

impl Ledger {
    /// Call it just before a seal, with the time. Gives the turns that have ended since the last one.
    pub fn stamp(&mut self, now: u64) -> Vec<Ending> {
        self.state.status = self.status();
        let endings = std::mem::take(&mut self.endings);
        if !endings.is_empty() || self.sealed.as_ref().is_some_and(|sealed| progress(sealed) != progress(&self.state)) {
            // It always rises, so that it can name what a user has seen.
            self.state.updated_at = now.max(self.state.updated_at + 1);
        }
        if self.state.status.is_active() {
            self.state.is_archived = false;
            self.state.unseen_since = None;
        } else if let Some(ending) = endings.last() {
            self.state.unseen_since = (ending.status != Status::Cancelled).then_some(self.state.updated_at);
        }
        endings
    }

    /// The user has seen the agent as it was at that `updated_at`.
    pub fn mark_seen(&mut self, updated_at: u64) {
        self.state.unseen_since.take_if(|since| *since <= updated_at);
    }

    pub fn check_archivable(&self) -> Result<(), Refusal> {
        if self.state.status.is_active() {
            return Err(Slug::InvalidRequest
                .because("an agent at work cannot be archived: wait for its turn to end, or stop it"));
        }
        Ok(())
    }

    pub fn set_archived(&mut self, is_archived: bool) {
        self.state.is_archived = is_archived;
        self.state.unseen_since.take_if(|_| is_archived);
    }

    pub fn set_work(&mut self, work: WorkCount) {
        self.state.work = work;
    }

    /// The agent's summary has changed. Readers learn of that by the next commit, so there must be one.
    pub fn force_commit(&mut self) {
        self.sealed = None;
    }
}
