//! A line of styled text. All text is made safe on its way in, so a line can be printed as it is.

use super::text;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Strong,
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
