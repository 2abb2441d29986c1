//! What stands before a line's text: indentation, the bars of quotes, and the marks of list items.

use crate::print::{Line, Tone, text};

/// Marks beyond this are shown as text.
const MARGIN_BYTES_MAX: usize = 60;
/// What text gets even beside a margin that leaves it less.
const ROOM_MIN: usize = 8;
const BAR: char = '│';

#[derive(Clone, Default)]
pub struct Margin {
    shown: String,
    /// Its length in the source.
    bytes: usize,
    pub has_item: bool,
}

impl Margin {
    /// Also returns the rest of the line.
    pub fn split(source: &str) -> (Self, &str) {
        let mut margin = Self::default();
        while margin.bytes < MARGIN_BYTES_MAX {
            let rest = &source[margin.bytes..];
            let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
            let (bytes, shown) = match rest.as_bytes()[digits..] {
                [b'.' | b')', b' ', ..] if (1..=9).contains(&digits) => (digits + 2, &rest[..digits + 2]),
                _ if digits > 0 => break,
                [b' ', ..] => (1, " "),
                [b'\t', ..] => (1, text::TAB),
                [b'>', b' ', ..] => (2, "│ "),
                // Not the `>=` of a comparison.
                [b'>'] | [b'>', b'>', ..] => (1, "│ "),
                [b'-' | b'*' | b'+', b' ', ..] if !is_rule(rest) => (2, "• "),
                _ => break,
            };
            margin.has_item |= shown.contains(is_item_mark);
            margin.shown += shown;
            margin.bytes += bytes;
        }
        let rest = &source[margin.bytes..];
        (margin, rest)
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// For the rows after an item's first.
    pub fn hanging(&self) -> Self {
        Self { shown: self.shown.replace(is_item_mark, " "), bytes: self.bytes, has_item: false }
    }

    /// False if this margin is a quote's, and `source` is not quoted.
    pub fn goes_on_in(&self, source: &str) -> bool {
        !self.shown.contains(BAR) || source.trim_start().starts_with('>')
    }

    /// A line of code without the margin of its block.
    pub fn strip<'a>(&self, source: &'a str) -> &'a str {
        let is_margin = |byte: &u8| matches!(byte, b' ' | b'\t') || (*byte == b'>' && self.shown.contains(BAR));
        &source[source.bytes().take(self.bytes).take_while(is_margin).count()..]
    }

    /// The columns that are left beside it.
    pub fn room(&self, room: usize) -> usize {
        room.saturating_sub(text::width(&self.shown)).max(ROOM_MIN)
    }

    pub fn before(&self, line: Line) -> Line {
        Line::of(if self.shown.contains(BAR) { Tone::Dim } else { Tone::Plain }, &self.shown).then(line)
    }

    pub fn wrap(&self, line: &Line, room: usize) -> Vec<Line> {
        let hanging = self.hanging();
        let rows = line.wrapped(self.room(room)).into_iter().enumerate();
        rows.map(|(index, row)| if index == 0 { self.before(row) } else { hanging.before(row) }).collect()
    }
}

fn is_item_mark(character: char) -> bool {
    character != ' ' && character != BAR
}

/// A line across, or the underline of a heading.
pub fn is_rule(text: &str) -> bool {
    let marks = || text.chars().filter(|character| !character.is_whitespace());
    ['-', '*', '_', '='].into_iter().any(|rule| marks().all(|mark| mark == rule)) && marks().count() >= 3
}
