//! Keeps text from users, models and files from acting on a terminal, and measures it.

use std::fmt::Write;

use unicode_width::UnicodeWidthChar;

/// A tab, where columns must be counted.
pub const TAB: &str = "    ";

/// Control characters, and those that reorder the text around them.
fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Shows each active character but tab and newline as a sign. It keeps no state, so text may be cut anywhere.
pub fn safe(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\t' | '\n' => shown.push(character),
            '\0'..'\x20' => shown.extend(char::from_u32(0x2400 + u32::from(character))),
            _ if is_active(character) => shown.extend(character.escape_unicode()),
            _ => shown.push(character),
        }
    }
    shown
}

/// The same JSON value, with the active characters that JSON allows in strings escaped too.
pub fn safe_json(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for character in json.chars() {
        if is_active(character) {
            let _ = write!(shown, "\\u{:04x}", u32::from(character));
        } else {
            shown.push(character);
        }
    }
    shown
}

/// For titles and previews.
pub fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A line of a program's output without its colours, and with only the last state of a progress bar.
pub fn settled(line: &str) -> String {
    let line = line.trim_end_matches('\r').rsplit('\r').next().unwrap_or_default();
    let mut pieces = line.split("\x1b[");
    let mut kept = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').strip_prefix(['m', 'K']) {
            Some(rest) => kept.push_str(rest),
            None => kept.extend(["\x1b[", piece]),
        }
    }
    kept
}

pub fn columns(character: char) -> usize {
    if character == '\t' { TAB.len() } else { character.width().unwrap_or(0) }
}

pub fn width(text: &str) -> usize {
    text.chars().map(columns).sum()
}

/// The longest start of `text` that fits.
pub fn fitting(text: &str, room: usize) -> &str {
    let mut used = 0;
    let over = text.char_indices().find(|&(_, character)| {
        used += columns(character);
        used > room
    });
    over.map_or(text, |(end, _)| &text[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_active_is_left() {
        assert_eq!(safe("a\x1b]0;x\x07\tb\r\n\u{9b}\u{202e}é"), "a␛]0;x␇\tb␍\n\\u{9b}\\u{202e}é");
        let all: String = ('\0'..'\u{3000}').collect();
        assert_eq!(safe(&all).chars().filter(|&c| is_active(c)).collect::<String>(), "\t\n");
    }

    #[test]
    fn json_keeps_its_value() {
        let text = "\x1b\x7f\u{9b}\u{2066}😀";
        let shown = safe_json(&serde_json::to_string(text).unwrap());
        assert!(!shown.contains(is_active));
        assert_eq!(serde_json::from_str::<String>(&shown).unwrap(), text);
    }

    #[test]
    fn colours_and_overwritten_progress_are_dropped() {
        assert_eq!(settled("10%\r\x1b[K\x1b[1;32mdone\x1b[0m\x1b[2J\r"), "done\x1b[2J");
    }

    #[test]
    fn a_wide_character_is_never_halved() {
        assert_eq!(fitting("a日本", 4), "a日");
        assert_eq!(fitting("e\u{301}x", 1), "e\u{301}");
    }
}
