//! Has the files of pending checkpoints captured beside the turn, and holds back whatever must wait for that.

use std::sync::Arc;

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use towline_harness::{GuestEvent, Record};
use towline_store::{Error, now_millis};
use towline_wire::api::{AccountId, AgentId, FailureReason};

use super::{Actor, Report, TEXT_COMMIT_DELAY};
use crate::agent_spec::workspace_of;
use crate::launcher::Launcher;
use crate::ledger::Capture;
use crate::work_count::count_work;
use crate::{metrics, thinning};

/// The budget is checked at each turn's end, and at every so many checkpoints within a turn.
const THINNING_INTERVAL: u64 = 32;

pub(super) struct Capturing {
    pub task: AbortOnDropHandle<Result<Capture, CaptureError>>,
    /// How many checkpoints were pending when it began.
    count: usize,
    /// Whether it began after the turn's last step, and so serves for the turn's end.
    ends_turn: bool,
}

/// Whether a capture between turns also counts the agent's work.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Counting {
    Due,
    /// The files are about to be replaced.
    Needless,
}

pub(super) struct CaptureError {
    pub cause: String,
    /// Whether the turn must fail: the work could not be compared with its start, or might not survive a power cut.
    is_fatal: bool,
}

fn failed(cause: impl std::fmt::Display) -> CaptureError {
    CaptureError { cause: cause.to_string(), is_fatal: false }
}

/// Changed files are counted from the version `counted_to`. With `must_last`, files that cannot be captured are synced.
async fn capture(
    launcher: Arc<Launcher>,
    id: AgentId,
    account: AccountId,
    counted_to: u64,
    must_last: bool,
) -> Result<Capture, CaptureError> {
    let workspaces = &launcher.workspaces;
    let workspace = workspace_of(id);
    let guard = match workspaces.if_live(workspace) {
        Some(guard) => guard,
        None => match workspaces.stored_version(workspace).await.map_err(failed)?.filter(|_| counted_to > 0) {
            Some(version) => return count(&launcher, id, 0, counted_to, version).await,
            None => launcher.wake(id, account).await.map_err(failed)?,
        },
    };
    let began = Instant::now();
    let baseline = guard.occupant().baseline;
    let base = guard.checkpointer().base(baseline).await;
    let lacks_base = base.is_err() && baseline == towline_workspaces::Baseline::Present;
    let captured = async { Ok::<_, towline_versions::Error>((base?, guard.checkpointer().capture().await?)) };
    match captured.await {
        Ok((base, version)) => {
            metrics::CHECKPOINT_SECONDS.observe(began.elapsed().as_secs_f64());
            count(&launcher, id, base, counted_to, version).await
        }
        Err(error) => {
            let is_unsynced = must_last && workspaces.sync(&guard).await.is_err() && guard.is_usable();
            Err(CaptureError { cause: error.to_string(), is_fatal: lacks_base || is_unsynced })
        }
    }
}

pub(super) async fn count(
    launcher: &Launcher,
    id: AgentId,
    base: u64,
    counted_to: u64,
    version: u64,
) -> Result<Capture, CaptureError> {
    let mut capture = Capture { version, base, taken_at: now_millis(), ..Capture::default() };
    let after = counted_to.max(base);
    if version > after {
        let tally =
            launcher.workspaces.versions.tally(&workspace_of(id).to_string(), after, version).await.map_err(failed)?;
        capture.changed_files = tally.changed_files;
        capture.left_out_bytes = tally.left_out_bytes;
    }
    Ok(capture)
}

impl Actor {
    fn ends_turn(&self, report: &Report) -> bool {
        match report {
            Report::Step { is_checked, .. } => (*is_checked || self.ledger.has_asked()) && self.ledger.is_turn_over(),
            Report::Record { record, .. } => matches!(record, Record::Guest(GuestEvent::Ended { .. })),
            _ => false,
        }
    }

    /// No tool may start, and no turn complete, before the files are stored.
    pub(super) fn must_wait(&self, report: &Report) -> bool {
        let starts_tools = match report {
            Report::Record { record, .. } => {
                matches!(record, Record::Reply { .. }) && !record.entries().iter().any(|entry| entry.is_answer())
            }
            Report::Barrier(_) => true,
            _ => false,
        };
        self.ends_turn(report) || (starts_tools && self.ledger.pending_checkpoints() > 0)
    }

    pub(super) fn start_capture(&mut self, counting: Counting) {
        let count = self.ledger.pending_checkpoints();
        let ends_turn = self.held.as_ref().is_some_and(|report| self.ends_turn(report));
        if self.capturing.is_none() && (count > 0 || ends_turn) {
            let counted_to = self.ledger.state().checkpoints.counted_to;
            let must_last = ends_turn || self.ledger.state().turn.is_none();
            let launcher = self.actors.launcher.clone();
            let Self { id, account, .. } = *self;
            let synced = self.ledger.state().checkpoints.synced;
            let counted = self.ledger.state().work.version;
            let task = tokio::spawn(async move {
                let mut capture = capture(launcher.clone(), id, account, counted_to, must_last).await?;
                if must_last && counting == Counting::Due && counted != Some(capture.version) {
                    capture.work = Some(count_work(&launcher, id, account, capture.version, synced, None).await);
                }
                Ok(capture)
            });
            self.capturing = Some(Capturing { task: AbortOnDropHandle::new(task), count, ends_turn });
        }
    }

    /// Completes the pending checkpoints of an agent that has no worker. Gives the cause if that fails.
    pub(super) async fn await_capture(&mut self) -> Result<Option<String>, Error> {
        self.start_capture(Counting::Due);
        if self.capturing.is_none() {
            return Ok(None);
        }
        let captured = Self::captured(&mut self.capturing).await;
        let failure = captured.as_ref().err().map(|error| error.cause.clone());
        self.finish_capture(captured).await.map(|()| failure)
    }

    /// Cancel-safe. It never returns while no capture runs.
    pub(super) async fn captured(capturing: &mut Option<Capturing>) -> Result<Capture, CaptureError> {
        match capturing {
            Some(capturing) => (&mut capturing.task).await.unwrap_or_else(|panic| Err(failed(panic))),
            None => std::future::pending().await,
        }
    }

    /// Records the outcome of the capture that was running, and goes on with the report that waited for it.
    pub(super) async fn finish_capture(&mut self, outcome: Result<Capture, CaptureError>) -> Result<(), Error> {
        let Some(Capturing { count, ends_turn, .. }) = self.capturing.take() else { return Ok(()) };
        let serves_held = ends_turn && self.held.is_some();
        match outcome {
            Ok(capture) => {
                self.ledger.complete_checkpoints(count, capture);
                let counted = Capture { changed_files: 0, left_out_bytes: 0, ..capture };
                let was_counted = self.ledger.state().checkpoints.counted_to >= capture.version;
                self.turn_end = serves_held.then_some(if was_counted { counted } else { capture });
                if serves_held || self.ledger.state().checkpoints.next.is_multiple_of(THINNING_INTERVAL) {
                    self.is_thinning_due = true;
                }
            }
            Err(CaptureError { cause, is_fatal }) => {
                tracing::warn!(agent = %self.id, "a checkpoint could not be made: {cause}");
                self.ledger.checkpoints_failed(&cause);
                if is_fatal && self.ledger.has_work() {
                    let running = self.halt().await;
                    self.ledger.fail(
                        FailureReason::Sandbox.because(format!("the agent's files could not be stored: {cause}")),
                        running,
                        false,
                    );
                    self.ledger.abandon_checkpoints();
                }
            }
        }
        match self.held.take() {
            Some(report) if serves_held || !self.must_wait(&report) => return self.handle_report(Some(report)).await,
            held => self.held = held,
        }
        // Within a turn the next commit is soon, and takes this along.
        match self.worker {
            Some(_) => drop(self.text_due.get_or_insert_with(|| Instant::now() + TEXT_COMMIT_DELAY)),
            None => self.commit().await?,
        }
        Ok(())
    }

    /// Starts the work that follows committed checkpoints.
    pub(super) fn after_checkpoints(&mut self) {
        if std::mem::take(&mut self.is_thinning_due) && self.thinning.as_ref().is_none_or(|task| task.is_finished()) {
            let thinning = thinning::keep_within_budget(self.actors.launcher.clone(), self.id, self.account);
            self.thinning = Some(tokio::spawn(self.actors.closing.clone().run_until_cancelled_owned(thinning)));
        }
        if self.ledger.are_attempts_due() && !std::mem::replace(&mut self.has_asked_for_attempts, true) {
            self.actors.attempts_due.send((self.id, self.account)).ok();
        }
    }
}
