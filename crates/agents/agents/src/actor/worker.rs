//! The task that does an agent's slow work, and reports to the actor, which alone changes the agent's state.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use towline_embedded::{Error, Files};
use towline_harness::{
    Entry, GuestCommand, GuestEvent, Halted, Journal, Record, Spent, ToolContext, ToolResult, TurnError,
};
use towline_wire::api::{AccountId, AgentId, FailureReason, TurnFailure};

use super::first_start::first_start;
use crate::agent_context::AgentContext;
use crate::fleet::{SandboxGuard, Use};
use crate::host::Shared;
use crate::ledger::{AgentState, InstanceId, Phase, RunningCall};
use crate::lock;

/// Past this many fragments that the actor has not seen, the model's stream waits.
const UNSEEN_REPORTS_MAX: usize = 64;

/// How long a halted worker has to end its commands, before its whole sandbox is ended instead.
const HALT_WAIT_MAX: Duration = Duration::from_secs(5);

pub(super) enum Report {
    Ready,
    StartFailed { failure: TurnFailure, reached: Phase },
    Step { instance: InstanceId, last_loss: Option<u64>, quiet: bool, entries: oneshot::Sender<Option<Vec<Entry>>> },
    Record { record: Record, kept: Option<oneshot::Sender<()>> },
    Failed { failure: TurnFailure, files_gone: bool },
}

pub(super) struct Worker {
    pub reports: mpsc::Receiver<Report>,
    /// For a guest. No more are sent than there are messages and requests.
    pub commands: mpsc::UnboundedSender<GuestCommand>,
    halt: CancellationToken,
    task: JoinHandle<Option<ToolResult>>,
}

impl Worker {
    pub fn start(
        shared: Arc<Shared>,
        (id, account): (AgentId, AccountId),
        state: &AgentState,
        steered: watch::Receiver<Option<Instant>>,
    ) -> Self {
        let (report, reports) = mpsc::channel(UNSEEN_REPORTS_MAX);
        let halt = CancellationToken::new();
        let phase = state.phase;
        let spent = state.turn.as_ref().map(|turn| turn.spent).unwrap_or_default();
        let halted = halt.clone();
        let (commands, received_commands) = mpsc::unbounded_channel();
        let task = tokio::spawn(async move {
            let prepare = async {
                let mut context = AgentContext::new(shared, id, account).await?;
                context.keep_variables().await.map(|()| context)
            };
            let (ending, files_gone) = match halted.run_until_cancelled(prepare).await {
                None => return None,
                Some(Err(refusal)) => (Err(FailureReason::Sandbox.because(refusal).into()), false),
                Some(Ok(context)) if phase != Phase::Ready => {
                    let started = halted.run_until_cancelled(first_start(context, phase)).await?;
                    let news = match started {
                        Ok(()) => Report::Ready,
                        Err((failure, reached)) => Report::StartFailed { failure, reached },
                    };
                    report.send(news).await.ok();
                    return None;
                }
                Some(Ok(context)) => {
                    let work =
                        Working { context, report: report.clone(), steered, halt: halted, held: Mutex::default() };
                    let ending = work.turn(spent, received_commands).await.map_err(|error| match error {
                        TurnError::Failed(failure) => work.context.with_advice(failure).into(),
                        halted => halted,
                    });
                    (ending, lock(&work.held).files_gone)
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

    /// Nothing that it reports from here on is heard. Returns once its commands are gone.
    pub async fn halt(mut self, shared: &Shared, id: AgentId) -> RunningCall {
        self.halt.cancel();
        drop(self.reports);
        match tokio::time::timeout(HALT_WAIT_MAX, &mut self.task).await {
            Ok(Ok(result)) => result.map_or(RunningCall::NeverStarted, RunningCall::Came),
            _ => {
                self.task.abort();
                shared.fleet.end(&id.to_string()).await;
                RunningCall::Unknown
            }
        }
    }
}

struct Working {
    context: AgentContext,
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
        let AgentContext { shared, caller, agent_spec, variables, guest, .. } = &self.context;
        let Some(guest) = guest else {
            return shared
                .coder(caller, variables, &agent_spec.harness_config, self.history().await?)
                .map_err(other)?
                .turn(self, spent)
                .await;
        };
        let ending = guest.as_ref().map_err(other)?.launch.turn(self, self.history(), commands, spent).await;
        let guard = lock(&self.held).guard.take();
        if let Some(mut late) = guard.as_ref().and_then(|guard| guard.tool_context().late_output()) {
            let shared = shared.clone();
            let id = self.context.id;
            tokio::spawn(async move {
                while let Some(records) = late.next().await
                    && shared.ask(id, super::Ask::LateOutput(records)).await.is_ok()
                {}
            });
        }
        if let Some(guard) = guard.filter(|_| ending.is_err()) {
            guard.instance.end().await;
        }
        ending
    }

    async fn history(&self) -> Result<Vec<Entry>, TurnFailure> {
        let history = self.context.shared.store.history(self.context.id).await.map_err(other)?;
        history.iter().map(|entry| serde_json::from_str(entry).map_err(other)).collect()
    }

    async fn tell(&self, report: Report) -> Result<(), Halted> {
        self.report.send(report).await.map_err(|_| Halted)
    }

    /// So that a turn which is recorded as completed has its files after a power cut too.
    async fn sync_files(&self) -> Result<(), TurnFailure> {
        let Some(guard) = lock(&self.held).guard.clone() else { return Ok(()) };
        match self.halt.run_until_cancelled(self.context.shared.fleet.runtime.sync(guard.link())).await {
            Some(Err(error)) if guard.is_usable() => Err(FailureReason::Sandbox.because(error)),
            _ => Ok(()),
        }
    }

    async fn acquire(&self) -> Result<Arc<SandboxGuard>, TurnFailure> {
        if let Some(guard) = lock(&self.held).guard.clone().filter(|guard| guard.is_usable()) {
            return Ok(guard);
        }
        let guard = self.halt.run_until_cancelled(self.context.acquire(Files::Kept, Use::Work)).await;
        let mut held = lock(&self.held);
        held.files_gone = matches!(guard, Some(Err(Error::FilesGone)));
        let guard = guard.unwrap_or(Err(Error::Closed)).map_err(|error| FailureReason::Sandbox.because(error))?;
        Ok(held.guard.insert(guard.into()).clone())
    }
}

// These wait for the actor's answer and never for the halt, so a record that was committed is never taken for lost.
#[async_trait]
impl Journal for Working {
    async fn next_step(&self, answered: bool) -> Result<Option<Vec<Entry>>, TurnError> {
        let guard = self.acquire().await?;
        if answered {
            self.sync_files().await?;
        }
        let counted = self.halt.run_until_cancelled(guard.link().process_count());
        let quiet = answered && matches!(tokio::time::timeout(HALT_WAIT_MAX, counted).await, Ok(Some(Ok(0))));
        let (entries, taken) = oneshot::channel();
        let last_loss = guard.instance.last_loss.get().copied();
        self.tell(Report::Step { instance: guard.instance.id, last_loss, quiet, entries }).await?;
        Ok(taken.await.map_err(|_| Halted)?)
    }

    async fn record(&self, record: Record) -> Result<(), Halted> {
        if matches!(record, Record::Fragment(..)) {
            return self.tell(Report::Record { record, kept: None }).await;
        }
        if matches!(record, Record::Guest(GuestEvent::Ended { .. }))
            && let Err(failure) = self.sync_files().await
        {
            self.tell(Report::Failed { failure, files_gone: false }).await?;
            return Err(Halted);
        }
        let (kept, committed) = oneshot::channel();
        self.tell(Report::Record { record, kept: Some(kept) }).await?;
        committed.await.map_err(|_| Halted)
    }

    async fn tool_context(&self) -> Result<Arc<ToolContext>, TurnFailure> {
        Ok(self.acquire().await?.tool_context().clone())
    }

    fn steered(&self) -> watch::Receiver<Option<Instant>> {
        self.steered.clone()
    }

    fn halt(&self) -> &CancellationToken {
        &self.halt
    }
}
