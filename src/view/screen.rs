//! Draws rows that change under lines that scroll away, with no alternate screen. It only makes the bytes.

use std::fmt::Write;

use super::footer::Footer;
use crate::print::{Line, Palette};

/// The terminal shows nothing of a frame until it has all of it, if it knows how.
const BEGIN_FRAME: &str = "\x1b[?2026h";
const END_FRAME: &str = "\x1b[?2026l";
/// From the second column: tmux takes an erase from the top left corner for a clear, and saves it in the scrollback.
const ERASE_DOWN: &str = "\r\x1b[K\x1b[C\x1b[J\r";
/// A terminal that takes an emoji to be wider than we do must not spill it onto a row that is not counted.
const WRAP_OFF: &str = "\x1b[?7l";
const WRAP_ON: &str = "\x1b[?7h";

pub struct Screen {
    palette: Palette,
    /// The widths of the changing rows above the cursor.
    above: Vec<usize>,
    column: usize,
}

impl Screen {
    pub fn new(palette: Palette) -> Self {
        Self { palette, above: Vec::new(), column: 0 }
    }

    /// Replaces the changing rows by `done` and then `footer`. With no footer, the cursor is left on a clear line.
    pub fn frame(&mut self, done: &[Line], footer: Option<Footer>, (columns, height): (usize, usize)) -> String {
        let mut out = String::from(BEGIN_FRAME);
        // A terminal that has become narrower has wrapped the old rows.
        let above: usize = self.above.drain(..).map(|width| width.div_ceil(columns).max(1)).sum();
        go_up(&mut out, above + std::mem::take(&mut self.column) / columns);
        out += ERASE_DOWN;
        done.iter().for_each(|line| out.extend([&line.painted(self.palette), "\r\n"]));

        if let Some(Footer { rows, cursor: (row, column) }) = footer {
            // A row that scrolled off the top could not be erased again.
            let first = rows.len().saturating_sub(height).min(row);
            let rows: Vec<_> = rows.iter().skip(first).take(height).map(|row| row.clipped(columns - 1)).collect();
            let painted: Vec<_> = rows.iter().map(|row| row.painted(self.palette)).collect();
            out.extend([WRAP_OFF, &painted.join("\r\n"), WRAP_ON]);
            self.above.extend(rows[..row - first].iter().map(Line::width));
            self.column = column.min(columns - 1);
            go_up(&mut out, rows.len() - 1 - self.above.len());
            let _ = write!(out, "\x1b[{}G", self.column + 1);
        }
        out + END_FRAME
    }
}

fn go_up(out: &mut String, rows: usize) {
    // A count of zero would move by one.
    if rows > 0 {
        let _ = write!(out, "\x1b[{rows}A");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn footer(rows: &[&str], cursor: (usize, usize)) -> Option<Footer> {
        Some(Footer { rows: rows.iter().map(Line::plain).collect(), cursor })
    }

    #[test]
    fn lines_go_above_the_footer_and_leave_nothing_of_it() {
        let mut screen = Screen::new(Palette::Colour);
        let mut terminal = vt100::Parser::new(6, 10, 0);
        let mut check = |done: &[&str], footer, expected: &str, cursor| {
            let done: Vec<_> = done.iter().map(Line::plain).collect();
            terminal.process(screen.frame(&done, footer, (10, 6)).as_bytes());
            assert_eq!(
                (terminal.screen().contents().trim_end(), terminal.screen().cursor_position()),
                (expected, cursor)
            );
        };
        check(&["one"], footer(&["a long footer", "> 日本", "keys"], (1, 4)), "one\na long f…\n> 日本\nkeys", (2, 4));
        check(&["two"], footer(&[">"], (0, 2)), "one\ntwo\n>", (2, 2));
        check(&["end"], None, "one\ntwo\nend", (3, 0));
    }

    #[test]
    fn a_footer_that_is_too_tall_loses_its_top() {
        let mut screen = Screen::new(Palette::None);
        let mut terminal = vt100::Parser::new(2, 10, 10);
        for _ in 0..2 {
            terminal.process(screen.frame(&[], footer(&["a", "b", ">", "keys"], (2, 1)), (10, 2)).as_bytes());
        }
        terminal.screen_mut().set_scrollback(10);
        assert_eq!(terminal.screen().contents(), ">\nkeys");
    }
}
