//! The view for pipes, files and dumb terminals: text that is only added to, or JSON.

use std::io;

use anyhow::Result;
use towline_client::{Event, Transcript};

use super::Format;
use super::narrator::Narrator;
use super::script::Piece;
use crate::print::{self, Line, Palette, Tone};

pub struct Printer {
    /// None for JSON.
    narrator: Option<Narrator>,
    palette: Palette,
}

impl Printer {
    pub fn new(format: Format) -> Self {
        Self { narrator: (!format.json).then(|| Narrator::new(format.full)), palette: print::palette(io::stdout()) }
    }

    pub fn print(&mut self, transcript: &mut Transcript, event: Event) -> Result<()> {
        let Some(narrator) = &mut self.narrator else {
            let printed = print::json(&event);
            transcript.apply(event);
            return printed;
        };
        narrator.hear(transcript, event);
        self.flush()
    }

    pub fn lose_touch(&mut self) -> Result<()> {
        self.narrator.iter_mut().for_each(Narrator::lose_touch);
        self.note(&Line::of(Tone::Warning, "The event stream has ended. Reconnecting…"))
    }

    /// On stderr. Where both streams go to one terminal, it gets a line of its own.
    pub fn note(&mut self, line: &Line) -> Result<()> {
        let ended = if io::IsTerminal::is_terminal(&io::stdout()) { self.end_line() } else { Ok(()) };
        print::note(line);
        ended
    }

    pub fn end_line(&mut self) -> Result<()> {
        self.narrator.iter_mut().for_each(|narrator| narrator.script.end_line());
        self.flush()
    }

    fn flush(&mut self) -> Result<()> {
        let pieces = self.narrator.iter_mut().flat_map(|narrator| narrator.script.take());
        let text = pieces.map(|piece| match piece {
            Piece::Line(line) => line.painted(self.palette) + "\n",
            Piece::Prose(tone, text) => self.palette.paint(tone, &text),
        });
        print::bytes(text.collect::<String>().as_bytes())
    }
}
