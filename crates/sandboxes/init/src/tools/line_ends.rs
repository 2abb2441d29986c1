//! Gives a file's new content the line ends of the old, which the model was not shown.

use std::time::{Duration, Instant};

use similar::Algorithm;

/// After this long on a file with both kinds, the lines that are not yet matched count as changed.
const COMPARE_TIME_MAX: Duration = Duration::from_secs(1);

/// Only this many lines of such a file are compared, which bounds the memory.
const COMPARED_LINES_MAX: usize = 200_000;

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|byte| *byte == b'\n')
}

fn without_end(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line)
}

/// A line that stays keeps its end, and any other ends as the line in whose place it stands. `None` if `old` has no CRLF.
pub fn restore(old: &[u8], new: &[u8]) -> Option<Vec<u8>> {
    memchr::memmem::find(old, b"\r\n")?;
    let ended = || lines(old).filter(|line| line.ends_with(b"\n"));
    let crlfs: Vec<bool> = ended().map(|line| line.ends_with(b"\r\n")).collect();
    // For each new line, the old one that it is or replaces.
    let mut origins = Vec::new();
    if crlfs.contains(&false) {
        let [old, new] =
            [old, new].map(|text| lines(text).take(COMPARED_LINES_MAX).map(without_end).collect::<Vec<_>>());
        let deadline = Some(Instant::now() + COMPARE_TIME_MAX);
        let mut first = 0;
        for change in similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline) {
            let replaced = change.old_range().len();
            origins.extend((0..change.new_range().len()).map(|line| first + line.min(replaced.saturating_sub(1))));
            first += replaced;
        }
    }
    let mut restored = Vec::with_capacity(new.len());
    for (number, line) in lines(new).enumerate() {
        let origin = origins.get(number).unwrap_or(&number);
        match line.strip_suffix(b"\n") {
            Some(text) if !text.ends_with(b"\r") && crlfs[*origin.min(&(crlfs.len() - 1))] => {
                restored.extend_from_slice(text);
                restored.extend_from_slice(b"\r\n");
            }
            _ => restored.extend_from_slice(line),
        }
    }
    Some(restored)
}
