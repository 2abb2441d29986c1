//! Shows an edit, or a file's part of a patch, as highlighted lines.

use std::time::Instant;

use similar::{Algorithm, ChangeTag, capture_diff_slices_deadline};

use crate::code::{Painter, escaped, line};

pub(crate) fn edit(old: &str, new: &str, language: &str, painter: &mut Painter, deadline: Instant) -> String {
    let old: Vec<_> = old.lines().collect();
    let new: Vec<_> = new.lines().collect();
    let before = painter.paint(&old, language);
    let after = painter.paint(&new, language);
    let steps = capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(deadline));
    let shown = steps.iter().flat_map(|step| step.iter_changes(&before, &after)).map(|change| {
        let kind = match change.tag() {
            ChangeTag::Equal => "same",
            ChangeTag::Delete => "removed",
            ChangeTag::Insert => "added",
        };
        line(kind, None, change.value_ref())
    });
    shown.collect()
}

/// Lines are numbered as they are in the new file.
pub(crate) fn hunks(text: &str, language: &str, painter: &mut Painter) -> String {
    let code: Vec<_> = text.lines().map(|line| line.strip_prefix([' ', '+', '-']).unwrap_or_default()).collect();
    let mut numbers = 1..=u64::MAX;
    let shown = text.lines().zip(painter.paint(&code, language)).map(|(whole, html)| match whole.bytes().next() {
        Some(b'+') => line("added", numbers.next(), &html),
        Some(b'-') => line("removed", None, &html),
        Some(b' ') | None => line("same", numbers.next(), &html),
        Some(_) => {
            let first = whole.split_once(" +").and_then(|(_, new)| new.split([',', ' ']).next()?.parse().ok());
            if let Some(first) = first {
                numbers = first..=u64::MAX;
            }
            line("aside", None, &escaped(whole))
        }
    });
    shown.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::COMPARING_TIME_MAX;

    #[test]
    fn an_edit_marks_only_the_lines_that_change() {
        let html = edit("a\r\n<b>\r\nc", "a\nB\nc\n", "", &mut Painter::default(), Instant::now() + COMPARING_TIME_MAX);
        let expected = [("same", "a"), ("removed", "&lt;b&gt;"), ("added", "B"), ("same", "c")];
        assert_eq!(html, expected.map(|(kind, html)| line(kind, None, html)).concat());
    }

    #[test]
    fn a_hunk_is_numbered_from_its_heading() {
        let html = hunks("@@ -1,2 +7,2 @@ <i>\n a\n-b\n+c\n\\ No newline\n", "", &mut Painter::default());
        let expected = [
            ("aside", None, "@@ -1,2 +7,2 @@ &lt;i&gt;"),
            ("same", Some(7), "a"),
            ("removed", None, "b"),
            ("added", Some(8), "c"),
            ("aside", None, "\\ No newline"),
        ];
        assert_eq!(html, expected.map(|(kind, number, html)| line(kind, number, html)).concat());
    }
}
