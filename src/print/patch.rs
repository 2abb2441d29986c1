//! A patch's colours, as git has them.

use super::Tone;

/// The tone of each line of a patch, in turn.
pub fn patch_tones() -> impl FnMut(&str) -> Tone {
    let mut is_in_hunk = false;
    move |line| {
        is_in_hunk = (is_in_hunk || line.starts_with("@@")) && !line.starts_with("diff ");
        match line.as_bytes().first() {
            _ if !is_in_hunk => Tone::Strong,
            Some(b'@') => Tone::Accent,
            Some(b'+') => Tone::Good,
            Some(b'-') => Tone::Bad,
            _ => Tone::Plain,
        }
    }
}
