//! The task that owns an ACP agent's session: it runs one loop at a time, and gets steers into it.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::future::OptionFuture;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};
use towline_wire::channel::Fate;
use towline_wire::{Chunk, Failure};

use super::opening::Opened;
use super::peer::{Incoming, failure};
use super::updates::{Sign, Updates};
use crate::guest::join_messages;
use crate::waiting::{Waiting, check_room};

/// A call whose arguments have not changed for this long is told of, though its agent does not say that it runs.
const ARGUMENTS_QUIET: Duration = Duration::from_millis(500);

/// An agent that has shown nothing of a prompt is not cancelled before this, or it might not have kept the prompt.
const PROMPT_SETTLES: Duration = Duration::from_secs(2);

pub(super) type ChunkSender = mpsc::Sender<Result<Chunk, Failure>>;

pub(super) enum Ask {
    IsIdle(oneshot::Sender<bool>),
    Run(String, ChunkSender),
    /// With `cuts`, an agent that takes no steer is cancelled and prompted again.
    Steer {
        message: Waiting,
        cuts: bool,
        taken: oneshot::Sender<Result<(), Failure>>,
    },
    Dequeue(oneshot::Sender<bool>),
    Cancel,
}

struct Loop {
    chunks: ChunkSender,
    updates: Updates,
    prompt: Prompt,
    waiting: VecDeque<Waiting>,
    /// Whether one of `waiting` may cut the prompt short.
    urgent: bool,
    /// The steering request that has no answer yet.
    offered: Option<(u64, Waiting)>,
    /// What the agent holds, and will put before the model at its next step.
    injected: Vec<Waiting>,
    stopping: bool,
}

struct Prompt {
    id: u64,
    settled_at: Instant,
    calls_due: Option<Instant>,
    /// Whether the agent takes steering requests during this prompt.
    steers: bool,
    cancelled: bool,
    over: bool,
}

pub(super) struct Conversation {
    agent: Opened,
    running: Option<Loop>,
}

fn blocks(text: &str) -> Value {
    json!([{ "type": "text", "text": text }])
}

impl Conversation {
    /// Returns when the agent has broken down, or nobody is left to ask.
    pub async fn serve(agent: Opened, mut asks: mpsc::UnboundedReceiver<Ask>) {
        let mut conversation = Self { agent, running: None };
        let cause = loop {
            let due = conversation.running.as_ref().and_then(Loop::due);
            let heard = tokio::select! {
                ask = asks.recv() => match ask {
                    Some(ask) => conversation.apply(ask),
                    None => return,
                },
                incoming = conversation.agent.peer.next() => match incoming {
                    Ok(incoming) => conversation.hear(incoming).await,
                    Err(cause) => Err(cause),
                },
                Some(()) = OptionFuture::from(due.map(sleep_until)) => Ok(()),
            };
            if let Err(cause) = if heard.is_ok() { conversation.advance().await } else { heard } {
                break cause;
            }
        };
        // A loop whose chunks just end has completed, so one that was asked for too late is told why it never ran.
        asks.close();
        while let Some(ask) = asks.recv().await {
            if let Ask::Run(_, chunks) = ask {
                chunks.try_send(Err(cause.clone())).ok();
            }
        }
        if let Some(running) = conversation.running {
            running.chunks.send(Err(cause)).await.ok();
        }
    }

    fn apply(&mut self, ask: Ask) -> Result<(), Failure> {
        match (ask, &mut self.running) {
            (Ask::IsIdle(idle), running) => drop(idle.send(running.is_none())),
            (Ask::Run(_, chunks), Some(_)) => drop(chunks.try_send(Err(crate::busy()))),
            (Ask::Run(text, chunks), None) => {
                let prompt = self.agent.prompt(&text).inspect_err(|cause| drop(chunks.try_send(Err(cause.clone()))))?;
                let (updates, waiting, injected) = (Updates::default(), VecDeque::new(), Vec::new());
                self.running = Some(Loop {
                    chunks,
                    updates,
                    prompt,
                    waiting,
                    urgent: false,
                    offered: None,
                    injected,
                    stopping: false,
                });
            }
            (Ask::Steer { message, cuts, taken }, Some(running)) => {
                let room = check_room(running.waiting.iter().chain(&running.injected), &message);
                if room.is_ok() {
                    running.waiting.push_back(message);
                    running.urgent |= cuts;
                }
                taken.send(room).ok();
            }
            (Ask::Steer { taken, .. }, None) => drop(taken.send(Ok(()))),
            // Once the prompt has been cancelled for them, the loop cannot go on without them.
            (Ask::Dequeue(any), Some(running)) if !running.prompt.cancelled => {
                any.send(!running.waiting.is_empty()).ok();
                running.waiting.drain(..).for_each(|message| message.settle(Fate::Dequeued));
                running.urgent = false;
            }
            (Ask::Dequeue(any), _) => drop(any.send(false)),
            (Ask::Cancel, Some(running)) => {
                (running.stopping, running.prompt.steers, running.prompt.cancelled) = (true, false, true);
                self.agent.cancel()?;
            }
            (Ask::Cancel, None) => {}
        }
        Ok(())
    }

    async fn hear(&mut self, incoming: Incoming) -> Result<(), Failure> {
        let Some(running) = &mut self.running else { return Ok(()) };
        let (chunks, sign) = match incoming {
            Incoming::Update(params) if params["sessionId"] == self.agent.session => {
                running.updates.hear(&params["update"])
            }
            Incoming::Granted(params) if params["sessionId"] == self.agent.session => {
                running.updates.granted(&params["toolCall"])
            }
            Incoming::Answer { id, result } if id == running.prompt.id => {
                if let Err(cause) = running.end_prompt(result).await {
                    // Taken first, so that a loop that is asked for on hearing this is not refused.
                    let chunks = self.running.take().map(|running| running.chunks);
                    OptionFuture::from(chunks.as_ref().map(|chunks| chunks.send(Err(cause)))).await;
                }
                return Ok(());
            }
            Incoming::Answer { id, result } => {
                match running.offered.take_if(|(asked, _)| *asked == id) {
                    Some((_, message)) if result.is_ok_and(|result| result["outcome"] == "injected") => {
                        running.injected.push(message)
                    }
                    Some((_, message)) => {
                        running.waiting.push_front(message);
                        running.prompt.steers = false;
                    }
                    None => {}
                }
                return Ok(());
            }
            _ => return Ok(()),
        };
        if sign == Sign::Speaks {
            running.land().await;
        }
        running.say(chunks).await;
        if sign == Sign::StepEnded {
            running.land().await;
        }
        if sign != Sign::None {
            running.prompt.settled_at = running.prompt.settled_at.min(Instant::now());
            running.prompt.calls_due = running.updates.has_untold_call().then(|| Instant::now() + ARGUMENTS_QUIET);
        }
        Ok(())
    }

    /// Does whatever has become due.
    async fn advance(&mut self) -> Result<(), Failure> {
        let (agent, Some(running)) = (&mut self.agent, &mut self.running) else { return Ok(()) };
        if running.prompt.calls_due.take_if(|due| *due <= Instant::now()).is_some() {
            let calls = running.updates.tell_calls();
            running.say(calls).await;
        }
        if running.offered.is_some() {
            return Ok(());
        }
        if running.prompt.over {
            running.land().await;
            if running.waiting.is_empty() || running.stopping {
                self.running = None;
                return Ok(());
            }
            running.prompt = agent.prompt(&join_messages(running.waiting.iter().map(|message| &*message.text)))?;
            (running.injected, running.urgent) = (running.waiting.drain(..).collect(), false);
            running.land().await;
        } else if running.prompt.steers {
            if let Some(message) = running.waiting.pop_front() {
                let meta = json!({ "steering": { "idleBehavior": "promptRequired" } });
                let params = json!({ "sessionId": agent.session, "prompt": blocks(&message.text), "_meta": meta });
                running.offered = Some((agent.peer.request("_session/steering", params)?, message));
            }
            running.urgent &= running.offered.is_some();
        } else if running.wants_cancel() && running.prompt.settled_at <= Instant::now() {
            running.prompt.cancelled = true;
            agent.cancel()?;
        }
        Ok(())
    }
}

impl Opened {
    fn prompt(&mut self, text: &str) -> Result<Prompt, Failure> {
        let id = self.peer.request("session/prompt", json!({ "sessionId": self.session, "prompt": blocks(text) }))?;
        let settled_at = Instant::now() + PROMPT_SETTLES;
        self.peer.cancelling = false;
        Ok(Prompt { id, settled_at, calls_due: None, steers: self.steers, cancelled: false, over: false })
    }

    fn cancel(&mut self) -> Result<(), Failure> {
        self.peer.cancelling = true;
        self.peer.notify("session/cancel", json!({ "sessionId": self.session }))
    }
}

impl Loop {
    /// A cancel would drop what the agent holds and has not used.
    fn wants_cancel(&self) -> bool {
        let Prompt { steers, cancelled, over, .. } = self.prompt;
        self.urgent && !(steers || cancelled || over) && self.injected.is_empty() && !self.updates.has_open_call()
    }

    fn due(&self) -> Option<Instant> {
        self.prompt.calls_due.or(self.wants_cancel().then_some(self.prompt.settled_at))
    }

    /// A reader that has left does not end the loop.
    async fn say(&self, chunks: impl IntoIterator<Item = Chunk>) {
        for chunk in chunks {
            self.chunks.send(Ok(chunk)).await.ok();
        }
    }

    /// ACP does not say when a steer reaches the model, so its place is the first step's edge after it was injected.
    async fn land(&mut self) {
        for message in std::mem::take(&mut self.injected) {
            self.say([Chunk::User { prompt: message.text.clone() }]).await;
            message.settle(Fate::Delivered);
        }
    }

    async fn end_prompt(&mut self, result: Result<Value, String>) -> Result<(), Failure> {
        let mut chunks = self.updates.end();
        (self.prompt.over, self.prompt.calls_due) = (true, None);
        let count = |name: &str| result.as_ref().ok()?["usage"][name].as_u64();
        if let Some((prompt_tokens, completion_tokens)) = count("inputTokens").zip(count("outputTokens")) {
            let total_tokens = prompt_tokens.saturating_add(completion_tokens);
            chunks.push(Chunk::Usage { prompt_tokens, completion_tokens, total_tokens });
        }
        let early = match result.as_ref().ok().and_then(|result| result["stopReason"].as_str()) {
            Some("max_tokens") => Some("The agent stopped at its limit of tokens."),
            Some("max_turn_requests") => Some("The agent stopped at its limit of steps."),
            Some("refusal") => Some("The model refused to go on."),
            _ => None,
        };
        chunks.extend(early.map(|message| Chunk::Notification { is_fatal: false, message: message.into() }));
        self.say(chunks).await;
        match result {
            // Some agents answer a cancel with an error.
            Err(cause) if !self.prompt.cancelled => Err(failure(format!("failed: {cause}"))),
            _ => Ok(()),
        }
    }
}
