//! The `coder` harness of a container that lasts as long as its scope. The conversation is in memory only.

use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use towline_wire::api::{FailureReason, TurnFailure};
use towline_wire::channel::Fate;
use towline_wire::{Chunk, Failure};

use crate::harness::{UNSENT_CHUNKS_MAX, not_blank};
use crate::waiting::{Waiting, check_room};
use crate::{
    Chunks, Coder, CoderSettings, Entry, Halted, Harness, Journal, PendingFate, Record, Spent, ToolContext, TurnError,
    busy,
};

pub struct TransientCoder(Arc<Shared>);

struct Shared {
    coder: tokio::sync::Mutex<Coder>,
    /// `None` while no loop runs.
    inbox: Mutex<Option<Vec<Waiting>>>,
    tool_context: Arc<ToolContext>,
    ended: CancellationToken,
}

impl Shared {
    fn inbox(&self) -> MutexGuard<'_, Option<Vec<Waiting>>> {
        self.inbox.lock().expect("nothing panics while it holds the inbox")
    }
}

impl TransientCoder {
    /// `ended` is the container's end, which halts the loop.
    pub fn new(coder: Coder, tool_context: Arc<ToolContext>, ended: CancellationToken) -> Self {
        Self(Arc::new(Shared { coder: coder.into(), inbox: None.into(), tool_context, ended }))
    }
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
        let (message, fate) = Waiting::new(not_blank(prompt)?);
        if let Some(inbox) = &mut *self.0.inbox() {
            check_room(inbox.iter(), &message)?;
            inbox.push(message);
        }
        Ok(fate)
    }

    async fn dequeue(&self) -> Result<bool, Failure> {
        let withdrawn = self.0.inbox().as_mut().map(std::mem::take).unwrap_or_default();
        let any = !withdrawn.is_empty();
        withdrawn.into_iter().for_each(|message| message.settle(Fate::Dequeued));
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
        for message in taken {
            let text = message.text.clone();
            self.say(Ok(Chunk::User { prompt: text.clone() })).await?;
            message.settle(Fate::Delivered);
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

    async fn tool_context(&self) -> Result<Arc<ToolContext>, TurnFailure> {
        if self.shared.tool_context.link().is_closed() {
            return Err(FailureReason::Sandbox.because("the container has ended"));
        }
        Ok(self.shared.tool_context.clone())
    }

    /// An enqueued message never cuts anything short.
    fn steered(&self) -> watch::Receiver<Option<Instant>> {
        watch::channel(None).1
    }

    fn halt(&self) -> &CancellationToken {
        &self.shared.ended
    }
}
