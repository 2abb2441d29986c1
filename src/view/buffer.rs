//! Rendered text that has not been written to the terminal or the pipe yet.

use std::mem;

use crate::print::{Line, Tone, text};

#[derive(Debug, PartialEq, Eq)]
pub enum Piece {
    /// Begins at the start of a line.
    Line(Line),
    /// Safe text, which may hold newlines and may stop in the middle of a line.
    Prose(Tone, String),
    /// The prose that follows is a text of its own, which no block of the one before reaches into.
    NewText(Tone),
    /// Prose has stopped, for now or for good, so none of it may be held back.
    Flush,
}

pub struct Buffer {
    pieces: Vec<Piece>,
    /// How many newlines the text so far ends in.
    newlines: usize,
    ends_in_line: bool,
}

impl Default for Buffer {
    /// As if after a blank line, so that the text does not begin with one.
    fn default() -> Self {
        Self { pieces: Vec::new(), newlines: 2, ends_in_line: false }
    }
}

impl Buffer {
    pub fn line(&mut self, line: Line) {
        self.end_line();
        self.pieces.push(Piece::Line(line));
        self.newlines = 1;
        self.ends_in_line = true;
    }

    pub fn prose(&mut self, tone: Tone, text: &str) {
        // A CRLF may be cut between two fragments.
        let text = text::safe(&text.replace('\r', ""));
        let body = text.trim_end_matches('\n');
        self.newlines = text.len() - body.len() + if body.is_empty() { self.newlines } else { 0 };
        self.pieces.push(Piece::Prose(tone, text));
        self.ends_in_line = false;
    }

    pub fn new_text(&mut self, tone: Tone) {
        self.pieces.push(Piece::NewText(tone));
    }

    pub fn end_line(&mut self) {
        if self.newlines == 0 {
            self.prose(Tone::Plain, "\n");
        }
        if !self.ends_in_line {
            self.pieces.push(Piece::Flush);
        }
    }

    /// Makes sure of a blank line.
    pub fn gap(&mut self) {
        self.end_line();
        while self.newlines < 2 {
            self.prose(Tone::Plain, "\n");
        }
    }

    /// Whether the last thing added was a whole line, and not prose.
    pub fn ends_in_line(&self) -> bool {
        self.ends_in_line
    }

    pub fn take(&mut self) -> Vec<Piece> {
        mem::take(&mut self.pieces)
    }
}
