//! The built-in agent in a container that ends with its scope. It has the ledger of a hosted agent, and so the same
//! inbox, but its commits go nowhere.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use towline_harness::{
    Chunks, Coder, CoderSettings, Entry, Halted, Harness, Journal, PendingFate, Record, Spent, ToolContext, TurnError,
    busy, not_blank,
};
use towline_wire::Failure;
use towline_wire::api::{FailureReason, TurnFailure};
use towline_wire::channel::Fate;
use uuid::Uuid;

use crate::ledger::{InstanceId, Ledger, RunningCall};
use crate::listeners::{ChunkSender, Listeners, UNSENT_CHUNKS_MAX};

/// Past this many unsent chunks the loop waits for its reader, since there is no transcript to catch up from.
const READER_LAG_MAX: usize = 16;

#[derive(Clone)]
pub(super) struct InMemoryAgent {
    coder: Arc<tokio::sync::Mutex<Coder>>,
    state: Arc<Mutex<(Ledger, Listeners)>>,
    tool_context: Arc<ToolContext>,
    /// The container's end, which halts the loop.
    ended: CancellationToken,
}

impl InMemoryAgent {
    pub fn new(coder: Coder, tool_context: Arc<ToolContext>, ended: CancellationToken) -> Self {
        let state = Arc::new(Mutex::new((Ledger::idle(fastrand::u64(..)), Listeners::default())));
        Self { coder: Arc::new(coder.into()), state, tool_context, ended }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Ledger, &mut Listeners) -> T) -> T {
        let (ledger, listeners) = &mut *self.state.lock();
        let outcome = change(ledger, listeners);
        ledger.abandon_checkpoints();
        if let Some(commit) = ledger.seal() {
            listeners.committed(ledger, commit.rows.iter().map(|row| row.sequence));
        }
        ledger.tidy();
        outcome
    }
}

#[async_trait]
impl Harness for InMemoryAgent {
    async fn run(&self, prompt: String) -> Result<Chunks, Failure> {
        let prompt = not_blank(prompt)?;
        let (chunks, mut unsent) = mpsc::channel(UNSENT_CHUNKS_MAX);
        let turn = Turn { agent: self.clone(), chunks: chunks.downgrade() };
        self.change(|ledger, listeners| match ledger.has_work() {
            true => Err(busy()),
            false => Ok(listeners.run_loop(ledger, prompt, chunks)?),
        })?;
        tokio::spawn(async move {
            match turn.agent.coder.lock().await.turn(&turn, Spent::default()).await {
                Ok(()) => {}
                Err(TurnError::Failed(failure)) => {
                    turn.agent.change(|ledger, _| ledger.fail(failure, RunningCall::NeverStarted, false))
                }
                Err(TurnError::Halted(_)) => turn.agent.change(|ledger, listeners| {
                    listeners.end_loop();
                    ledger.stop(RunningCall::Unknown);
                }),
            }
        });
        Ok(stream::poll_fn(move |context| unsent.poll_recv(context)).boxed())
    }

    async fn schema(&self) -> Result<Bytes, Failure> {
        Ok(CoderSettings::schema())
    }

    async fn enqueue(&self, prompt: String) -> Result<PendingFate, Failure> {
        let prompt = not_blank(prompt)?;
        let (fate, known) = oneshot::channel();
        self.change(|ledger, listeners| listeners.enqueue(ledger, prompt, fate))?;
        Ok(known.map(|fate| Ok(fate.unwrap_or(Fate::Missed))).boxed())
    }

    async fn dequeue(&self) -> Result<bool, Failure> {
        Ok(self.change(|ledger, _| ledger.dequeue().is_some()))
    }
}

struct Turn {
    agent: InMemoryAgent,
    chunks: mpsc::WeakSender<Result<Bytes, Failure>>,
}

impl Turn {
    /// A reader that has left does not end the loop.
    async fn wait_for_reader(&self) -> Result<(), Halted> {
        let Some(chunks): Option<ChunkSender> = self.chunks.upgrade() else { return Ok(()) };
        let caught_up = chunks.reserve_many(UNSENT_CHUNKS_MAX - READER_LAG_MAX);
        self.agent.ended.run_until_cancelled(caught_up).await.map(drop).ok_or(Halted)
    }
}

#[async_trait]
impl Journal for Turn {
    async fn next_step(&self, _answered: bool, briefing: Option<Entry>) -> Result<Option<Vec<Entry>>, TurnError> {
        Ok(self.agent.change(|ledger, _| ledger.next_step(InstanceId(Uuid::nil()), false, briefing)))
    }

    async fn record(&self, record: Record) -> Result<(), Halted> {
        self.wait_for_reader().await?;
        self.agent.change(|ledger, listeners| {
            // Nobody reads the rows, so streamed text need not be written into them.
            if !matches!(record, Record::Fragment(..) | Record::Progress { .. }) {
                ledger.record(&record);
            }
            listeners.recorded(&record);
        });
        Ok(())
    }

    async fn tool_context(&self) -> Result<Arc<ToolContext>, TurnFailure> {
        if self.agent.tool_context.link().is_closed() {
            return Err(FailureReason::Sandbox.because("the container has ended"));
        }
        Ok(self.agent.tool_context.clone())
    }

    /// An enqueued message never cuts anything short.
    fn steered(&self) -> watch::Receiver<Option<Instant>> {
        watch::channel(None).1
    }

    fn halt(&self) -> &CancellationToken {
        &self.agent.ended
    }
}
