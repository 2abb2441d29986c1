//! The task that owns an ACP agent's session: it runs one loop at a time, and gets steers into it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};
use towline_wire::channel::Fate;
use towline_wire::{Chunk, Failure};

use super::ending::{self, Ending};
use super::late::Late;
use super::opening::Opened;
use super::peer::{Incoming, failure};
use super::updates::{Sign, Updates};
use crate::guest::join_messages;
use crate::shortfall::Shortfalls;
use crate::waiting::{Waiting, check_room};
use crate::{Entry, Fault, Meter};

/// A call whose arguments have not changed for this long is told of, though its agent does not say that it runs.
const ARGUMENTS_QUIET: Duration = Duration::from_millis(500);

/// An agent that has shown nothing of a prompt is not cancelled before this, or it might not have kept the prompt.
const PROMPT_SETTLES: Duration = Duration::from_secs(2);

/// Agents send their last updates just after a prompt's answer. The loop waits this long for more, and longer for a
/// call that is still open.
const TRAILER_WAIT: Duration = Duration::from_millis(50);
const OPEN_CALL_WAIT: Duration = Duration::from_secs(1);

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
    TakeLate(oneshot::Sender<Vec<Chunk>>),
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
    shortfalls: Shortfalls,
}

struct Prompt {
    id: u64,
    settled_at: Instant,
    calls_due: Option<Instant>,
    /// Whether the agent takes steering requests during this prompt.
    steers: bool,
    cancelled: bool,
    answer: Option<Answer>,
}

struct Answer {
    result: Result<Value, String>,
    came_at: Instant,
}

pub(super) struct Conversation {
    agent: Opened,
    meter: Arc<Meter>,
    running: Option<Loop>,
    late: Late,
}

fn blocks(text: &str) -> Value {
    json!([{ "type": "text", "text": text }])
}

impl Conversation {
    /// Returns when the agent has broken down, or nobody is left to ask.
    pub async fn serve(agent: Opened, meter: Arc<Meter>, mut asks: mpsc::UnboundedReceiver<Ask>) {
        let mut conversation = Self { agent, meter, running: None, late: Late::default() };
        let cause = loop {
            let due = conversation.running.as_ref().map_or_else(|| conversation.late.due(), Loop::due);
            let heard = tokio::select! {
                ask = asks.recv() => match ask {
                    Some(ask) => conversation.apply(ask).await,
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
        match conversation.running {
            // It may exit as soon as it has answered.
            Some(mut running) if running.prompt.answer.is_some() => {
                let failure = match running.end_prompt(&conversation.meter).await {
                    Ending::Done => return,
                    Ending::Unfinished(_) => cause,
                    Ending::Failed(failure) => failure,
                };
                running.chunks.send(Err(failure)).await.ok();
            }
            Some(running) => drop(running.chunks.send(Err(cause)).await),
            None => {
                let unfinished = conversation.late.updates.end();
                conversation.late.keep(unfinished);
                conversation.late.hand_over();
            }
        }
    }

    async fn apply(&mut self, ask: Ask) -> Result<(), Failure> {
        match (ask, &mut self.running) {
            (Ask::IsIdle(idle), running) => drop(idle.send(running.is_none())),
            (Ask::Run(_, chunks), Some(_)) => drop(chunks.try_send(Err(crate::busy()))),
            (Ask::Run(text, chunks), None) => {
                let prompt = self.agent.prompt(&text).inspect_err(|cause| drop(chunks.try_send(Err(cause.clone()))))?;
                let running = self.running.insert(Loop {
                    chunks,
                    updates: std::mem::take(&mut self.late.updates),
                    prompt,
                    waiting: VecDeque::new(),
                    urgent: false,
                    offered: None,
                    injected: Vec::new(),
                    stopping: false,
                    shortfalls: Shortfalls::default(),
                });
                running.say(self.late.take()).await;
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
            (Ask::TakeLate(taker), _) => self.late.taker = Some(taker),
        }
        Ok(())
    }

    async fn hear(&mut self, incoming: Incoming) -> Result<(), Failure> {
        let updates = self.running.as_mut().map_or(&mut self.late.updates, |running| &mut running.updates);
        let (chunks, sign) = match incoming {
            Incoming::Update(params) if params["sessionId"] == self.agent.session => updates.hear(&params["update"]),
            Incoming::Granted(params) if params["sessionId"] == self.agent.session => {
                updates.granted(&params["toolCall"])
            }
            Incoming::Answer { id, result } => {
                if let Some(running) = &mut self.running {
                    running.answered(id, result);
                }
                return Ok(());
            }
            _ => return Ok(()),
        };
        let Some(running) = &mut self.running else {
            self.late.keep(chunks);
            return Ok(());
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
        let (agent, Some(running)) = (&mut self.agent, &mut self.running) else {
            if self.late.due().is_some_and(|due| due <= Instant::now()) {
                self.late.hand_over();
            }
            return Ok(());
        };
        if running.prompt.calls_due.take_if(|due| *due <= Instant::now()).is_some() {
            let calls = running.updates.tell_calls();
            running.say(calls).await;
        }
        if running.offered.is_some() {
            return Ok(());
        }
        if let Some(due) = running.end_due() {
            if due > Instant::now() {
                return Ok(());
            }
            let note = match running.end_prompt(&self.meter).await {
                Ending::Done if !running.waiting.is_empty() && !running.stopping => None,
                Ending::Unfinished(shortfall) => {
                    running.say([Chunk::Notification { is_fatal: false, message: shortfall.notice().into() }]).await;
                    Some(Entry::note_text(&shortfall.note()))
                }
                ending => {
                    // Taken first, so that a loop that is asked for on hearing of the failure is not refused.
                    let Loop { chunks, updates, .. } = self.running.take().expect("a loop was running");
                    self.late.updates = updates;
                    if let Ending::Failed(cause) = ending {
                        chunks.send(Err(cause)).await.ok();
                    }
                    return Ok(());
                }
            };
            let messages = running.waiting.iter().map(|message| &*message.text);
            running.prompt = agent.prompt(&join_messages(note.as_deref().into_iter().chain(messages)))?;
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
        Ok(Prompt { id, settled_at, calls_due: None, steers: self.steers, cancelled: false, answer: None })
    }

    fn cancel(&mut self) -> Result<(), Failure> {
        self.peer.cancelling = true;
        self.peer.notify("session/cancel", json!({ "sessionId": self.session }))
    }
}

impl Loop {
    /// A cancel would drop what the agent holds and has not used.
    fn wants_cancel(&self) -> bool {
        let Prompt { steers, cancelled, answer, .. } = &self.prompt;
        self.urgent
            && !(*steers || *cancelled || answer.is_some())
            && self.injected.is_empty()
            && !self.updates.has_open_call()
    }

    fn due(&self) -> Option<Instant> {
        let end = self.end_due().filter(|_| self.offered.is_none());
        let cancel = self.wants_cancel().then_some(self.prompt.settled_at);
        [end, self.prompt.calls_due, cancel].into_iter().flatten().min()
    }

    /// When the prompt is over, once it has its answer.
    fn end_due(&self) -> Option<Instant> {
        let came_at = self.prompt.answer.as_ref()?.came_at;
        Some(match self.updates.has_open_call() {
            _ if self.prompt.cancelled => came_at,
            true => came_at + OPEN_CALL_WAIT,
            false => came_at + TRAILER_WAIT,
        })
    }

    fn answered(&mut self, id: u64, result: Result<Value, String>) {
        if id == self.prompt.id {
            self.prompt.answer.get_or_insert(Answer { result, came_at: Instant::now() });
        } else if let Some((_, message)) = self.offered.take_if(|(asked, _)| *asked == id) {
            if result.is_ok_and(|result| result["outcome"] == "injected") {
                self.injected.push(message);
            } else {
                self.waiting.push_front(message);
                self.prompt.steers = false;
            }
        }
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

    async fn end_prompt(&mut self, meter: &Meter) -> Ending {
        let result = self.prompt.answer.take().expect("only a prompt with an answer is ended").result;
        let mut chunks = self.updates.end();
        let count = |name: &str| result.as_ref().ok()?["usage"][name].as_u64();
        if let Some((prompt_tokens, completion_tokens)) = count("inputTokens").zip(count("outputTokens")) {
            let total_tokens = prompt_tokens.saturating_add(completion_tokens);
            chunks.push(Chunk::Usage { prompt_tokens, completion_tokens, total_tokens });
        }
        self.say(chunks).await;
        let fault = meter.fault();
        let ending = match (result, fault) {
            // Some agents answer a cancel with an error.
            _ if self.prompt.cancelled => Ending::Done,
            (Ok(result), fault) => {
                ending::judge(result["stopReason"].as_str().unwrap_or_default(), fault, &mut self.shortfalls)
            }
            (Err(_), fault @ Some(Fault::Unfinished(_))) => ending::judge("", fault, &mut self.shortfalls),
            (Err(cause), _) => return Ending::Failed(failure(format!("failed: {cause}"))),
        };
        if let Ending::Unfinished(_) = ending {
            meter.set_fault(None);
        }
        self.land().await;
        ending
    }
}
