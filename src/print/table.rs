//! Columns that line up.

use super::{Line, Tone, text};

pub type Cell = (Tone, String);

/// The heading, and a line for each row. Every column but the last is padded to its widest cell.
pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [Cell; N]>) -> Vec<Line> {
    let heading = heading.map(|name| (Tone::Dim, name.to_owned()));
    let safe = |row: [Cell; N]| row.map(|(tone, cell)| (tone, text::safe(&text::one_line(&cell))));
    let rows: Vec<_> = [heading].into_iter().chain(rows).map(safe).collect();
    let widths: [_; N] =
        std::array::from_fn(|column| rows.iter().map(|row| text::width(&row[column].1)).max().unwrap_or(0));
    let line = |row: &[Cell; N]| {
        row.iter().enumerate().fold(Line::default(), |line, (column, (tone, cell))| {
            let padding = if column + 1 < N { widths[column] + 2 - text::width(cell) } else { 0 };
            line.and(*tone, cell).and(Tone::Plain, " ".repeat(padding))
        })
    };
    rows.iter().map(line).collect()
}
