//! The side of a session that faces the user: a terminal, or plain streams.

use std::future::pending;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::Result;
use towline_client::wire::api::Delivery;
use towline_client::{Event, Transcript};

use super::footer::Standing;
use super::input::{self, Input};
use super::keys::Wish;
use super::narrator::Narrator;
use super::terminal::Terminal;
use super::{Format, Printer};
use crate::print::{self, Line, Tone, units};

/// After this long with no event, a plain view says on stderr what it is waiting for.
const SIGN_OF_LIFE_INTERVAL: Duration = Duration::from_secs(30);
/// How much of the activity's name such a line shows.
const SIGN_OF_LIFE_COLUMNS_MAX: usize = 100;

pub enum Front {
    Terminal(Terminal),
    Plain { printer: Printer, input: Input, last_event: Instant, signs_of_life: u32 },
}

impl Front {
    pub fn open(format: Format) -> Result<Self> {
        if !format.json && print::is_screen(io::stdout()) && io::stdin().is_terminal() && input::is_ours() {
            return Terminal::open(Narrator::new(format.full)).map(Self::Terminal);
        }
        let printer = Printer::new(format);
        let input = Input::open();
        Ok(Self::Plain { printer, input, last_event: Instant::now(), signs_of_life: 0 })
    }

    pub fn terminal(&mut self) -> Option<&mut Terminal> {
        if let Self::Terminal(terminal) = self { Some(terminal) } else { None }
    }

    pub fn hear(&mut self, transcript: &mut Transcript, event: Event) -> Result<()> {
        match self {
            Self::Terminal(terminal) => terminal.narrator.hear(transcript, event),
            Self::Plain { printer, last_event, signs_of_life, .. } => {
                (*last_event, *signs_of_life) = (Instant::now(), 0);
                printer.print(transcript, event)?;
            }
        }
        Ok(())
    }

    pub fn lose_touch(&mut self) -> Result<()> {
        match self {
            Self::Terminal(terminal) => terminal.narrator.lose_touch(),
            Self::Plain { printer, .. } => printer.lose_touch()?,
        }
        Ok(())
    }

    /// Something that is no part of the conversation.
    pub fn note(&mut self, line: Line) -> Result<()> {
        match self {
            Self::Terminal(terminal) => {
                terminal.narrator.script.gap();
                terminal.narrator.script.line(line);
            }
            Self::Plain { printer, .. } => printer.note(&line)?,
        }
        Ok(())
    }

    /// Piped lines are taken only while `has_room`, so that a long file is not read into memory.
    pub async fn wish(&mut self, has_room: bool) -> Result<Option<Wish>> {
        match self {
            Self::Terminal(terminal) => terminal.wish().await,
            Self::Plain { input, .. } if has_room => Ok(Some(Wish::Say(input.line().await, Delivery::Steer))),
            Self::Plain { .. } => pending().await,
        }
    }

    /// A piped line that has come by now.
    pub fn ready_line(&mut self) -> Option<String> {
        if let Self::Plain { input, .. } = self { input.ready_line() } else { None }
    }

    pub fn refresh(&mut self, standing: &Standing) -> Result<()> {
        match self {
            Self::Terminal(terminal) => terminal.draw(standing),
            Self::Plain { printer, last_event, signs_of_life, .. } => {
                let due = last_event.elapsed() > SIGN_OF_LIFE_INTERVAL * (*signs_of_life + 1);
                let Some(activity) = due.then(|| standing.activity()).flatten() else { return Ok(()) };
                *signs_of_life += 1;
                let line = Line::of(Tone::Dim, format!("… {}", activity.name)).clipped(SIGN_OF_LIFE_COLUMNS_MAX);
                printer.note(&line.and(Tone::Dim, format!(" · {}", units::seconds(last_event.elapsed()))))
            }
        }
    }

    /// Returns what the user has written and not sent.
    pub fn close(self) -> Vec<String> {
        match self {
            Self::Terminal(mut terminal) => {
                terminal.narrator.script.gap();
                (!terminal.editor.is_blank()).then(|| terminal.editor.take()).into_iter().collect()
            }
            Self::Plain { mut printer, input, .. } => {
                // If stdout fails now, it has failed before, and that was the reason to close.
                let _ = printer.end_line();
                input.rest()
            }
        }
    }
}
