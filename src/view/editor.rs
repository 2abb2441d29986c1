//! The input line: its text, its cursor, and the rows that it takes.

use std::mem;
use std::ops::Range;

use crate::print::text;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Motion {
    Left,
    Right,
    WordLeft,
    WordRight,
    LineStart,
    LineEnd,
    Up,
    Down,
}

#[derive(Default)]
pub struct Editor {
    text: String,
    /// In bytes.
    cursor: usize,
    killed: String,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Layout {
    /// Safe text.
    pub rows: Vec<String>,
    /// Row and column.
    pub cursor: (usize, usize),
}

impl Editor {
    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub fn is_blank(&self) -> bool {
        self.text.trim().is_empty()
    }

    pub fn at_end(&self) -> bool {
        self.cursor == self.text.len()
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Empty after a space.
    pub fn word_before_cursor(&self) -> &str {
        self.text[..self.cursor].rsplit(char::is_whitespace).next().unwrap_or_default()
    }

    /// Replaces the [`word_before_cursor`](Self::word_before_cursor).
    pub fn replace_word(&mut self, text: &str) {
        self.cut(self.cursor - self.word_before_cursor().len()..self.cursor);
        self.insert(text);
    }

    pub fn insert(&mut self, text: &str) {
        self.text.insert_str(self.cursor, text);
        self.cursor += text.len();
    }

    pub fn take(&mut self) -> String {
        self.cursor = 0;
        mem::take(&mut self.text)
    }

    /// Puts text before what has been typed since, on lines of its own.
    pub fn put_back(&mut self, text: &str) {
        let text = if self.is_empty() { text.to_owned() } else { format!("{text}\n") };
        self.text.insert_str(0, &text);
        self.cursor += text.len();
    }

    pub fn go(&mut self, motion: Motion) {
        self.cursor = self.target(motion);
    }

    /// More than one character is kept for [`yank`](Self::yank).
    pub fn delete(&mut self, motion: Motion) {
        let target = self.target(motion);
        let deleted = self.cut(target.min(self.cursor)..target.max(self.cursor));
        if !matches!(motion, Motion::Left | Motion::Right) && !deleted.is_empty() {
            self.killed = deleted;
        }
    }

    pub fn delete_all(&mut self) {
        self.killed = self.take();
    }

    pub fn yank(&mut self) {
        self.insert(&self.killed.clone());
    }

    fn cut(&mut self, range: Range<usize>) -> String {
        self.cursor = range.start;
        self.text.drain(range).collect()
    }

    fn target(&self, motion: Motion) -> usize {
        let (before, after) = self.text.split_at(self.cursor);
        let is_word = |c: char| !c.is_whitespace();
        let is_gap = char::is_whitespace;
        let line_start = |before: &str| before.rfind('\n').map_or(0, |newline| newline + 1);
        let start = line_start(before);
        let end = self.cursor + after.find('\n').unwrap_or(after.len());
        let in_line_at = |line: usize| {
            let text = self.text[line..].split('\n').next().unwrap_or_default();
            line + text::fitting(text, text::width(&before[start..])).len()
        };
        match motion {
            Motion::Left => before.rfind(stands_alone).unwrap_or(0),
            Motion::Right => {
                let next = after.char_indices().skip(1).find(|&(_, character)| stands_alone(character));
                self.cursor + next.map_or(after.len(), |(index, _)| index)
            }
            Motion::WordLeft => before.trim_end_matches(is_gap).trim_end_matches(is_word).len(),
            Motion::WordRight => self.text.len() - after.trim_start_matches(is_gap).trim_start_matches(is_word).len(),
            Motion::LineStart => start,
            Motion::LineEnd => end,
            Motion::Up if start > 0 => in_line_at(line_start(&before[..start - 1])),
            Motion::Down if end < self.text.len() => in_line_at(end + 1),
            Motion::Up | Motion::Down => self.cursor,
        }
    }

    pub fn layout(&self, room: usize) -> Layout {
        let mut rows = Vec::new();
        let mut row = String::new();
        let mut used = 0;
        let mut cursor = (0, 0);
        for (index, character) in self.text.char_indices().chain([(self.text.len(), '\n')]) {
            let shown = text::safe(character.encode_utf8(&mut [0; 4])).replace('\t', text::TAB);
            let columns = text::width(&shown);
            if used + columns > room && used > 0 {
                rows.push(mem::take(&mut row));
                used = 0;
            }
            if index == self.cursor {
                cursor = (rows.len(), used);
            }
            if character == '\n' {
                rows.push(mem::take(&mut row));
                used = 0;
            } else {
                row.push_str(&shown);
                used += columns;
            }
        }
        Layout { rows, cursor }
    }
}

/// False for an accent or a joiner, which moves with the character before it.
fn stands_alone(character: char) -> bool {
    character.is_control() || text::columns(character) > 0
}

#[cfg(test)]
mod tests {
    use super::Motion::*;
    use super::*;

    /// `|` is the cursor.
    fn editor(text: &str) -> Editor {
        Editor { text: text.replace('|', ""), cursor: text.find('|').unwrap(), killed: String::new() }
    }

    #[track_caller]
    fn check(before: &str, act: impl FnOnce(&mut Editor), after: &str) {
        let mut editor = editor(before);
        act(&mut editor);
        editor.insert("|");
        assert_eq!(editor.text, after);
    }

    #[test]
    fn the_cursor_moves_by_what_the_eye_sees() {
        check("ae\u{301}|", |editor| editor.go(Left), "a|e\u{301}");
        check("|e\u{301}x", |editor| editor.go(Right), "e\u{301}|x");
        check("one two  |", |editor| editor.go(WordLeft), "one |two  ");
        check("one| two x", |editor| editor.go(WordRight), "one two| x");
        check("日本語\nabcd|", |editor| editor.go(Up), "日本|語\nabcd");
        check("abc|\nx\ny", |editor| editor.go(Down), "abc\nx|\ny");
        for motion in [Left, Right, WordLeft, WordRight, LineStart, LineEnd, Up, Down] {
            check("|", |editor| editor.delete(motion), "|");
        }
    }

    #[test]
    fn killed_text_can_be_yanked_back() {
        let act = |editor: &mut Editor| {
            editor.delete(LineStart);
            editor.delete(Right);
            editor.go(LineEnd);
            editor.yank();
        };
        check("x\nab|cd", act, "x\ndab|");
    }

    #[test]
    fn text_that_comes_back_does_not_disturb_the_typing() {
        check("ne|w", |editor| editor.put_back("old"), "old\nne|w");
    }

    #[test]
    fn rows_hold_wide_and_active_characters() {
        let Layout { rows, cursor } = editor("abc日|本\n\x1b").layout(4);
        assert_eq!((rows.join("/").as_str(), cursor), ("abc/日本/␛", (1, 2)));
    }
}
