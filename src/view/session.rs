//! The loop of an attached view: events in, messages out, and when to end.

mod actions;
mod attention;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout_at};
use towline_client::wire::api::{Agent, AgentId, Delivery};
use towline_client::{Event, Transcript};

use self::attention::Seen;
pub use self::attention::notify;
use super::footer::SessionState;
use super::frontend::Frontend;
use super::keys::Action;
use super::outbox::Outbox;
use super::slash::Reply;
use super::{FeedItem, Format, feed};
use crate::link::Link;
use crate::print::{self, Closed, Line, Tone, units};
use crate::signals::{Signal, Signals};

/// The least time between two drawings, so that a flood of events or keys is drawn in batches.
const DRAW_INTERVAL_MIN: Duration = Duration::from_millis(8);
/// How long leaving waits for messages that are on their way.
const LEAVE_WAIT_MAX: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stay {
    UntilIdle,
    /// Only on a terminal. With pipes nobody could end the view, so it falls back to `UntilIdle`.
    AcrossTurns,
}

pub struct Session {
    link: Link,
    id: AgentId,
    frontend: Frontend,
    stay: Stay,
    transcript: Transcript,
    outbox: Outbox,
    /// Stops, resumes, withdrawals and slash commands in flight.
    requests: FuturesUnordered<LocalBoxFuture<'static, Result<Reply>>>,
    activity: watch::Sender<bool>,
    connected: bool,
    stopping: bool,
    /// After a stop, the rest of the piped input must not start the agent again.
    interrupted: bool,
    /// The agent went idle with a question or while the user was typing, or they gave a command. So the view stays open until they send or leave.
    lingering: bool,
    /// How many rows there were at the newest status. That status does not cover later rows.
    rows_at_status: usize,
    /// Piped lines that the server refused.
    refusals: usize,
    /// What was just held back as a mistyped command. Entered again, it is a message.
    doubted: Option<String>,
    seen: Seen,
}

impl Session {
    /// `activity` is told whether the agent is at work.
    pub fn open(link: &Link, id: AgentId, format: Format, stay: Stay, activity: watch::Sender<bool>) -> Result<Self> {
        let mut frontend = Frontend::open(format, link, id)?;
        Ok(Self {
            link: link.clone(),
            id,
            stay: if frontend.terminal().is_some() { stay } else { Stay::UntilIdle },
            outbox: Outbox::new(link.clone(), id, frontend.terminal().is_some()),
            frontend,
            transcript: Transcript::default(),
            requests: FuturesUnordered::new(),
            activity,
            connected: true,
            stopping: false,
            interrupted: false,
            lingering: false,
            rows_at_status: 0,
            refusals: 0,
            doubted: None,
            seen: Seen::default(),
        })
    }

    /// Returns the agent as it stood at the end. However it ends, text that was not sent is printed.
    pub async fn run(mut self, signals: &mut Signals, warnings: mpsc::Receiver<String>) -> Result<Agent> {
        let ended = self.event_loop(signals, warnings).await;
        if ended.is_ok() {
            self.mark_seen();
        }
        let behind = !self.is_current();
        let Self { link, id, frontend, transcript, mut outbox, mut requests, refusals, seen, .. } = self;
        let mut unsent = frontend.close();
        let deadline = Instant::now() + LEAVE_WAIT_MAX;
        while let Ok(Some(request)) = timeout_at(deadline, requests.next()).await {
            unsent.extend(request.ok().and_then(|reply| reply.draft));
        }
        while !outbox.is_empty()
            && let Ok(sent) = timeout_at(deadline, outbox.send_one()).await
        {
            unsent.extend(sent.err().map(|refused| refused.text));
        }
        let _ = timeout_at(deadline, seen.sent()).await;
        let mut stuck = outbox.unsent();
        stuck.next().inspect(|text| print_unsent("Perhaps not sent: ", text));
        stuck.chain(unsent.iter().map(String::as_str)).for_each(|text| print_unsent("Not sent: ", text));

        ended.or_else(|error| if error.is::<Closed>() { Ok(()) } else { Err(error) })?;
        ensure!(refusals == 0, "{} of standard input could not be sent", units::count(refusals, "line"));
        let fresh = if behind { timeout_at(deadline, link.client().agent(id)).await.ok() } else { None };
        fresh.and_then(Result::ok).or(transcript.agent().cloned()).context("left before the server answered")
    }

    async fn event_loop(&mut self, signals: &mut Signals, mut warnings: mpsc::Receiver<String>) -> Result<()> {
        let mut feed = feed(self.link.clone(), self.id, self.frontend.terminal().is_some());
        let mut drawn = Instant::now();
        let mut stale = true;
        while !self.is_over() {
            let moving = !self.connected || *self.activity.borrow();
            let due = drawn + if stale { DRAW_INTERVAL_MIN } else { units::FRAME };
            let has_room = self.outbox.is_empty() && !self.interrupted;
            let was_composing = self.frontend.is_composing();
            let mut action = None;
            tokio::select! {
                () = sleep_until(due), if stale || moving => {
                    self.refresh()?;
                    drawn = Instant::now();
                    stale = false;
                    continue;
                }
                item = feed.try_next() => self.apply(item?.unwrap_or(FeedItem::Lost))?,
                next = self.frontend.action(has_room) => action = next?,
                signal = signals.next() => match signal {
                    signal if was_composing && signal.is_from_keyboard() => {}
                    Signal::INTERRUPT => action = Some(Action::Interrupt),
                    other => return Err(other.into()),
                },
                sent = self.outbox.send_one() => sent.or_else(|refused| self.return_to_user(refused))?,
                Some(request) = self.requests.next() => self.finish(request)?,
                Some(warning) = warnings.recv() => self.frontend.note(Line::of(Tone::Warning, warning))?,
            }
            // The Ctrl-C that ended the editor was not meant for the agent.
            if was_composing
                && let Some(signal) = signals.next().now_or_never().filter(|signal| !signal.is_from_keyboard())
            {
                return Err(signal.into());
            }
            stale = true;
            if let Some(action) = action
                && !self.perform(action)?
            {
                break;
            }
        }
        Ok(())
    }

    fn refresh(&mut self) -> Result<()> {
        let Self { ref transcript, ref outbox, connected, stopping, .. } = *self;
        self.frontend.refresh(&SessionState { transcript, outbox, connected, stopping })?;
        self.mark_seen();
        Ok(())
    }

    fn mark_seen(&mut self) {
        if let Some(agent) = self.transcript.agent().filter(|_| self.frontend.is_watched()) {
            self.seen.mark(self.link.client(), agent);
        }
    }

    /// Whether the newest status reflects all that the user has done.
    fn is_current(&self) -> bool {
        let newer = &self.transcript.rows()[self.rows_at_status..];
        self.transcript.agent().is_some()
            && self.requests.is_empty()
            && self.outbox.is_shown_in(&self.transcript)
            // A message that was withdrawn at once may never change the status.
            && newer.iter().all(|row| row.metadata.fate.is_some())
    }

    fn is_over(&mut self) -> bool {
        if self.stay == Stay::AcrossTurns || self.lingering || *self.activity.borrow() || !self.is_current() {
            return false;
        }
        let has_asked = self.transcript.agent().is_some_and(|agent| agent.question.is_some());
        if self
            .frontend
            .terminal()
            .is_some_and(|terminal| has_asked || terminal.is_composing() || !terminal.editor.is_blank())
        {
            self.lingering = true;
            return false;
        }
        let line = (!self.interrupted).then(|| self.frontend.ready_line()).flatten();
        line.map(|line| self.outbox.push(line, Delivery::Steer)).is_none()
    }

    fn apply(&mut self, item: FeedItem) -> Result<()> {
        let event = match item {
            FeedItem::Event(event) => event,
            FeedItem::Checkpoints(checkpoints) => {
                self.frontend.terminal().into_iter().for_each(|terminal| terminal.renderer.learn(&checkpoints));
                return Ok(());
            }
            FeedItem::Lost => {
                self.connected = false;
                return self.frontend.disconnected();
            }
        };
        if let Event::Status(agent) = &event {
            let active = agent.status.is_active();
            let before = self.transcript.agent();
            let turn_ended = before
                .filter(|before| before.status.is_active())
                .is_some_and(|before| !active || before.turn_id.is_some_and(|turn| Some(turn) != agent.turn_id));
            if turn_ended {
                notify(agent, self.interrupted);
            }
            self.activity.send_replace(active);
            self.connected = true;
            self.rows_at_status = self.transcript.rows().len();
        }
        self.frontend.apply(&mut self.transcript, event)
    }
}

fn print_unsent(label: &str, text: &str) {
    for (index, line) in text.lines().enumerate() {
        print::note(&Line::of(Tone::Warning, if index == 0 { label } else { "" }).and(Tone::Plain, line));
    }
}
