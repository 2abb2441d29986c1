//! The task that does an agent's slow work, and reports to the owner, which alone changes the agent's state.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use towline_agent::{Deed, Entry, Halted, Journal, Order, Record, Spent, ToolResult, TurnError, Workbench};
use towline_sandbox::{Error, Files};
use towline_wire::api::{AccountId, AgentId, FailureReason, TurnFailure};

use super::first_start::first_start;
use crate::errand::Errand;
use crate::fleet::{Lease, Use};
use crate::host::Shared;
use crate::ledger::{LifeId, Phase, RunningCall, Standing};
use crate::lock;

/// Past this many fragments that the owner has not seen, the model's stream waits.
const UNSEEN_REPORTS_MAX: usize = 64;

/// How long a halted worker has to end its commands, before its whole sandbox is ended instead.
const HALT_WAIT_MAX: Duration = Duration::from_secs(5);

pub(super) enum Report {
    Ready,
    StartFailed { failure: TurnFailure, reached: Phase },
    Step { life: LifeId, last_loss: Option<u64>, quiet: bool, entries: oneshot::Sender<Option<Vec<Entry>>> },
    Record { record: Record, kept: Option<oneshot::Sender<()>> },
    Failed { failure: TurnFailure, files_gone: bool },
}

pub(super) struct Worker {
    pub reports: mpsc::Receiver<Report>,
    /// For a guest. No more are sent than there are messages and requests.
    pub orders: mpsc::UnboundedSender<Order>,
    halt: CancellationToken,
    task: JoinHandle<Option<ToolResult>>,
}

impl Worker {
    pub fn start(
        shared: Arc<Shared>,
        (id, account): (AgentId, AccountId),
        standing: &Standing,
        steered: watch::Receiver<Option<Instant>>,
    ) -> Self {
        let (report, reports) = mpsc::channel(UNSEEN_REPORTS_MAX);
        let halt = CancellationToken::new();
        let phase = standing.phase;
        let spent = standing.turn.as_ref().map(|turn| turn.spent).unwrap_or_default();
        let halted = halt.clone();
        let (orders, ordered) = mpsc::unbounded_channel();
        let task = tokio::spawn(async move {
            let prepare = async {
                let mut errand = Errand::new(shared, id, account).await?;
                errand.keep_variables().await.map(|()| errand)
            };
            let (ending, files_gone) = match halted.run_until_cancelled(prepare).await {
                None => return None,
                Some(Err(refusal)) => (Err(FailureReason::Sandbox.because(refusal).into()), false),
                Some(Ok(errand)) if phase != Phase::Ready => {
                    let started = halted.run_until_cancelled(first_start(errand, phase)).await?;
                    let news = match started {
                        Ok(()) => Report::Ready,
                        Err((failure, reached)) => Report::StartFailed { failure, reached },
                    };
                    report.send(news).await.ok();
                    return None;
                }
                Some(Ok(errand)) => {
                    let work =
                        Working { errand, report: report.clone(), steered, halt: halted, held: Mutex::default() };
                    let ending = work.turn(spent, ordered).await.map_err(|error| match error {
                        TurnError::Failed(failure) => work.errand.with_advice(failure).into(),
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
        Self { reports, orders, halt, task }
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
    errand: Errand,
    report: mpsc::Sender<Report>,
    steered: watch::Receiver<Option<Instant>>,
    halt: CancellationToken,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    lease: Option<Arc<Lease>>,
    files_gone: bool,
}

fn other(cause: impl std::fmt::Display) -> TurnFailure {
    FailureReason::Other.because(cause)
}

impl Working {
    async fn turn(&self, spent: Spent, orders: mpsc::UnboundedReceiver<Order>) -> Result<(), TurnError> {
        let Errand { shared, caller, charter, variables, guest, .. } = &self.errand;
        let Some(guest) = guest else {
            return shared
                .coder(caller, variables, &charter.plan, self.history().await?)
                .map_err(other)?
                .turn(self, spent)
                .await;
        };
        let ending = guest.as_ref().map_err(other)?.launch.turn(self, self.history(), orders, spent).await;
        let lease = lock(&self.held).lease.take();
        if let Some(mut late) = lease.as_ref().and_then(|lease| lease.workbench().late_output()) {
            let shared = shared.clone();
            let id = self.errand.id;
            tokio::spawn(async move {
                while let Some(records) = late.next().await
                    && shared.ask(id, super::Ask::LateOutput(records)).await.is_ok()
                {}
            });
        }
        if let Some(lease) = lease.filter(|_| ending.is_err()) {
            lease.life.end().await;
        }
        ending
    }

    async fn history(&self) -> Result<Vec<Entry>, TurnFailure> {
        let history = self.errand.shared.store.history(self.errand.id).await.map_err(other)?;
        history.iter().map(|entry| serde_json::from_str(entry).map_err(other)).collect()
    }

    async fn tell(&self, report: Report) -> Result<(), Halted> {
        self.report.send(report).await.map_err(|_| Halted)
    }

    /// So that a turn which is recorded as completed has its files after a power cut too.
    async fn sync_files(&self) -> Result<(), TurnFailure> {
        let Some(lease) = lock(&self.held).lease.clone() else { return Ok(()) };
        match self.halt.run_until_cancelled(self.errand.shared.fleet.runtime.sync(lease.link())).await {
            Some(Err(error)) if lease.is_usable() => Err(FailureReason::Sandbox.because(error)),
            _ => Ok(()),
        }
    }

    async fn lease(&self) -> Result<Arc<Lease>, TurnFailure> {
        if let Some(lease) = lock(&self.held).lease.clone().filter(|lease| lease.is_usable()) {
            return Ok(lease);
        }
        let lease = self.halt.run_until_cancelled(self.errand.lease(Files::Kept, Use::Work)).await;
        let mut held = lock(&self.held);
        held.files_gone = matches!(lease, Some(Err(Error::FilesGone)));
        let lease = lease.unwrap_or(Err(Error::Closed)).map_err(|error| FailureReason::Sandbox.because(error))?;
        Ok(held.lease.insert(lease.into()).clone())
    }
}

// These wait for the owner's answer and never for the halt, so a record that was committed is never taken for lost.
#[async_trait]
impl Journal for Working {
    async fn next_step(&self, answered: bool) -> Result<Option<Vec<Entry>>, TurnError> {
        let lease = self.lease().await?;
        if answered {
            self.sync_files().await?;
        }
        let counted = self.halt.run_until_cancelled(lease.link().process_count());
        let quiet = answered && matches!(tokio::time::timeout(HALT_WAIT_MAX, counted).await, Ok(Some(Ok(0))));
        let (entries, taken) = oneshot::channel();
        let last_loss = lease.life.last_loss.get().copied();
        self.tell(Report::Step { life: lease.life.id, last_loss, quiet, entries }).await?;
        Ok(taken.await.map_err(|_| Halted)?)
    }

    async fn record(&self, record: Record) -> Result<(), Halted> {
        if matches!(record, Record::Fragment(..)) {
            return self.tell(Report::Record { record, kept: None }).await;
        }
        if matches!(record, Record::Guest(Deed::Ended { .. }))
            && let Err(failure) = self.sync_files().await
        {
            self.tell(Report::Failed { failure, files_gone: false }).await?;
            return Err(Halted);
        }
        let (kept, committed) = oneshot::channel();
        self.tell(Report::Record { record, kept: Some(kept) }).await?;
        committed.await.map_err(|_| Halted)
    }

    async fn workbench(&self) -> Result<Arc<Workbench>, TurnFailure> {
        Ok(self.lease().await?.workbench().clone())
    }

    fn steered(&self) -> watch::Receiver<Option<Instant>> {
        self.steered.clone()
    }

    fn halt(&self) -> &CancellationToken {
        &self.halt
    }
}
