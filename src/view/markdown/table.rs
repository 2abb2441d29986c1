//! A table, which is held back until its rows are known, so that its columns line up.

use pulldown_cmark::{Alignment, Event, Options, Parser, Tag};

use super::inline::Inline;
use super::margin::Margin;
use crate::print::{Line, Tone};

/// A longer table is shown in parts, each under the heading.
const TABLE_BYTES_MAX: usize = 16 << 10;
/// No column is squeezed below this. A table that needs it is not lined up.
const COLUMN_WIDTH_MIN: usize = 6;
const SEPARATOR: &str = " │ ";
const SEPARATOR_COLUMNS: usize = 3;

#[derive(Clone)]
pub struct Table {
    margin: Margin,
    heading: String,
    /// None until a row of dashes has shown that this is a table.
    alignments: Option<Vec<Alignment>>,
    body: String,
}

impl Table {
    /// From a line that has a `|` in it.
    pub fn perhaps(margin: Margin, heading: &str) -> Self {
        Self { margin, heading: heading.into(), alignments: None, body: String::new() }
    }

    /// False if the line is no part of it.
    pub fn take_row(&mut self, text: &str) -> bool {
        if self.alignments.is_none() {
            let start = format!("{}\n{text}", self.heading);
            if let Some(Event::Start(Tag::Table(alignments))) = Parser::new_ext(&start, Options::ENABLE_TABLES).next() {
                self.alignments = Some(alignments);
            }
            return self.alignments.is_some();
        }
        let is_row = text.contains('|');
        if is_row {
            self.body.extend([text, "\n"]);
        }
        is_row
    }

    /// The rows so far, if they are too many to hold back.
    pub fn overflow(&mut self, inline: Inline, room: usize) -> Vec<Line> {
        if self.body.len() < TABLE_BYTES_MAX {
            return Vec::new();
        }
        let rows = self.rows(inline, room);
        self.body.clear();
        rows
    }

    pub fn rows(&self, inline: Inline, room: usize) -> Vec<Line> {
        let Some(alignments) = &self.alignments else { return self.margin.wrap(&inline.render(&self.heading), room) };
        let strong = Inline { tone: inline.or_dimmed(Tone::Strong), ..inline };
        let body = self.body.lines().map(|row| cells(row, inline));
        let rows: Vec<_> = [cells(&self.heading, strong)].into_iter().chain(body).collect();
        let Some(widths) = widths(&rows, self.margin.room(room)) else {
            return rows.into_iter().flat_map(|row| self.margin.wrap(&joined(row), room)).collect();
        };
        let hanging = self.margin.hanging();
        let mut lines = Vec::new();
        for (index, row) in rows.iter().enumerate() {
            lines.extend(lined_up(row, &widths, alignments));
            if index == 0 {
                let dashes: Vec<_> = widths.iter().map(|&width| "─".repeat(width)).collect();
                lines.push(Line::of(Tone::Dim, dashes.join("─┼─")));
            }
        }
        let margins = [&self.margin].into_iter().chain(std::iter::repeat(&hanging));
        margins.zip(lines).map(|(margin, line)| margin.before(line)).collect()
    }
}

/// The parser would drop the cells that a row has too many, and split code at a `|`.
fn cells(row: &str, inline: Inline) -> Vec<Line> {
    let row = row.strip_prefix('|').unwrap_or(row);
    let row = row.strip_suffix('|').filter(|rest| !rest.ends_with('\\')).unwrap_or(row);
    let has_code = row.matches('`').count().is_multiple_of(2);
    let mut in_code = false;
    let mut previous = ' ';
    let is_border = |character| {
        in_code ^= has_code && character == '`';
        std::mem::replace(&mut previous, character) != '\\' && character == '|' && !in_code
    };
    row.split(is_border).map(|cell| inline.render(&cell.replace("\\|", "|"))).collect()
}

/// The widest columns are narrowed until all fit.
fn widths(rows: &[Vec<Line>], room: usize) -> Option<Vec<usize>> {
    let mut natural = vec![1; rows.iter().map(Vec::len).max()?];
    for (column, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
        natural[column] = cell.width().max(natural[column]);
    }
    let room = room.checked_sub(SEPARATOR_COLUMNS * (natural.len() - 1))?;
    let narrowed = |widest: usize| natural.iter().map(|&width| width.min(widest)).collect::<Vec<_>>();
    (COLUMN_WIDTH_MIN..=room).rev().map(narrowed).find(|widths| widths.iter().sum::<usize>() <= room)
}

fn lined_up(row: &[Line], widths: &[usize], alignments: &[Alignment]) -> Vec<Line> {
    let wrapped: Vec<_> = row.iter().zip(widths).map(|(cell, &width)| cell.wrapped(width)).collect();
    let cell = |level: usize, column: usize| {
        let text = wrapped.get(column).and_then(|rows| rows.get(level)).cloned().unwrap_or_default();
        let spare = widths[column].saturating_sub(text.width());
        let left = match alignments.get(column) {
            Some(Alignment::Right) => spare,
            Some(Alignment::Center) => spare / 2,
            _ => 0,
        };
        let right = if column + 1 < widths.len() { spare - left } else { 0 };
        Line::plain(" ".repeat(left)).then(text).and(Tone::Plain, " ".repeat(right))
    };
    let height = wrapped.iter().map(Vec::len).max().unwrap_or(0);
    (0..height).map(|level| joined((0..widths.len()).map(|column| cell(level, column)))).collect()
}

fn joined(cells: impl IntoIterator<Item = Line>) -> Line {
    cells.into_iter().reduce(|line, cell| line.and(Tone::Dim, SEPARATOR).then(cell)).unwrap_or_default()
}
