//! Renders a hunk for review: each line highlighted as a part of its own side, with its changed words marked.

use std::ops::Range;
use std::time::Instant;

use crate::code::{Painter, Token, coloured};
use crate::words;

struct Line<'a> {
    sign: Sign,
    text: &'a str,
    tokens: Vec<Token>,
    /// Only a line that is one of a pair has them.
    marks: Option<Vec<Range<usize>>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Sign {
    Same,
    Removed,
    Added,
}

/// A `span` for each line. In a run of changes, the removed and added lines with `data-paired` pair up in order.
pub(crate) fn hunk(text: &str, language: &str, painter: &mut Painter, deadline: Instant) -> String {
    let mut lines: Vec<_> = text.split('\n').map(Line::parse).collect();
    // Apart, so that a comment or a string that opens on one side does not colour the other.
    if lines.iter().any(|line| line.sign == Sign::Removed) {
        highlight(&mut lines, Sign::Added, language, painter);
    }
    highlight(&mut lines, Sign::Removed, language, painter);
    for run in lines.split_mut(|line| line.sign == Sign::Same) {
        let first_added = run.iter().take_while(|line| line.sign == Sign::Removed).count();
        let texts: Vec<_> = run.iter().map(|line| line.text).collect();
        for [old, new] in words::pairs(&texts[..first_added], &texts[first_added..], deadline) {
            run[old.line].marks = Some(old.marks);
            run[first_added + new.line].marks = Some(new.marks);
        }
    }
    lines.iter().map(Line::html).collect()
}

fn highlight(lines: &mut [Line], left_out: Sign, language: &str, painter: &mut Painter) {
    let side: Vec<_> = lines.iter_mut().filter(|line| line.sign != left_out).collect();
    let tokens = painter.tokens(&side.iter().map(|line| line.text).collect::<Vec<_>>(), language);
    for (line, tokens) in side.into_iter().zip(tokens) {
        line.tokens = tokens;
    }
}

impl<'a> Line<'a> {
    fn parse(line: &'a str) -> Self {
        let sign = match line.bytes().next() {
            Some(b'-') => Sign::Removed,
            Some(b'+') => Sign::Added,
            _ => Sign::Same,
        };
        Self { sign, text: line.strip_prefix([' ', '-', '+']).unwrap_or(line), tokens: Vec::new(), marks: None }
    }

    fn html(&self) -> String {
        let part = |bytes| coloured(self.text, &self.tokens, bytes);
        let mut html = String::from(if self.marks.is_some() { "<span data-paired>" } else { "<span>" });
        let mut done = 0;
        for mark in self.marks.iter().flatten() {
            html += &format!("{}<mark>{}</mark>", part(done..mark.start), part(mark.clone()));
            done = mark.end;
        }
        html + &part(done..self.text.len()) + "</span>"
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn shown(text: &str, language: &str) -> String {
        hunk(text, language, &mut Painter::default(), Instant::now() + Duration::from_secs(600))
    }

    #[test]
    fn a_mark_may_lie_inside_a_token() {
        let html = shown("-\"one <b>\"\n+\"one <i>\"", "rs");
        let string = |text| format!(r#"<span class="string">{text}</span>"#);
        let line = |word| {
            format!(
                "<span data-paired>{}<mark>{}</mark>{}</span>",
                string("\"one &lt;"),
                string(word),
                string("&gt;\"")
            )
        };
        assert_eq!(html, line("b") + &line("i"));
    }

    #[test]
    fn a_removed_line_does_not_colour_the_new_side() {
        assert!(shown("-/* gone\n loop", "rs").ends_with(r#"<span><span class="keyword">loop</span></span>"#));
    }

    #[test]
    fn every_line_has_its_span() {
        assert_eq!(shown(" \n+é\n\né", ""), "<span></span><span>é</span><span></span><span>é</span>");
    }
}
