//! The `coder` harness of a container that lasts as long as its scope. The conversation is in memory only.

use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use towline_wire::api::{FailureReason, TurnFailure};
use towline_wire::channel::Fate;
use towline_wire::{Chunk, Failure};

use crate::{
    Chunks, Coder, CoderSettings, Entry, Halted, Harness, Journal, PendingFate, Record, Spent, TurnError, Workbench,
    busy,
};

/// Past this many unsent chunks, the loop waits for its reader.
const UNSENT_CHUNKS_MAX: usize = 16;
const WAITING_MESSAGES_MAX: usize = 1_000;
const WAITING_BYTES_MAX: usize = 16 << 20;

pub struct TransientCoder(Arc<Shared>);

struct Shared {
    coder: tokio::sync::Mutex<Coder>,
    /// `None` while no loop runs.
    inbox: Mutex<Option<Vec<Waiting>>>,
    workbench: Arc<Workbench>,
    ended: CancellationToken,
}

struct Waiting {
    text: String,
    /// Dropping it says "missed".
    fate: oneshot::Sender<Fate>,
}

impl Shared {
    fn inbox(&self) -> MutexGuard<'_, Option<Vec<Waiting>>> {
        self.inbox.lock().expect("nothing panics while it holds the inbox")
    }
}

impl TransientCoder {
    /// `ended` is the container's end, which halts the loop.
    pub fn new(coder: Coder, workbench: Arc<Workbench>, ended: CancellationToken) -> Self {
        Self(Arc::new(Shared { coder: coder.into(), inbox: None.into(), workbench, ended }))
    }
}

fn not_blank(prompt: String) -> Result<String, Failure> {
    if prompt.trim().is_empty() {
        return Err(Failure::new("invalid-request", "the prompt is empty: say something"));
    }
    Ok(prompt)
}

#[async_trait]
impl Harness for TransientCoder {
    async fn run(&self, prompt: String) -> Result<Chunks, Failure> {
        let prompt = Mutex::new(Some(not_blank(prompt)?));
        match &mut *self.0.inbox() {
            Some(_) => return Err(busy()),
            idle => *idle = Some(Vec::new()),
        }
        let (chunks, mut unsent) = mpsc::channel(UNSENT_CHUNKS_MAX);
        let journal = Loop { shared: self.0.clone(), prompt, chunks };
        tokio::spawn(async move {
            let ending = journal.shared.coder.lock().await.turn(&journal, Spent::default()).await;
            let Err(error) = ending else { return };
            journal.shared.inbox().take();
            if let TurnError::Failed(TurnFailure { reason, message }) = error {
                journal.say(Err(Failure::new(&reason.to_string(), message))).await.ok();
            }
        });
        Ok(stream::poll_fn(move |context| unsent.poll_recv(context)).boxed())
    }

    async fn schema(&self) -> Result<Bytes, Failure> {
        Ok(CoderSettings::schema())
    }

    async fn enqueue(&self, prompt: String) -> Result<PendingFate, Failure> {
        let (fate, known) = oneshot::channel();
        let text = not_blank(prompt)?;
        if let Some(inbox) = &mut *self.0.inbox() {
            let bytes = text.len() + inbox.iter().map(|waiting| waiting.text.len()).sum::<usize>();
            if inbox.len() >= WAITING_MESSAGES_MAX || bytes > WAITING_BYTES_MAX {
                return Err(Failure::new("too-many", "the loop's inbox is full: dequeue, or wait for it to be taken"));
            }
            inbox.push(Waiting { text, fate });
        }
        Ok(known.map(|fate| Ok(fate.unwrap_or(Fate::Missed))).boxed())
    }

    async fn dequeue(&self) -> Result<bool, Failure> {
        let withdrawn = self.0.inbox().as_mut().map(std::mem::take).unwrap_or_default();
        let any = !withdrawn.is_empty();
        for waiting in withdrawn {
            waiting.fate.send(Fate::Dequeued).ok();
        }
        Ok(any)
    }
}

/// The journal of one loop.
struct Loop {
    shared: Arc<Shared>,
    prompt: Mutex<Option<String>>,
    chunks: mpsc::Sender<Result<Bytes, Failure>>,
}

impl Loop {
    /// A reader that has left does not end the loop.
    async fn say(&self, chunk: Result<Chunk, Failure>) -> Result<(), Halted> {
        let sent = self.chunks.send(chunk.map(|chunk| chunk.encode()));
        self.shared.ended.run_until_cancelled(sent).await.map(drop).ok_or(Halted)
    }
}

#[async_trait]
impl Journal for Loop {
    async fn next_step(&self, answered: bool) -> Result<Option<Vec<Entry>>, TurnError> {
        if let Some(text) = self.prompt.lock().expect("nothing panics while it holds the prompt").take() {
            return Ok(Some(vec![Entry::Message { text, opens_turn: true }]));
        }
        let taken = {
            let mut inbox = self.shared.inbox();
            if inbox.take_if(|waiting| answered && waiting.is_empty()).is_some() {
                return Ok(None);
            }
            inbox.as_mut().map(std::mem::take).unwrap_or_default()
        };
        let mut entries = Vec::new();
        for Waiting { text, fate } in taken {
            self.say(Ok(Chunk::User { prompt: text.clone() })).await?;
            fate.send(Fate::Delivered).ok();
            entries.push(Entry::Message { text, opens_turn: false });
        }
        Ok(Some(entries))
    }

    async fn record(&self, record: Record) -> Result<(), Halted> {
        for chunk in record.chunks() {
            self.say(Ok(chunk)).await?;
        }
        Ok(())
    }

    async fn workbench(&self) -> Result<Arc<Workbench>, TurnFailure> {
        if self.shared.workbench.link().is_closed() {
            return Err(FailureReason::Sandbox.because("the container has ended"));
        }
        Ok(self.shared.workbench.clone())
    }

    /// An enqueued message never cuts anything short.
    fn steered(&self) -> watch::Receiver<Option<Instant>> {
        watch::channel(None).1
    }

    fn halt(&self) -> &CancellationToken {
        &self.shared.ended
    }
}
