//! Renders Markdown for a terminal while it streams.
//!
//! A parser needs the whole text, and the scrollback cannot be redrawn. So blocks are told apart here, a line at a time,
//! and a line is final once it has ended. Only a table waits for its last row.

mod inline;
mod margin;
mod table;

use std::mem;

use self::inline::Inline;
use self::margin::{Margin, is_rule};
use self::table::Table;
use super::buffer::Piece;
use crate::print::{Line, Palette, Tone};

/// A longer line is rendered in parts, so that a drawing costs the same however long the text is.
const LINE_BYTES_MAX: usize = 4 << 10;
/// So much indentation makes a line code, outside a list.
const CODE_INDENT: &str = "    ";

#[derive(Clone)]
pub struct Markdown {
    inline: Inline,
    /// The line that has not ended yet.
    line: String,
    /// Set if the start of that line has been rendered already.
    continued: Option<Margin>,
    fence: Option<Fence>,
    table: Option<Table>,
    in_list: bool,
    in_paragraph: bool,
}

/// An open block of code.
#[derive(Clone)]
struct Fence {
    /// Its opening backticks or tildes.
    marks: String,
    margin: Margin,
    is_diff: bool,
}

impl Markdown {
    pub fn new(palette: Palette) -> Self {
        let inline = Inline { palette, tone: Tone::Plain };
        Self {
            inline,
            line: String::new(),
            continued: None,
            fence: None,
            table: None,
            in_list: false,
            in_paragraph: false,
        }
    }

    /// Adds the rows that `piece` makes final to `done`. Code and whole lines are left for the terminal to wrap.
    pub fn push(&mut self, piece: Piece, room: usize, done: &mut Vec<Line>) {
        match piece {
            Piece::Line(line) => done.push(line),
            Piece::Flush => self.flush(room, done),
            Piece::NewText(tone) => {
                self.flush(room, done);
                *self = Self::new(self.inline.palette);
                self.inline.tone = tone;
            }
            Piece::Prose(_, text) => text.chars().for_each(|character| self.add(character, room, done)),
        }
    }

    /// The rows that are not final, as they would be if the text ended here.
    pub fn preview(&self, room: usize) -> Vec<Line> {
        let mut rows = Vec::new();
        self.clone().flush(room, &mut rows);
        rows
    }

    fn add(&mut self, character: char, room: usize, done: &mut Vec<Line>) {
        if character == '\n' {
            let line = mem::take(&mut self.line);
            self.render(&line, room, done);
            return;
        }
        if self.line.len() >= LINE_BYTES_MAX {
            // Emphasis seldom spans the end of a sentence.
            let after = |gap: &str| self.line.rfind(gap).filter(|&at| at > LINE_BYTES_MAX / 2).map(|at| at + gap.len());
            let cut = after(". ").or_else(|| after(" ")).unwrap_or(self.line.len());
            let start: String = self.line.drain(..cut).collect();
            let margin = self.continued.clone().unwrap_or_else(|| Margin::split(&start).0.hanging());
            self.render(&start, room, done);
            self.continued = Some(margin);
        }
        self.line.push(character);
    }

    fn flush(&mut self, room: usize, done: &mut Vec<Line>) {
        if !self.line.is_empty() {
            self.add('\n', room, done);
        }
        self.end_table(room, done);
    }

    fn end_table(&mut self, room: usize, done: &mut Vec<Line>) {
        done.extend(self.table.take().into_iter().flat_map(|table| table.rows(self.inline, room)));
    }

    fn render(&mut self, source: &str, room: usize, done: &mut Vec<Line>) {
        let continued = self.continued.take();
        // A quote's end is also the end of the code in it.
        self.fence.take_if(|fence| continued.is_none() && !fence.margin.goes_on_in(source));
        if let Some(fence) = self.fence.take() {
            let code = if continued.is_some() { source } else { fence.margin.strip(source) };
            if fence.is_closed_by(code) {
                done.extend(self.inline.keeps_marks().then(|| fence.margin.before(Line::plain(code))));
            } else {
                done.push(fence.margin.before(Line::of(self.inline.or_dimmed(fence.tone(code)), code)));
                self.fence = Some(fence);
            }
            return;
        }
        if let Some(margin) = continued {
            self.end_table(room, done);
            return done.extend(margin.wrap(&self.inline.render(source), room));
        }

        let (margin, text) = Margin::split(source);
        let text = text.trim_end();
        if !margin.has_item && self.table.as_mut().is_some_and(|table| table.take_row(text)) {
            return done.extend(self.table.iter_mut().flat_map(|table| table.overflow(self.inline, room)));
        }
        self.end_table(room, done);
        let follows_paragraph = mem::take(&mut self.in_paragraph);
        if text.is_empty() {
            return done.push(if source.trim().is_empty() { Line::default() } else { margin.before(Line::default()) });
        }
        if !self.in_list && !follows_paragraph && (source.starts_with(CODE_INDENT) || source.starts_with('\t')) {
            return done.push(Line::of(self.inline.or_dimmed(Tone::Accent), source));
        }
        self.in_list = margin.has_item || (self.in_list && (follows_paragraph || !margin.is_empty()));

        if let Some((marks, language)) = opening_fence(text) {
            let label = if self.inline.keeps_marks() { text } else { language };
            done.extend((!label.is_empty() || margin.has_item).then(|| margin.before(Line::of(Tone::Dim, label))));
            let is_diff = language.eq_ignore_ascii_case("diff");
            self.fence = Some(Fence { marks: marks.into(), margin: margin.hanging(), is_diff });
        } else if is_rule(text) {
            done.push(margin.before(Line::of(Tone::Dim, "─".repeat(margin.room(room)))));
        } else if let Some(title) = heading(text) {
            let title = if self.inline.keeps_marks() { text } else { title };
            let inline = Inline { tone: self.inline.or_dimmed(Tone::Heading), ..self.inline };
            done.extend(margin.wrap(&inline.render(title), room));
        } else if text.contains('|') {
            self.in_paragraph = true;
            self.table = Some(Table::perhaps(margin, text));
        } else {
            self.in_paragraph = true;
            done.extend(margin.wrap(&self.inline.render(text), room));
        }
    }
}

impl Fence {
    fn is_closed_by(&self, code: &str) -> bool {
        let marks = code.trim();
        !code.starts_with(CODE_INDENT)
            && marks.starts_with(&self.marks)
            && marks.chars().all(|mark| self.marks.starts_with(mark))
    }

    fn tone(&self, code: &str) -> Tone {
        match code.as_bytes().first() {
            _ if !self.is_diff => Tone::Accent,
            Some(b'+') => Tone::Good,
            Some(b'-') => Tone::Bad,
            _ => Tone::Plain,
        }
    }
}

/// The marks, and the language after them.
fn opening_fence(text: &str) -> Option<(&str, &str)> {
    let mark = text.chars().next().filter(|mark| matches!(mark, '`' | '~'))?;
    let language = text.trim_start_matches(mark);
    let marks = &text[..text.len() - language.len()];
    (marks.len() >= 3 && !language.contains('`')).then(|| (marks, language.trim()))
}

fn heading(text: &str) -> Option<&str> {
    let title = text.trim_start_matches('#');
    let is_heading = (1..=6).contains(&(text.len() - title.len())) && title.starts_with([' ', '\t']);
    is_heading.then(|| title.trim_end_matches('#').strip_suffix(' ').unwrap_or(title))
}

#[cfg(test)]
mod tests;
