//! The task that does an agent's slow work, and reports to the actor, which alone changes the agent's state.

use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;

use super::first_start::first_start;
use super::report::{Next, Report};
use super::{Actors, Ask};
use crate::agent_spec::workspace_of;
use crate::launcher::{AgentContext, SandboxGuard, Workspaces};
use crate::ledger::{AgentState, Briefing, InstanceId, Phase, RunningCall};
use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use towline_harness::{
    Entry, GuestCommand, GuestEvent, Halted, Journal, Record, Spent, ToolContext, ToolResult, TurnError,
};
use towline_store::HistoryRange;
use towline_wire::api::{AccountId, AgentId, FailureReason, TurnFailure};
use towline_workspaces::{Error, Source, Use, setup};

/// Past this many fragments that the actor has not seen, the model's stream waits.
const UNSEEN_REPORTS_MAX: usize = 64;

/// How long a halted worker has to end its commands, before its whole sandbox is ended instead.
const HALT_WAIT_MAX: Duration = Duration::from_secs(5);

const CHECK_TIME_MAX: Duration = Duration::from_secs(3600);

/// How much of a failed check's output the model is given.
const CHECK_TAIL_BYTES: usize = 16 << 10;

pub(super) struct Worker {
    pub reports: mpsc::Receiver<Report>,
    /// For a guest. It needs no bound, since each command stands for one message or request.
    pub commands: mpsc::UnboundedSender<GuestCommand>,
    halt: CancellationToken,
    task: JoinHandle<Option<ToolResult>>,
}

impl Worker {
    pub fn start(
        actors: Arc<Actors>,
        id: AgentId,
        account: AccountId,
        state: &AgentState,
        steered: watch::Receiver<Option<Instant>>,
    ) -> Self {
        let (report, reports) = mpsc::channel(UNSEEN_REPORTS_MAX);
        let halt = CancellationToken::new();
        let phase = state.phase;
        let spent = state.turn.as_ref().map(|turn| turn.spent).unwrap_or_default();
        let history = state.history();
        let new_session = state.needs_new_session;
        let briefing = state.briefing.clone();
        let is_attended = state.is_attended;
        let halted = halt.clone();
        let (commands, received_commands) = mpsc::unbounded_channel();
        let task = tokio::spawn(async move {
            let prepare = async {
                let mut context = actors.launcher.load(id, account).await?;
                if phase == Phase::Ready && actors.workspaces.is_live(context.workspace) {
                    context.pin_default_image().await;
                }
                context.keep_variables().await.map(|()| context)
            };
            let (ending, files_gone) = match halted.run_until_cancelled(prepare).await {
                None => return None,
                Some(Err(refusal)) => (Err(FailureReason::Sandbox.because(refusal).into()), false),
                Some(Ok(context)) if phase != Phase::Ready => {
                    let started = halted.run_until_cancelled(first_start(context, phase, &report)).await?;
                    let news = match started {
                        Ok(briefing) => Report::Ready(briefing),
                        Err((failure, reached)) => Report::StartFailed { failure, reached },
                    };
                    report.send(news).await.ok();
                    return None;
                }
                Some(Ok(context)) => {
                    let work = Working {
                        actors,
                        new_session,
                        briefing,
                        is_attended,
                        effort_remark: context.effort_remark(),
                        context,
                        history,
                        report: report.clone(),
                        steered,
                        halt: halted,
                        held: Mutex::default(),
                    };
                    let ending = work.turn(spent, received_commands).await.map_err(|error| match error {
                        TurnError::Failed(failure) => work.context.with_advice(failure).into(),
                        halted => halted,
                    });
                    (ending, work.held.lock().files_gone)
                }
            };
            match ending {
                Ok(()) => None,
                Err(TurnError::Halted(result)) => result,
                Err(TurnError::Failed(failure)) => {
                    report.send(Report::Failed { failure, files_gone }).await.ok().and(None)
                }
            }
        });
        Self { reports, commands, halt, task }
    }

    /// What it reports from here on is dropped. Returns once its commands are gone.
    pub async fn halt(mut self, workspaces: &Workspaces, id: AgentId) -> RunningCall {
        self.halt.cancel();
        drop(self.reports);
        match tokio::time::timeout(HALT_WAIT_MAX, &mut self.task).await {
            Ok(Ok(result)) => result.map_or(RunningCall::NeverStarted, RunningCall::Finished),
            _ => {
                self.task.abort();
                workspaces.end(workspace_of(id)).await;
                RunningCall::Unknown
            }
        }
    }
}

struct Working {
    actors: Arc<Actors>,
    context: AgentContext,
    history: HistoryRange,
    new_session: bool,
    briefing: Briefing,
    is_attended: bool,
    effort_remark: Option<String>,
    report: mpsc::Sender<Report>,
    steered: watch::Receiver<Option<Instant>>,
    halt: CancellationToken,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    guard: Option<Arc<SandboxGuard>>,
    files_gone: bool,
}

fn other(cause: impl std::fmt::Display) -> TurnFailure {
    FailureReason::Other.because(cause)
}

impl Working {
    async fn turn(&self, spent: Spent, commands: mpsc::UnboundedReceiver<GuestCommand>) -> Result<(), TurnError> {
        let Some(guest) = &self.context.guest else {
            let mut coder = self.context.coder(&self.briefing, self.history().await?).map_err(other)?;
            if self.is_attended {
                coder.attend();
            }
            return coder.turn(self, spent).await;
        };
        let ending =
            guest.as_ref().map_err(other)?.launch.turn(self, self.history(), commands, spent, self.new_session).await;
        let guard = self.held.lock().guard.take();
        if let Some(mut late) = guard.as_ref().and_then(|guard| guard.occupant().tool_context.late_output()) {
            let actors = self.actors.clone();
            let id = self.context.id;
            tokio::spawn(async move {
                while let Some(records) = late.next().await
                    && actors.ask(id, Ask::LateOutput(records)).await.is_ok()
                {}
            });
        }
        if let Some(guard) = guard.filter(|_| ending.is_err()) {
            // Ending the sandbox would cut the last step's checkpoint short.
            self.await_checkpoints().await.ok();
            guard.end().await;
        }
        ending
    }

    async fn history(&self) -> Result<Vec<Entry>, TurnFailure> {
        let history = self.actors.store.history(self.context.id, self.history).await.map_err(other)?;
        history.iter().map(|entry| serde_json::from_str(entry).map_err(other)).collect()
    }

    async fn report(&self, report: Report) -> Result<(), Halted> {
        self.report.send(report).await.map_err(|_| Halted)
    }

    /// Runs the agent's check, if it has one, and reports how it went. False if a steer came first, and ended it.
    async fn check(&self, yields_to_steer: bool) -> Result<bool, TurnError> {
        let Some(command) = self.context.spec.check.clone() else { return Ok(true) };
        let sandbox_failed = |error| FailureReason::Sandbox.because(format!("the check could not be run: {error}"));
        // What the check writes is no part of the last step.
        self.await_checkpoints().await?;
        let running = self.acquire().await?.link().exec(&command, CHECK_TIME_MAX).await.map_err(sandbox_failed)?;
        let mut steered = self.steered.clone();
        let outcome = tokio::select! {
            outcome = running.wait() => Some(outcome.map_err(sandbox_failed)?),
            () = self.halt.cancelled() => None,
            true = async { steered.wait_for(Option::is_some).await.is_ok() }, if yields_to_steer => None,
        };
        let Some(outcome) = outcome else {
            running.kill().await.ok();
            return if self.halt.is_cancelled() { Err(Halted.into()) } else { Ok(false) };
        };
        let failure = setup::failure_of(outcome, CHECK_TIME_MAX, CHECK_TAIL_BYTES);
        self.ask(|kept| Report::Checked { command, failure, kept }).await?;
        Ok(true)
    }

    async fn ask<T>(&self, report: impl FnOnce(oneshot::Sender<T>) -> Report) -> Result<T, Halted> {
        let (answer, answered) = oneshot::channel();
        self.report(report(answer)).await?;
        answered.await.map_err(|_| Halted)
    }

    async fn acquire(&self) -> Result<Arc<SandboxGuard>, TurnFailure> {
        if let Some(guard) = self.held.lock().guard.clone().filter(|guard| guard.is_usable()) {
            return Ok(guard);
        }
        let guard = self.halt.run_until_cancelled(self.context.open(Source::AsItWas, Use::Work)).await;
        let mut held = self.held.lock();
        held.files_gone = matches!(guard, Some(Err(Error::FilesGone)));
        let guard = guard.unwrap_or(Err(Error::Closed)).map_err(|error| FailureReason::Sandbox.because(error))?;
        Ok(held.guard.insert(guard.into()).clone())
    }
}

// These wait for the actor's answer and never for the halt, so a record that was committed is never taken for lost.
#[async_trait]
impl Journal for Working {
    async fn next_step(&self, answered: bool, briefing: Option<Entry>) -> Result<Option<Vec<Entry>>, TurnError> {
        let mut is_checked = self.context.spec.check.is_none();
        loop {
            let guard = self.acquire().await?;
            let counted = self.halt.run_until_cancelled(guard.link().process_count());
            let quiet = answered && matches!(tokio::time::timeout(HALT_WAIT_MAX, counted).await, Ok(Some(Ok(0))));
            let instance = InstanceId(guard.instance());
            let recovery = guard.last_recovery();
            let briefing = briefing.clone();
            let effort_remark = self.effort_remark.clone();
            match self
                .ask(|next| Report::Step { instance, recovery, quiet, is_checked, briefing, effort_remark, next })
                .await?
            {
                Next::TurnOver => return Ok(None),
                Next::Check => is_checked = self.check(true).await?,
                Next::Call(entries) => {
                    // A guest's tools cannot be held back one by one.
                    if self.context.guest.is_some() {
                        self.await_checkpoints().await?;
                    }
                    return Ok(Some(entries));
                }
            }
        }
    }

    async fn await_checkpoints(&self) -> Result<(), Halted> {
        self.ask(Report::Barrier).await
    }

    async fn record(&self, record: Record) -> Result<(), Halted> {
        if matches!(record, Record::Fragment(..) | Record::Progress { .. }) {
            return self.report(Report::Record { record, kept: None }).await;
        }
        if matches!(record, Record::Guest(GuestEvent::Ended { .. }))
            && let Err(error) = self.check(false).await
        {
            if let TurnError::Failed(failure) = error {
                self.report(Report::Failed { failure, files_gone: false }).await?;
            }
            return Err(Halted);
        }
        self.ask(|kept| Report::Record { record, kept: Some(kept) }).await
    }

    async fn tool_context(&self) -> Result<Arc<ToolContext>, TurnFailure> {
        Ok(self.acquire().await?.occupant().tool_context.clone())
    }

    fn steered(&self) -> watch::Receiver<Option<Instant>> {
        self.steered.clone()
    }

    fn halt(&self) -> &CancellationToken {
        &self.halt
    }
}
