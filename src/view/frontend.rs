//! The side of a session that faces the user: a terminal, or plain streams.

use std::future::pending;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::Result;
use towline_client::wire::api::{AgentId, Delivery};
use towline_client::{Event, Transcript};

use super::completion::Completion;
use super::footer::SessionState;
use super::input::{self, Input};
use super::keys::Action;
use super::renderer::Renderer;
use super::terminal::Terminal;
use super::tool::Detail;
use super::{Format, Printer};
use crate::link::Link;
use crate::print::{self, Line, Tone, units};

/// After this long with no event, a plain view says on stderr what it is waiting for.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30);
/// How much of the activity's name such a line shows.
const HEARTBEAT_COLUMNS_MAX: usize = 100;

pub enum Frontend {
    Terminal(Box<Terminal>),
    Plain { printer: Box<Printer>, input: Input, last_event: Instant, heartbeats: u32 },
}

/// Whether someone sits at the view, and can answer.
pub fn is_interactive(format: Format) -> bool {
    !format.json && print::is_screen(io::stdout()) && io::stdin().is_terminal() && input::is_foreground()
}

impl Frontend {
    pub fn open(format: Format, link: &Link, id: AgentId) -> Result<Self> {
        if is_interactive(format) {
            let renderer = Renderer::new(Detail { full: format.full, on_screen: true });
            return Ok(Self::Terminal(Terminal::open(renderer, Completion::new(link.clone(), id))?.into()));
        }
        let printer = Box::new(Printer::new(format));
        let input = Input::open();
        Ok(Self::Plain { printer, input, last_event: Instant::now(), heartbeats: 0 })
    }

    pub fn terminal(&mut self) -> Option<&mut Terminal> {
        if let Self::Terminal(terminal) = self { Some(terminal) } else { None }
    }

    /// Whether the user's editor has the terminal.
    pub fn is_composing(&self) -> bool {
        matches!(self, Self::Terminal(terminal) if terminal.is_composing())
    }

    /// Whether what is shown reaches a person, and not a file or a program.
    pub fn is_watched(&self) -> bool {
        io::stdout().is_terminal() && !self.is_composing()
    }

    pub fn apply(&mut self, transcript: &mut Transcript, event: Event) -> Result<()> {
        match self {
            Self::Terminal(terminal) => terminal.renderer.apply(transcript, event),
            Self::Plain { printer, last_event, heartbeats, .. } => {
                *last_event = Instant::now();
                *heartbeats = 0;
                printer.print(transcript, event)?;
            }
        }
        Ok(())
    }

    pub fn disconnected(&mut self) -> Result<()> {
        match self {
            Self::Terminal(terminal) => terminal.renderer.disconnected(),
            Self::Plain { printer, .. } => printer.disconnected()?,
        }
        Ok(())
    }

    /// Shows a line that is not part of the conversation.
    pub fn note(&mut self, line: Line) -> Result<()> {
        match self {
            Self::Terminal(terminal) => terminal.note(line),
            Self::Plain { printer, .. } => printer.note(&line)?,
        }
        Ok(())
    }

    /// Piped lines are taken only while `has_room`, so that a long file is not read into memory.
    pub async fn action(&mut self, has_room: bool) -> Result<Option<Action>> {
        match self {
            Self::Terminal(terminal) => terminal.action().await,
            Self::Plain { input, .. } if has_room => Ok(Some(Action::Say(input.line().await, Delivery::Steer))),
            Self::Plain { .. } => pending().await,
        }
    }

    /// A piped line that has already arrived, without waiting for one.
    pub fn ready_line(&mut self) -> Option<String> {
        if let Self::Plain { input, .. } = self { input.ready_line() } else { None }
    }

    pub fn refresh(&mut self, state: &SessionState) -> Result<()> {
        match self {
            Self::Terminal(terminal) => terminal.draw(state),
            Self::Plain { printer, last_event, heartbeats, .. } => {
                let due = last_event.elapsed() > HEARTBEAT_INTERVAL * (*heartbeats + 1);
                let Some(activity) = due.then(|| state.activity()).flatten() else { return Ok(()) };
                *heartbeats += 1;
                let line = Line::of(Tone::Dim, format!("… {}", activity.name)).clipped(HEARTBEAT_COLUMNS_MAX);
                printer.note(&line.and(Tone::Dim, format!(" · {}", units::seconds(last_event.elapsed()))))
            }
        }
    }

    /// Returns what the user has written and not sent.
    pub fn close(self) -> Vec<String> {
        match self {
            Self::Terminal(mut terminal) => {
                terminal.renderer.buffer.gap();
                (!terminal.editor.is_blank()).then(|| terminal.editor.take()).into_iter().collect()
            }
            Self::Plain { mut printer, input, .. } => {
                // An error here only repeats the one that closed the session.
                let _ = printer.end_line();
                input.rest()
            }
        }
    }
}
