//! The view with no input line, for pipes, files and `log`: append-only text, or JSON.

use std::io;

use anyhow::Result;
use towline_client::{Event, Transcript};

use super::Format;
use super::buffer::Piece;
use super::markdown::Markdown;
use super::renderer::Renderer;
use super::tool::Detail;
use crate::print::{self, Line, Palette, Tone};

pub struct Printer {
    /// None for JSON.
    renderer: Option<Renderer>,
    /// None unless stdout is a terminal.
    markdown: Option<Markdown>,
    palette: Palette,
}

impl Printer {
    pub fn new(format: Format) -> Self {
        let on_screen = print::is_screen(io::stdout());
        let palette = print::palette(io::stdout());
        let renderer = (!format.json).then(|| Renderer::new(Detail { full: format.full, on_screen }));
        Self { renderer, markdown: on_screen.then(|| Markdown::new(palette)), palette }
    }

    pub fn print(&mut self, transcript: &mut Transcript, event: Event) -> Result<()> {
        let Some(renderer) = &mut self.renderer else {
            let printed = print::json(&event);
            transcript.apply(event);
            return printed;
        };
        renderer.apply(transcript, event);
        self.flush()
    }

    pub fn disconnected(&mut self) -> Result<()> {
        self.renderer.iter_mut().for_each(Renderer::disconnected);
        self.note(&Line::of(Tone::Warning, "The event stream has ended. Reconnecting…"))
    }

    /// On stderr. Where both streams go to one terminal, it gets a line of its own.
    pub fn note(&mut self, line: &Line) -> Result<()> {
        let ended = if io::IsTerminal::is_terminal(&io::stdout()) { self.end_line() } else { Ok(()) };
        print::note(line);
        ended
    }

    pub fn end_line(&mut self) -> Result<()> {
        self.renderer.iter_mut().for_each(|renderer| renderer.buffer.end_line());
        self.flush()
    }

    fn flush(&mut self) -> Result<()> {
        let pieces = self.renderer.iter_mut().flat_map(|renderer| renderer.buffer.take());
        if let Some(markdown) = &mut self.markdown {
            let room = print::size(io::stdout()).0 - 1;
            let mut done = Vec::new();
            pieces.for_each(|piece| markdown.push(piece, room, &mut done));
            return print::bytes(
                done.iter().map(|line| line.painted(self.palette) + "\n").collect::<String>().as_bytes(),
            );
        }
        let text = pieces.map(|piece| match piece {
            Piece::Line(line) => line.painted(self.palette) + "\n",
            Piece::Prose(tone, text) => self.palette.paint(tone, &text),
            Piece::NewText(_) | Piece::Flush => String::new(),
        });
        print::bytes(text.collect::<String>().as_bytes())
    }
}
