//! Emphasis, code and links within one line.

use pulldown_cmark::{Event, Parser, Tag, TagEnd};

use crate::print::{Line, Palette, Tone};

/// Goes before the text, so that the parser takes it for a paragraph whatever it starts with.
const LEAD: &str = "x ";
/// A backslash before one of these is an escape. Before any other, it is more likely part of a path or a pattern.
const MARKS: [char; 10] = ['*', '_', '`', '[', ']', '<', '>', '#', '|', '~'];

#[derive(Clone, Copy)]
pub struct Inline {
    pub palette: Palette,
    /// Of text with no emphasis.
    pub tone: Tone,
}

impl Inline {
    /// With no colours, only their marks tell code and headings from other text.
    pub fn keeps_marks(self) -> bool {
        self.palette == Palette::None
    }

    /// All of a model's reasoning is dim, so that none of it passes for the answer.
    pub fn or_dimmed(self, tone: Tone) -> Tone {
        if self.tone == Tone::Reasoning { self.tone } else { tone }
    }

    pub fn render(self, text: &str) -> Line {
        let source = format!("{LEAD}{}", text.trim());
        let mut line = Line::default();
        let mut strong = 0;
        let mut emphasis = 0;
        // Each open link's address, and where its text begins in `shown`.
        let mut links = Vec::new();
        let mut shown = String::new();
        // Where the last text ended in the source.
        let mut text_end = 0;
        for (event, span) in Parser::new(&source).into_offset_iter() {
            // It is part of what has been shown as it was written.
            if span.end <= text_end {
                continue;
            }
            let is_escaped = span.start > text_end && source[..span.start].ends_with('\\');
            let event = match event {
                Event::Start(tag) if is_accidental(&tag, &source[..span.start], &source[span.clone()]) => {
                    Event::Text(source[span.clone()].into())
                }
                Event::Text(text) if is_escaped && !text.starts_with(MARKS) => Event::Text(format!("\\{text}").into()),
                event => event,
            };
            if matches!(event, Event::Text(_)) {
                text_end = span.end;
            }
            let tone = match (strong > 0, emphasis > 0) {
                _ if self.tone != Tone::Plain => self.tone,
                (true, true) => Tone::StrongItalic,
                (true, false) => Tone::Strong,
                (false, true) => Tone::Italic,
                (false, false) => Tone::Plain,
            };
            match event {
                Event::Text(text) | Event::InlineHtml(text) => {
                    let lead = LEAD.len().saturating_sub(shown.len());
                    line = line.and(tone, text.get(lead..).unwrap_or_default());
                    shown += &text;
                }
                Event::Code(code) => {
                    let mark = if self.keeps_marks() { "`" } else { "" };
                    line = line.and(self.or_dimmed(Tone::Accent), format!("{mark}{code}{mark}"));
                    shown += &code;
                }
                Event::Start(Tag::Strong) => strong += 1,
                Event::End(TagEnd::Strong) => strong -= 1,
                Event::Start(Tag::Emphasis) => emphasis += 1,
                Event::End(TagEnd::Emphasis) => emphasis -= 1,
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    links.push((dest_url, shown.len()))
                }
                // The address is always shown, so that a link's text cannot misstate where it leads.
                Event::End(TagEnd::Link | TagEnd::Image) => {
                    if let Some((address, _)) = links.pop().filter(|(address, start)| shown[*start..] != **address) {
                        line = line.and(tone, " (").and(self.or_dimmed(Tone::Link), &*address).and(tone, ")");
                    }
                }
                _ => {}
            }
        }
        line
    }
}

/// Whether `span` is code that only happens to read as markup, and would change its meaning without its marks:
/// `__init__.py`, `2*3*4`, `calls[0](x)`, or the stars of two globs.
fn is_accidental(tag: &Tag, before: &str, span: &str) -> bool {
    let follows_operand = before.ends_with(|it: char| it.is_ascii_alphanumeric() || ")]".contains(it));
    let inner = span.trim_matches(['*', '_']);
    let goes_on_as_path = inner.starts_with(['/', '.']);
    match tag {
        Tag::Link { .. } => follows_operand && span.starts_with('['),
        Tag::Emphasis => follows_operand || goes_on_as_path || before.ends_with('/') || inner.ends_with('/'),
        Tag::Strong if span.starts_with('_') => !inner.contains(' '),
        Tag::Strong => follows_operand || (goes_on_as_path && before.ends_with('/')),
        _ => false,
    }
}
