//! Rendered text that has not been written to the terminal or the pipe yet.

use std::mem;

use crate::print::{Line, Tone, text};

#[derive(Debug, PartialEq, Eq)]
pub enum Piece {
    /// Begins at the start of a line.
    Line(Line),
    /// Safe text, which may hold newlines and may stop in the middle of a line.
    Prose(Tone, String),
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

    pub fn end_line(&mut self) {
        if self.newlines == 0 {
            self.prose(Tone::Plain, "\n");
        }
    }

    /// Makes sure of a blank line.
    pub fn gap(&mut self) {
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
