//! Wraps streamed prose at spaces, a row at a time.

use std::mem;

use super::buffer::Piece;
use crate::print::{Line, Tone, text};

#[derive(Default)]
pub struct WordWrap {
    /// The row that may still grow.
    open: String,
    columns: usize,
    tone: Tone,
}

impl WordWrap {
    /// Adds the rows that `piece` completes to `done`. A whole line is left for the terminal to wrap.
    pub fn push(&mut self, piece: Piece, room: usize, done: &mut Vec<Line>) {
        let (tone, text) = match piece {
            Piece::Line(line) => return done.push(line),
            Piece::Prose(tone, text) => (tone, text.replace('\t', text::TAB)),
        };
        for character in text.chars() {
            if character == '\n' {
                done.push(self.close(String::new()));
                continue;
            }
            self.tone = tone;
            self.open.push(character);
            self.columns += text::columns(character);
            self.wrap(room, done);
        }
    }

    /// Also for when the terminal has become narrower.
    pub fn wrap(&mut self, room: usize, done: &mut Vec<Line>) {
        // Any character must fit by itself.
        let room = room.max(2);
        while self.columns > room {
            let fits = text::fitting(&self.open, room).len();
            let is_break = |&space: &usize| space <= fits && !self.open[..space].trim().is_empty();
            let space = self.open.rmatch_indices(' ').map(|(space, _)| space).find(is_break);
            let rest = self.open.split_off(space.map_or(fits, |space| space + 1));
            self.open.truncate(space.unwrap_or(fits));
            done.push(self.close(rest));
        }
    }

    pub fn open(&self) -> Option<Line> {
        (!self.open.is_empty()).then(|| Line::of(self.tone, &self.open))
    }

    fn close(&mut self, next: String) -> Line {
        self.columns = text::width(&next);
        Line::of(self.tone, mem::replace(&mut self.open, next))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::print::Palette;

    fn rows(fragments: impl IntoIterator<Item = String>) -> Vec<String> {
        let mut wrap = WordWrap::default();
        let mut done = Vec::new();
        fragments.into_iter().for_each(|text| wrap.push(Piece::Prose(Tone::Plain, text), 9, &mut done));
        done.into_iter().chain(wrap.open()).map(|line| line.painted(Palette::None)).collect()
    }

    #[test]
    fn rows_break_at_spaces_however_the_text_is_cut() {
        let text = "the quick brown fox jumps\n\n  abcdefghijk 日本語日本語";
        let expected = ["the quick", "brown fox", "jumps", "", "  abcdefg", "hijk", "日本語日", "本語"];
        assert_eq!(rows([text.to_owned()]), expected);
        assert_eq!(rows(text.chars().map(String::from)), expected);
    }
}
