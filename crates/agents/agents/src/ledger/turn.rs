//! A turn's beginning, its steps, and each way in which it can end or be interrupted.

use towline_harness::Entry;
use towline_model::Block;
use towline_wire::api::{CheckpointKind, FailureReason, Refusal, Slug, Status, TurnFailure, TurnId};

use super::state::{Briefing, Ending, Turn};
use super::{InstanceId, Ledger, Phase, RunningCall};

/// A turn that is interrupted this often at one step fails, as it may be what brings the server down.
const INTERRUPTIONS_MAX: u32 = 10;

const RESTARTED: &str = "The server was restarted during this turn. Your workspace is as you left it. Carry on.";
const RESUMED: &str = "This turn was stopped or failed, and the user has asked you to carry on with it.";
const WOKEN: &str = "The sandbox has been restarted. Your files are kept, but the processes and jobs that you left \
running have ended.";

impl Ledger {
    pub fn advance(&mut self, phase: Phase) {
        self.state.phase = phase;
        self.begin_first_checkpoint();
    }

    pub fn brief(&mut self, briefing: Briefing) {
        self.state.briefing = briefing;
    }

    /// Whether [`Self::next_step`] would complete the turn.
    pub fn is_turn_over(&self) -> bool {
        self.state.turn.as_ref().is_some_and(|turn| turn.answered)
            && self.waiting_where(|held| held.envelope.steer).is_empty()
    }

    /// Whether the turn is about to end with a question, and so with its work undone.
    pub fn has_asked(&self) -> bool {
        self.state.turn.as_ref().is_some_and(|turn| turn.question.is_some())
    }

    pub fn change_model(&mut self) {
        self.state.context = None;
        self.force_commit();
    }

    /// Each remark is shown once.
    pub fn remark_on_effort(&mut self, remark: Option<String>) {
        if self.state.turn.is_some() && self.state.effort_remark != remark {
            self.state.effort_remark = remark.clone();
            remark.into_iter().for_each(|remark| self.notice("model", remark));
        }
    }

    /// Opens a turn if none is open, and takes what enters it now. `None` ends the turn, or says that none is due.
    /// `quiet` says that the sandbox has no process. The harness's `briefing` enters first.
    pub fn next_step(&mut self, instance: InstanceId, quiet: bool, briefing: Option<Entry>) -> Option<Vec<Entry>> {
        self.discard_attempt();
        self.choose_opener();
        let opener = self.state.opener;
        let taken = self.waiting_where(|held| held.envelope.steer || Some(held.sequence) == opener);
        if taken.is_empty() && self.state.turn.as_ref()?.answered {
            self.state.leftovers_in.take_if(|earlier| quiet && *earlier == instance);
            self.close_turn(Status::Completed, None);
            return None;
        }
        if opener.is_some() {
            self.begin_checkpoint_between_turns();
            self.state.check_passed = None;
            self.state.turn = Some(Turn::new(TurnId(self.new_id())));
            self.state.resumable.clear();
        }
        let woken = self.state.leftovers_in.replace(instance).is_some_and(|earlier| earlier != instance);
        let is_first = self.state.history().end == 0;
        let Briefing { folder, notes: warnings, remarks, .. } =
            if is_first { self.state.briefing.clone() } else { Briefing::default() };
        let folder = (!folder.is_empty())
            .then(|| format!("The user gave this task in the folder {:?}.", format!("/workspace/{folder}")));
        let turn = self.state.turn.as_mut()?;
        let remarks = (!remarks.is_empty()).then(|| remarks.join("\n"));
        let notes = folder.into_iter().chain(remarks.clone()).chain(warnings.iter().cloned()).chain(turn.note.take());
        let notes = notes.chain(woken.then(|| WOKEN.to_owned())).chain(self.state.notes.drain(..));
        let mut entries: Vec<_> = briefing.into_iter().chain(notes.map(|note| Entry::note(&note))).collect();
        entries.iter().for_each(|note| self.remember(note, None));
        entries.extend(taken.iter().map(|&sequence| self.enter(sequence, opener.is_some() && sequence == taken[0])));
        remarks.into_iter().for_each(|remarks| self.notice("environment", remarks));
        warnings.into_iter().for_each(|warning| self.notice("checkout", warning));
        Some(entries)
    }

    /// Gives a waiting message its place in the open turn, and in the history.
    pub(super) fn enter(&mut self, sequence: u64, opens_turn: bool) -> Entry {
        self.leave_row();
        self.turn().answered = false;
        self.turn().question = None;
        let position = self.next_position();
        let turn = self.turn().id;
        let checkpoint = self.checkpoint_before(sequence);
        let metadata = self.rows.metadata(sequence);
        metadata.checkpoint = checkpoint;
        metadata.delivery = None;
        metadata.position = Some(position);
        metadata.turn_id = Some(turn);
        let row = self.row(sequence);
        let attachments = row.attachments().cloned().collect();
        let entry = Entry::Message { content: vec![Block::text(row.text())], opens_turn, attachments };
        self.remember(&entry, Some(sequence));
        entry
    }

    pub fn stop(&mut self, running: RunningCall) {
        if self.status().is_active() {
            self.answer_calls(running, "the turn was stopped");
            self.notice("stopped", "Stopped.".into());
            self.close_turn(Status::Cancelled, None);
            self.miss_waiting();
        }
    }

    pub fn retire(&mut self, running: RunningCall) {
        self.stop(running);
        self.state.retired = true;
        self.abandon_checkpoints();
    }

    /// Only an agent whose files are gone cannot go on. A first start that fails is begun again by a resume.
    pub fn fail(&mut self, failure: TurnFailure, running: RunningCall, files_gone: bool) {
        self.answer_calls(running, "the turn failed");
        self.notice("failure", failure.message.clone());
        self.close_turn(Status::Failed, Some(failure));
        self.miss_waiting();
        self.state.retired |= files_gone;
    }

    pub fn resume(&mut self) -> Result<(), Refusal> {
        self.state.check_not_retired()?;
        if !self.put_back_missed() && matches!(self.status(), Status::Cancelled | Status::Failed) {
            let unfinished = self.state.last.as_ref().and_then(|last| last.turn);
            if unfinished.is_some() && unfinished == self.state.retracted {
                let cause = "the last turn was refused, so it cannot be carried on: send the request in other words";
                return Err(Slug::InvalidRequest.because(cause));
            }
            self.state.turn = unfinished.map(|id| Turn { note: Some(RESUMED.into()), ..Turn::new(id) });
        }
        Ok(())
    }

    /// The server is exiting. The turn stays open, for [`Self::recover`].
    pub fn suspend(&mut self, running: RunningCall) {
        self.answer_calls(running, "the server was restarted");
    }

    /// Prepares the open turn to go on after a crash or a restart.
    pub fn recover(&mut self) {
        self.discard_attempt();
        self.suspend(RunningCall::Unknown);
        self.begin_first_checkpoint();
        let Some(turn) = self.state.turn.as_mut().filter(|turn| !turn.answered) else { return };
        turn.interruptions += 1;
        if turn.interruptions >= INTERRUPTIONS_MAX {
            let cause =
                format!("the turn was interrupted {INTERRUPTIONS_MAX} times at one step: resume it to try again");
            return self.fail(FailureReason::Other.because(cause), RunningCall::Unknown, false);
        }
        turn.note.get_or_insert_with(|| RESTARTED.into());
        self.notice("restart", "The turn was interrupted, and goes on.".into());
    }

    pub(super) fn close_turn(&mut self, status: Status, failure: Option<TurnFailure>) {
        self.handover = Default::default();
        if let Some(turn) = self.state.turn.as_mut().filter(|turn| !turn.ended_jobs.is_empty()) {
            turn.attempt_from = None;
            self.show_ended_jobs();
        }
        let (turn, question) = self.state.turn.take().map(|turn| (turn.id, turn.question)).unzip();
        self.state.question = question.flatten().filter(|_| status == Status::Completed);
        let ending = Ending { turn, status, failure };
        self.endings.push(ending.clone());
        self.state.last = Some(ending);
        if turn.is_some() && self.state.checkpoints.next > 0 {
            let how = match status {
                Status::Completed => "ended",
                Status::Failed => "failed",
                _ => "was stopped",
            };
            self.begin_checkpoint(CheckpointKind::TurnEnd, format!("The turn {how}"));
        }
    }
}
