//! A hosted turn of a guest: an agent that runs its own loop in the sandbox, as a program or over ACP.

mod forwarded;
mod late;
mod record_builder;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, Either, OptionFuture, select};
use futures_util::{FutureExt, StreamExt};
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use towline_wire::api::{Attachment, FailureReason, RowId, TurnFailure};
use towline_wire::channel::Fate;
use towline_wire::{Chunk, Failure};

use self::forwarded::ForwardedSteers;
pub use self::late::LateOutput;
use self::record_builder::RecordBuilder;
use crate::acp::{Acp, REFUSED, forget_session, reason_of};
use crate::attachments::{deliver, excuse, path_of, with_paths};
use crate::guest_prompt::{self, GuestMemory};
use crate::meter::{Budget, LoopEvent, LoopEvents};
use crate::program::Program;
use crate::running_guest::Guest;
use crate::step_barrier::Waiter;
use crate::{
    AcpLaunch, AcpSettings, Entry, GuestCommand, GuestEvent, Halted, Harness, Journal, Meter, PendingFate, Record,
    Spent, ToolContext, TurnError,
};

/// How long a guest has to report whether it delivered its steers, once its loop has ended or they are withdrawn.
const FATE_WAIT_MAX: Duration = Duration::from_secs(2);

/// How long a stopped ACP agent has to save its session.
const CANCEL_WAIT_MAX: Duration = Duration::from_secs(2);

/// After this many steps, an ACP agent has surely saved the messages that came before them.
const ABSORBED_AFTER_STEPS: u32 = 3;

pub enum GuestLaunch {
    Program { command: Vec<String>, agent: Box<RawValue> },
    Acp(AcpLaunch),
}

fn failed(cause: impl std::fmt::Display) -> TurnError {
    FailureReason::Other.because(cause).into()
}

impl GuestLaunch {
    /// Starts the guest of a container of the channel protocol.
    pub async fn harness(&self, tool_context: &ToolContext) -> Result<Arc<dyn Harness>, Failure> {
        Ok(self.start(tool_context, false).await?.0.harness())
    }

    /// Asks the program, which is started for that if no turn has yet.
    pub async fn schema(&self, tool_context: &ToolContext) -> Result<Bytes, Failure> {
        if let Self::Acp(_) = self {
            return Ok(AcpSettings::schema());
        }
        let started =
            tool_context.guest.get_or_try_init(async || Ok::<_, Failure>(self.start(tool_context, false).await?.0));
        started.await?.harness().schema().await
    }

    async fn start(&self, tool_context: &ToolContext, replay: bool) -> Result<(Guest, GuestMemory), Failure> {
        match self {
            Self::Program { command, agent } => {
                let program = Program::start(tool_context.link().clone(), command, agent).await?;
                Ok((Guest::Program(program.into()), GuestMemory::Acknowledged))
            }
            Self::Acp(launch) => Acp::start(tool_context.link(), &tool_context.sandbox_info, launch, replay)
                .await
                .map(|(acp, memory)| (Guest::Acp(acp.into()), memory)),
        }
    }

    /// Starts the guest and reads `history`, in the first turn since the sandbox was started. After an error
    /// the caller must end the sandbox, since nothing else is sure to stop a guest.
    ///
    /// With `new_session`, the guest's own state does not match `history`, as after a rewind or a fork. An ACP agent
    /// then gets a new session, and every guest gets a recap. It counts only in that first turn.
    pub async fn turn(
        &self,
        journal: &dyn Journal,
        history: impl Future<Output = Result<Vec<Entry>, TurnFailure>>,
        commands: mpsc::UnboundedReceiver<GuestCommand>,
        spent: Spent,
        new_session: bool,
    ) -> Result<(), TurnError> {
        let tool_context = journal.tool_context().await?;
        let mut earlier = Vec::new();
        let mut memory = GuestMemory::Acknowledged;
        // A program that was started for its schema has had no turn either.
        let is_first_turn = !tool_context.had_turn.swap(true, Ordering::Relaxed);
        if is_first_turn {
            crate::history::append(&mut earlier, history.await?);
            // A guest that exits takes its sandbox with it, and any checkpoint that is still being made.
            journal.await_checkpoints().await?;
        }
        let started = tool_context.guest.get_or_try_init(async || {
            if new_session && matches!(self, Self::Acp(_)) {
                forget_session(tool_context.link()).await?;
            }
            let (guest, remembered) =
                self.start(&tool_context, guest_prompt::acknowledged(&earlier) < earlier.len()).await?;
            memory = remembered;
            Ok::<_, Failure>(guest)
        });
        let guest = journal.halt().run_until_cancelled(started).await.ok_or(Halted)?.map_err(failed)?;
        if new_session && is_first_turn {
            memory = GuestMemory::Diverged;
        }
        let Some(entered) = journal.next_step(false, None).await? else { return Ok(()) };
        let meter = &tool_context.sandbox_info.meter;
        meter
            .begin_turn(if let Self::Acp(launch) = self { launch.settings.budget() } else { Budget::default() }, spent);
        if let Guest::Acp(acp) = guest {
            acp.forget_pictures();
        }
        let unconfirmed = earlier[guest_prompt::acknowledged(&earlier)..].iter().chain(&entered);
        let attachments: Vec<_> = unconfirmed.flat_map(Entry::attachments).cloned().collect();
        guest.deliver(journal, &attachments).await?;
        let prompt = guest_prompt::prompt(&std::mem::take(&mut earlier), &memory, &entered);
        let waiters = tool_context.sandbox_info.step_barrier.listen();
        let events = match guest {
            Guest::Program(program) => meter.add_usage(program.prompt(prompt).await),
            Guest::Acp(acp) => acp.prompt(prompt).map_err(failed)?,
        };
        let record_builder = RecordBuilder::default();
        let forwarded = ForwardedSteers::default();
        let mut turn =
            Turn { guest, journal, meter, events, commands, record_builder, forwarded, missed: false, recall: None };
        let ending = journal.halt().run_until_cancelled(turn.follow(waiters)).await.unwrap_or(Err(Halted.into()));
        if let (Err(TurnError::Halted(_)), Guest::Acp(acp)) = (&ending, guest) {
            acp.cancel();
            timeout(CANCEL_WAIT_MAX, turn.events.count()).await.ok();
        }
        ending
    }
}

impl Guest {
    /// Call it before the guest gets the message that names them.
    async fn deliver(&self, journal: &dyn Journal, attachments: &[Attachment]) -> Result<(), TurnError> {
        for attachment in attachments {
            let tool_context = journal.tool_context().await?;
            let delivered =
                journal.halt().run_until_cancelled(deliver(&tool_context, attachment)).await.ok_or(Halted)?;
            match (delivered.map(|delivered| delivered.picture), self) {
                (Ok(Some(picture)), Self::Acp(acp)) => acp.offer_picture(path_of(attachment), picture),
                (Ok(_), _) => {}
                (Err(failure), _) => {
                    journal.record(Record::Notice { kind: "model", message: excuse(&tool_context, failure)? }).await?
                }
            }
        }
        Ok(())
    }

    async fn steer(&self, text: String, cuts: bool) -> PendingFate {
        match self {
            Self::Program(program) => match timeout(FATE_WAIT_MAX, program.enqueue(text)).await {
                Ok(Ok(fate)) => fate,
                _ => std::future::ready(Ok(Fate::Missed)).boxed(),
            },
            Self::Acp(acp) => acp.steer(text, cuts).1,
        }
    }
}

struct Turn<'a> {
    guest: &'a Guest,
    journal: &'a dyn Journal,
    meter: &'a Meter,
    events: LoopEvents,
    commands: mpsc::UnboundedReceiver<GuestCommand>,
    record_builder: RecordBuilder,
    forwarded: ForwardedSteers,
    /// After one miss no more steers are forwarded, so that later steers cannot overtake the missed one.
    missed: bool,
    /// A [`GuestCommand::Recall`] under way. Resolves when the guest has had its time to return the steers.
    recall: Option<BoxFuture<'static, ()>>,
}

impl Turn<'_> {
    async fn follow(&mut self, mut waiters: mpsc::UnboundedReceiver<Waiter>) -> Result<(), TurnError> {
        self.record(GuestEvent::Listening(true)).await?;
        loop {
            // `select` prefers the event, so a call passes only after all that the guest has reported before it.
            let from_guest = async {
                match select(self.events.next(), pin!(waiters.recv())).await {
                    Either::Left((event, _)) => Either::Left(event),
                    Either::Right((waiter, _)) => Either::Right(waiter),
                }
            };
            let result = tokio::select! {
                next = from_guest => match next {
                    Either::Left(Some(Ok(event))) => self.on_event(event),
                    Either::Left(Some(Err(cause))) => return self.fail(cause).await,
                    Either::Left(None) => break,
                    Either::Right(waiter) => Ok(self.let_pass(waiter).await?),
                },
                (fate, returned) = self.forwarded.next_fate() => self.settle(fate, returned),
                Some(command) = self.commands.recv() => {
                    self.apply(command).await?;
                    Ok(())
                }
                Some(()) = OptionFuture::from(self.recall.as_mut()) => {
                    self.recall = None;
                    self.record_builder.add(0, GuestEvent::Recalled)
                }
            };
            let recalled = self.recall.take_if(|_| !self.forwarded.is_undecided());
            let result = result.and(recalled.map_or(Ok(()), |_| self.record_builder.add(0, GuestEvent::Recalled)));
            self.write(result).await?;
        }
        drop(waiters);
        self.end().await
    }

    async fn let_pass(&mut self, waiter: Option<Waiter>) -> Result<(), Halted> {
        self.journal.await_checkpoints().await?;
        if let Some(Waiter { calls, are_stored }) = waiter {
            are_stored.send(self.record_builder.take_ended(&calls)).ok();
        }
        Ok(())
    }

    async fn fail(&mut self, cause: Failure) -> Result<(), TurnError> {
        // A program's own failure may be of any kind.
        let Some(reason) = reason_of(&cause).filter(|_| matches!(self.guest, Guest::Acp(_))) else {
            return Err(self.failure(cause));
        };
        self.write_remaining().await?;
        if cause.kind().as_deref() == Some(REFUSED) {
            // Agents keep a refused prompt in their session, and every later one would be refused with it.
            forget_session(self.journal.tool_context().await?.link()).await.map_err(failed)?;
            self.journal.record(Record::Appended(Entry::Retraction)).await?;
        }
        Err(reason.because(cause).into())
    }

    fn on_event(&mut self, event: LoopEvent) -> Result<(), String> {
        match event {
            LoopEvent::Begun => self.record_builder.add(0, GuestEvent::Acknowledged),
            LoopEvent::Usage(usage) => self.record_builder.add(0, GuestEvent::Usage(usage)),
            LoopEvent::Estimated(spent) => self.record_builder.add(0, GuestEvent::Estimated(spent)),
            LoopEvent::Context(context) => self.record_builder.add(0, GuestEvent::Context(context)),
            LoopEvent::Chunk(Chunk::User { prompt }) => {
                let message = self.forwarded.take_by_text(&prompt);
                self.on_receipt(message, prompt)
            }
            LoopEvent::Chunk(chunk) => {
                let steps = self.record_builder.steps;
                self.record_builder.push_chunk(chunk)?;
                let is_due = steps < ABSORBED_AFTER_STEPS && self.record_builder.steps == ABSORBED_AFTER_STEPS;
                if is_due && matches!(self.guest, Guest::Acp(_)) {
                    self.record_builder.records.push(Record::Appended(Entry::Absorbed));
                }
                Ok(())
            }
        }
    }

    /// A program reports each message that it takes. For an ACP agent that is inferred, so it is no acknowledgement.
    fn on_receipt(&mut self, message: Option<RowId>, text: String) -> Result<(), String> {
        self.record_builder.flush()?;
        self.record_builder.steps = 0;
        self.record_builder.add(
            text.len(),
            GuestEvent::Receipt { message, text, acknowledged: matches!(self.guest, Guest::Program(_)) },
        )
    }

    fn settle(&mut self, fate: Fate, returned: Option<RowId>) -> Result<(), String> {
        if fate == Fate::Missed {
            self.missed = true;
            self.record_builder.add(0, GuestEvent::Listening(false))?;
        }
        returned.map_or(Ok(()), |message| self.record_builder.add(0, GuestEvent::Returned(message)))
    }

    async fn apply(&mut self, command: GuestCommand) -> Result<(), TurnError> {
        match command {
            GuestCommand::Steer { message, .. } if self.missed => {
                self.record_builder.records.push(Record::Guest(GuestEvent::Returned(message)))
            }
            GuestCommand::Steer { message, text, attachments, cuts } => {
                self.guest.deliver(self.journal, &attachments).await?;
                let text = with_paths(text, &attachments);
                let fate = self.guest.steer(text.clone(), cuts).await;
                self.forwarded.add(message, text, fate);
            }
            GuestCommand::Recall => {
                let guest = self.guest.harness();
                // If it withdrew any steer, wait for it to report which. Those that it does not report stay undecided.
                let withdrawn = async move {
                    OptionFuture::from((guest.dequeue().await == Ok(true)).then(|| sleep(FATE_WAIT_MAX))).await
                };
                let asked = tokio::spawn(timeout(FATE_WAIT_MAX, withdrawn));
                self.recall = Some(asked.map(drop).boxed());
            }
        }
        Ok(())
    }

    async fn write_remaining(&mut self) -> Result<(), TurnError> {
        let mut result = self.record_builder.flush();
        while self.forwarded.is_undecided() && timeout(FATE_WAIT_MAX, self.forwarded.next_fate()).await.is_ok() {}
        for (message, text) in self.forwarded.take_delivered() {
            result = result.and(self.on_receipt(Some(message), text));
        }
        self.write(result).await
    }

    async fn end(&mut self) -> Result<(), TurnError> {
        self.write_remaining().await?;
        // A guest that ends its loop normally has completed the turn, unless its budget is spent.
        if let Some(fault) = self.meter.failure().filter(|fault| fault.reason == FailureReason::Budget) {
            return Err(fault.into());
        }
        let answer = std::mem::take(&mut self.record_builder.answer);
        Ok(self.record(GuestEvent::Ended { answer }).await?)
    }

    async fn record(&mut self, guest_event: GuestEvent) -> Result<(), Halted> {
        self.journal.record(Record::Guest(guest_event)).await
    }

    async fn write(&mut self, result: Result<(), String>) -> Result<(), TurnError> {
        for record in std::mem::take(&mut self.record_builder.records) {
            self.journal.record(record).await?;
        }
        result.map_err(|what| self.failure(format!("the agent {what}")))
    }

    /// If the last model call failed, that is the likelier cause.
    fn failure(&self, cause: impl std::fmt::Display) -> TurnError {
        match self.meter.failure() {
            Some(fault) if fault.reason == FailureReason::Budget => fault.into(),
            Some(fault) => {
                fault.reason.because(format!("{cause} (its last model call: {fault})", fault = fault.message)).into()
            }
            None => failed(cause),
        }
    }
}

#[cfg(fuzzing)]
pub fn transcribe(chunks: Vec<Chunk>) -> Vec<Record> {
    let mut record_builder = RecordBuilder::default();
    chunks
        .into_iter()
        .try_for_each(|chunk| record_builder.push_chunk(chunk))
        .and_then(|()| record_builder.flush())
        .ok();
    record_builder.records
}
