//! The task that owns an ACP agent's session: it runs one loop at a time, and gets steers into it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol_schema::v1::{AGENT_METHOD_NAMES, CancelNotification, Meta, PromptRequest, StopReason};
use futures_util::future::OptionFuture;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};
use towline_wire::channel::Fate;
use towline_wire::{Chunk, Failure};

use super::connection::{Incoming, failure};
use super::ending::{self, Ending};
use super::late::LateChunks;
use super::session::Session;
use super::updates::{Progress, Updates};
use crate::guest_prompt::join_messages;
use crate::shortfall::Shortfalls;
use crate::waiting::{Waiting, check_room};
use crate::{Entry, Fault, Meter};

/// A call whose arguments have not changed for this long is announced, though its agent does not say that it runs.
const ARGUMENTS_QUIET: Duration = Duration::from_millis(500);

/// An agent that has sent no update for a prompt is not cancelled sooner, because it may not have saved the prompt.
const CANCEL_DELAY: Duration = Duration::from_secs(2);

/// Agents send their last updates just after a prompt's answer. The loop waits this long for more, and longer for a
/// call that is still open.
const TRAILER_WAIT: Duration = Duration::from_millis(50);
const OPEN_CALL_WAIT: Duration = Duration::from_secs(1);

pub(super) type ChunkSender = mpsc::Sender<Result<Chunk, Failure>>;

pub(super) enum Command {
    IsIdle(oneshot::Sender<bool>),
    Run(String, ChunkSender),
    /// With `may_interrupt`, an agent that takes no steer is cancelled and prompted again.
    Steer {
        message: Waiting,
        may_interrupt: bool,
        accepted: oneshot::Sender<Result<(), Failure>>,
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
    may_interrupt: bool,
    /// The steering request that has no answer yet.
    steering_request: Option<(u64, Waiting)>,
    /// Steers that the agent has accepted, and will send to the model at its next step.
    injected: Vec<Waiting>,
    stopping: bool,
    shortfalls: Shortfalls,
}

struct Prompt {
    id: u64,
    cancellable_at: Instant,
    calls_due: Option<Instant>,
    /// Whether the agent takes steering requests during this prompt.
    supports_steering: bool,
    cancelled: bool,
    response: Option<Response>,
}

struct Response {
    result: Result<Value, String>,
    received_at: Instant,
}

pub(super) struct Actor {
    session: Session,
    meter: Arc<Meter>,
    running: Option<Loop>,
    late: LateChunks,
}

impl Actor {
    /// Returns when the agent has broken down, or every sender of commands is gone.
    pub async fn serve(session: Session, meter: Arc<Meter>, mut commands: mpsc::UnboundedReceiver<Command>) {
        let mut actor = Self { session, meter, running: None, late: LateChunks::default() };
        let cause = loop {
            let due = actor.running.as_ref().map_or_else(|| actor.late.due(), Loop::due);
            let handled = tokio::select! {
                command = commands.recv() => match command {
                    Some(command) => actor.apply(command).await,
                    None => return,
                },
                incoming = actor.session.connection.next() => match incoming {
                    Ok(incoming) => actor.receive(incoming).await,
                    Err(cause) => Err(cause),
                },
                Some(()) = OptionFuture::from(due.map(sleep_until)) => Ok(()),
            };
            if let Err(cause) = if handled.is_ok() { actor.advance().await } else { handled } {
                break cause;
            }
        };
        // Chunks that simply end mean success, so a loop that was requested too late must get the error.
        commands.close();
        while let Some(command) = commands.recv().await {
            if let Command::Run(_, chunks) = command {
                chunks.try_send(Err(cause.clone())).ok();
            }
        }
        match actor.running {
            // It may exit as soon as it has answered.
            Some(mut running) if running.prompt.response.is_some() => {
                let failure = match running.end_prompt(&actor.meter).await {
                    Ending::Done => return,
                    Ending::Unfinished(_) => cause,
                    Ending::Failed(failure) => failure,
                };
                running.chunks.send(Err(failure)).await.ok();
            }
            Some(running) => drop(running.chunks.send(Err(cause)).await),
            None => {
                let unfinished = actor.late.updates.end();
                actor.late.keep(unfinished);
                actor.late.flush();
            }
        }
    }

    async fn apply(&mut self, command: Command) -> Result<(), Failure> {
        match (command, &mut self.running) {
            (Command::IsIdle(idle), running) => drop(idle.send(running.is_none())),
            (Command::Run(_, chunks), Some(_)) => drop(chunks.try_send(Err(crate::busy()))),
            (Command::Run(text, chunks), None) => {
                let prompt =
                    self.session.prompt(&text).inspect_err(|cause| drop(chunks.try_send(Err(cause.clone()))))?;
                let running = self.running.insert(Loop {
                    chunks,
                    updates: std::mem::take(&mut self.late.updates),
                    prompt,
                    waiting: VecDeque::new(),
                    may_interrupt: false,
                    steering_request: None,
                    injected: Vec::new(),
                    stopping: false,
                    shortfalls: Shortfalls::default(),
                });
                running.emit(self.late.take()).await;
            }
            (Command::Steer { message, may_interrupt, accepted }, Some(running)) => {
                let room = check_room(running.waiting.iter().chain(&running.injected), &message);
                if room.is_ok() {
                    running.waiting.push_back(message);
                    running.may_interrupt |= may_interrupt;
                }
                accepted.send(room).ok();
            }
            (Command::Steer { accepted, .. }, None) => drop(accepted.send(Ok(()))),
            // Once the prompt has been cancelled for them, the loop cannot go on without them.
            (Command::Dequeue(any), Some(running)) if !running.prompt.cancelled => {
                any.send(!running.waiting.is_empty()).ok();
                running.waiting.drain(..).for_each(|message| message.settle(Fate::Dequeued));
                running.may_interrupt = false;
            }
            (Command::Dequeue(any), _) => drop(any.send(false)),
            (Command::Cancel, Some(running)) => {
                running.stopping = true;
                running.prompt.supports_steering = false;
                running.prompt.cancelled = true;
                self.session.cancel()?;
            }
            (Command::Cancel, None) => {}
            (Command::TakeLate(reader), _) => self.late.reader = Some(reader),
        }
        Ok(())
    }

    async fn receive(&mut self, incoming: Incoming) -> Result<(), Failure> {
        let updates = self.running.as_mut().map_or(&mut self.late.updates, |running| &mut running.updates);
        let (chunks, progress) = match incoming {
            Incoming::Update(params) if params["sessionId"] == self.session.id => updates.receive(&params["update"]),
            Incoming::Granted(params) if params["sessionId"] == self.session.id => updates.granted(&params["toolCall"]),
            Incoming::Response { id, result } => {
                if let Some(running) = &mut self.running {
                    running.on_response(id, result);
                }
                return Ok(());
            }
            _ => return Ok(()),
        };
        let Some(running) = &mut self.running else {
            self.late.keep(chunks);
            return Ok(());
        };
        if progress == Progress::MessageBegan {
            running.mark_delivered().await;
        }
        running.emit(chunks).await;
        if progress == Progress::StepEnded {
            running.mark_delivered().await;
        }
        if progress != Progress::None {
            running.prompt.cancellable_at = running.prompt.cancellable_at.min(Instant::now());
            running.prompt.calls_due = running.updates.has_unannounced_call().then(|| Instant::now() + ARGUMENTS_QUIET);
        }
        Ok(())
    }

    /// Does whatever has become due.
    async fn advance(&mut self) -> Result<(), Failure> {
        let session = &mut self.session;
        let Some(running) = &mut self.running else {
            if self.late.due().is_some_and(|due| due <= Instant::now()) {
                self.late.flush();
            }
            return Ok(());
        };
        if running.prompt.calls_due.take_if(|due| *due <= Instant::now()).is_some() {
            let calls = running.updates.announce_calls();
            running.emit(calls).await;
        }
        if running.steering_request.is_some() {
            return Ok(());
        }
        if let Some(due) = running.end_due() {
            if due > Instant::now() {
                return Ok(());
            }
            let note = match running.end_prompt(&self.meter).await {
                Ending::Done if !running.waiting.is_empty() && !running.stopping => None,
                Ending::Unfinished(shortfall) => {
                    running.emit([Chunk::Notification { is_fatal: false, message: shortfall.notice().into() }]).await;
                    Some(Entry::note_text(&shortfall.note()))
                }
                ending => {
                    // Taken first, so that a loop that the reader starts on seeing the failure is not refused.
                    let Loop { chunks, updates, .. } = self.running.take().expect("a loop was running");
                    self.late.updates = updates;
                    if let Ending::Failed(cause) = ending {
                        chunks.send(Err(cause)).await.ok();
                    }
                    return Ok(());
                }
            };
            let messages = running.waiting.iter().map(|message| &*message.text);
            running.prompt = session.prompt(&join_messages(note.as_deref().into_iter().chain(messages)))?;
            running.injected = running.waiting.drain(..).collect();
            running.may_interrupt = false;
            running.mark_delivered().await;
        } else if running.prompt.supports_steering {
            if let Some(message) = running.waiting.pop_front() {
                let meta = Meta::from_iter([("steering".into(), json!({ "idleBehavior": "promptRequired" }))]);
                let params = PromptRequest::new(session.id.clone(), session.pictures.prompt(&message.text)).meta(meta);
                running.steering_request = Some((session.connection.request("_session/steering", params)?, message));
            }
            running.may_interrupt &= running.steering_request.is_some();
        } else if running.wants_cancel() && running.prompt.cancellable_at <= Instant::now() {
            running.prompt.cancelled = true;
            session.cancel()?;
        }
        Ok(())
    }
}

impl Session {
    fn prompt(&mut self, text: &str) -> Result<Prompt, Failure> {
        let request = PromptRequest::new(self.id.clone(), self.pictures.prompt(text));
        let id = self.connection.request(AGENT_METHOD_NAMES.session_prompt, request)?;
        let cancellable_at = Instant::now() + CANCEL_DELAY;
        self.connection.cancelling = false;
        Ok(Prompt {
            id,
            cancellable_at,
            calls_due: None,
            supports_steering: self.supports_steering,
            cancelled: false,
            response: None,
        })
    }

    fn cancel(&mut self) -> Result<(), Failure> {
        self.connection.cancelling = true;
        self.connection.notify(AGENT_METHOD_NAMES.session_cancel, CancelNotification::new(self.id.clone()))
    }
}

impl Loop {
    /// Never while the agent has accepted steers that it has not used yet: a cancel would drop them.
    fn wants_cancel(&self) -> bool {
        let Prompt { supports_steering, cancelled, response, .. } = &self.prompt;
        self.may_interrupt
            && !(*supports_steering || *cancelled || response.is_some())
            && self.injected.is_empty()
            && !self.updates.has_open_call()
    }

    fn due(&self) -> Option<Instant> {
        let end = self.end_due().filter(|_| self.steering_request.is_none());
        let cancel = self.wants_cancel().then_some(self.prompt.cancellable_at);
        [end, self.prompt.calls_due, cancel].into_iter().flatten().min()
    }

    /// When the prompt is over, once it has its answer.
    fn end_due(&self) -> Option<Instant> {
        let received_at = self.prompt.response.as_ref()?.received_at;
        Some(match self.updates.has_open_call() {
            _ if self.prompt.cancelled => received_at,
            true => received_at + OPEN_CALL_WAIT,
            false => received_at + TRAILER_WAIT,
        })
    }

    fn on_response(&mut self, id: u64, result: Result<Value, String>) {
        if id == self.prompt.id {
            self.prompt.response.get_or_insert(Response { result, received_at: Instant::now() });
        } else if let Some((_, message)) = self.steering_request.take_if(|(request_id, _)| *request_id == id) {
            if result.is_ok_and(|result| result["outcome"] == "injected") {
                self.injected.push(message);
            } else {
                self.waiting.push_front(message);
                self.prompt.supports_steering = false;
            }
        }
    }

    /// A reader that has left does not end the loop.
    async fn emit(&self, chunks: impl IntoIterator<Item = Chunk>) {
        for chunk in chunks {
            self.chunks.send(Ok(chunk)).await.ok();
        }
    }

    /// ACP does not say when a steer reaches the model, so it counts as delivered at the next step boundary.
    async fn mark_delivered(&mut self) {
        for message in std::mem::take(&mut self.injected) {
            self.emit([Chunk::User { prompt: message.text.clone() }]).await;
            message.settle(Fate::Delivered);
        }
    }

    async fn end_prompt(&mut self, meter: &Meter) -> Ending {
        let result = self.prompt.response.take().expect("only a prompt with an answer is ended").result;
        let mut chunks = self.updates.end();
        let count = |name: &str| result.as_ref().ok()?["usage"][name].as_u64();
        if let Some((prompt_tokens, completion_tokens)) = count("inputTokens").zip(count("outputTokens")) {
            let total_tokens = prompt_tokens.saturating_add(completion_tokens);
            chunks.push(Chunk::Usage { prompt_tokens, completion_tokens, total_tokens });
        }
        self.emit(chunks).await;
        let fault = meter.fault();
        let ending = match (result, fault) {
            // Some agents answer a cancel with an error.
            _ if self.prompt.cancelled => Ending::Done,
            (Ok(result), fault) => {
                ending::classify(StopReason::deserialize(&result["stopReason"]).ok(), fault, &mut self.shortfalls)
            }
            (Err(_), fault @ Some(Fault::Unfinished(_))) => ending::classify(None, fault, &mut self.shortfalls),
            (Err(cause), _) => return Ending::Failed(failure(format!("failed: {cause}"))),
        };
        if let Ending::Unfinished(_) = ending {
            meter.set_fault(None);
        }
        self.mark_delivered().await;
        ending
    }
}
