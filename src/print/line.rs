//! A line of styled text. All text is made safe on its way in, so a line can be printed as it is.

use super::text;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Strong,
    Italic,
    StrongItalic,
    Heading,
    Link,
    Dim,
    Reasoning,
    Accent,
    Good,
    Warning,
    Bad,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Palette {
    None,
    Colour,
}

impl Palette {
    /// `text` must be safe already.
    pub fn paint(self, tone: Tone, text: &str) -> String {
        let code = match tone {
            _ if self == Self::None || text.is_empty() => return text.into(),
            Tone::Plain => return text.into(),
            Tone::Strong => "1",
            Tone::Italic => "3",
            Tone::StrongItalic => "1;3",
            Tone::Heading => "1;35",
            Tone::Link => "4",
            Tone::Dim => "2",
            Tone::Reasoning => "2;3",
            Tone::Accent => "36",
            Tone::Good => "32",
            Tone::Warning => "33",
            Tone::Bad => "31",
        };
        format!("\x1b[{code}m{text}\x1b[0m")
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Line(Vec<(Tone, String)>);

impl Line {
    pub fn of(tone: Tone, text: impl AsRef<str>) -> Self {
        Self::default().and(tone, text)
    }

    pub fn plain(text: impl AsRef<str>) -> Self {
        Self::of(Tone::Plain, text)
    }

    pub fn and(mut self, tone: Tone, text: impl AsRef<str>) -> Self {
        self.0.push((tone, text::safe(text.as_ref()).replace('\n', "␊")));
        self
    }

    pub fn then(mut self, rest: Self) -> Self {
        self.0.extend(rest.0);
        self
    }

    /// Rows of at most `room` columns, broken at spaces where that can be done. There is always one.
    pub fn wrapped(&self, room: usize) -> Vec<Self> {
        let mut characters = Vec::new();
        for (tone, span) in &self.0 {
            characters.extend(span.replace('\t', text::TAB).chars().map(|character| (*tone, character)));
        }
        let row = |characters: &[(Tone, char)]| {
            let spans = characters.chunk_by(|left, right| left.0 == right.0);
            Self(spans.map(|span| (span[0].0, span.iter().map(|(_, character)| character).collect())).collect())
        };
        let mut rows = Vec::new();
        let mut rest = &characters[..];
        loop {
            let mut used = 0;
            let over = rest.iter().position(|&(_, character)| {
                used += text::columns(character);
                used > room
            });
            let Some(over) = over else { break };
            let space = rest[..=over].iter().rposition(|&(_, character)| character == ' ').filter(|&space| space > 0);
            let end = space.unwrap_or(over.max(1));
            rows.push(row(&rest[..end]));
            rest = &rest[end + usize::from(space.is_some())..];
        }
        rows.extend((rows.is_empty() || !rest.is_empty()).then(|| row(rest)));
        rows
    }

    pub fn width(&self) -> usize {
        self.0.iter().map(|(_, text)| text::width(text)).sum()
    }

    /// At most `room` columns wide, with an ellipsis where it was cut and spaces for its tabs.
    pub fn clipped(&self, room: usize) -> Self {
        let mut left = if self.width() > room { room.saturating_sub(1) } else { room };
        let mut spans = Vec::new();
        for (tone, whole) in &self.0 {
            let kept = text::fitting(whole, left);
            left -= text::width(kept);
            spans.push((*tone, kept.replace('\t', text::TAB)));
            if kept.len() < whole.len() {
                spans.push((Tone::Dim, "…".into()));
                break;
            }
        }
        Self(spans)
    }

    pub fn painted(&self, palette: Palette) -> String {
        self.0.iter().map(|(tone, text)| palette.paint(*tone, text)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clipped_line_fits() {
        let line = Line::of(Tone::Good, "ab").and(Tone::Plain, "日本\tx");
        let clipped = |room| line.clipped(room).painted(Palette::None);
        assert_eq!([clipped(2), clipped(6), clipped(11)], ["a…", "ab日…", "ab日本    x"]);
    }

    #[test]
    fn a_line_stays_one_line_and_brings_no_colour_of_its_own() {
        assert_eq!(Line::of(Tone::Bad, "a\n\x1b[0m").painted(Palette::Colour), "\x1b[31ma␊␛[0m\x1b[0m");
    }
}
