//! Replacing text in a file. The model sees neither its encoding, its line ends nor a byte order mark, so they play no
//! part in a match, and they stay as they are.

use memchr::memmem;
use towline_wire::Failure;

use super::encoding::{Charset, JUDGED_BYTES_MAX, read_start};
use super::seen::{Fingerprint, Seen};
use super::{refusal, resolve, shown, write};
use crate::files::{cannot, open_regular};
use crate::limits::Disk;

/// The file is held in memory, before and after the edit.
const FILE_BYTES_MAX: usize = JUDGED_BYTES_MAX;
/// Matches whose lines an answer names.
const LINES_NAMED_MAX: usize = 10;

pub fn edit_file(disk: &Disk, seen: &Seen, path: &str, old: &str, new: &str, all: bool) -> Result<String, Failure> {
    let path = resolve(path);
    let name = shown(&path);
    let plain = |text: &str| text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let old = plain(old);
    let new = plain(new);
    if old.is_empty() {
        return Err(refusal("`old` is empty: give the text to replace, or use write_file for a whole file"));
    }
    if old == new {
        return Err(refusal("`old` and `new` are the same apart from line ends, which this tool keeps"));
    }
    let too_large = || refusal(format!("{name} is or would be over {} MiB: edit it in bash", FILE_BYTES_MAX >> 20));
    let read = open_regular(&path).and_then(|(mut file, _)| read_start(&mut file));
    let (encoding, stored) = read.map_err(cannot("read", &path))?;
    if stored.len() > FILE_BYTES_MAX {
        return Err(too_large());
    }
    let before = Fingerprint::of(&stored);
    let damaging = |why| refusal(format!("{name} {why}, so nothing was changed: edit or convert it in bash"));
    let raw = encoding.decode(stored).map_err(damaging)?;

    let text = Text::new(&raw);
    let matches = || memmem::find_iter(&text.plain, &old);
    let Some(first) = matches().next() else { return Err(text.no_match(&name, &old)) };
    let count = matches().count();
    let lines = text.lines_of(matches());
    // This also finds a match that overlaps the first.
    if !all && memmem::find(&text.plain[first + 1..], old.as_bytes()).is_some() {
        return Err(refusal(format!(
            "`old` matches {} times in {name}, at {lines}: add nearby text to pick one, or set `all`",
            count.max(2)
        )));
    }
    if raw.len().saturating_add(count.saturating_mul(new.len().saturating_sub(old.len()))) > FILE_BYTES_MAX {
        return Err(too_large());
    }
    // In Shift JIS and its like, a character's second byte may be that of an ASCII one.
    let splits_character = || matches().any(|start| start > 0 && !text.plain[start - 1].is_ascii());
    if encoding.charset == Charset::Unknown && (!old.is_ascii() || !new.is_ascii() || splits_character()) {
        return Err(damaging("is in an unknown encoding, of which only plain ASCII stretches can be edited".into()));
    }
    let edited = text.replace(matches(), old.as_bytes(), new.as_bytes());
    let edited = encoding.encode(edited).map_err(damaging)?;
    write::replace(disk, &path, &edited)?;
    seen.note_edited(&path, before, Fingerprint::of(&edited));
    Ok(format!("Replaced {count} {} in {name}, at {lines}.", if count == 1 { "match" } else { "matches" }))
}

struct Text<'a> {
    raw: &'a [u8],
    /// With LF for CRLF.
    plain: Vec<u8>,
    /// The offsets in `plain` of the line ends that were CRLF.
    crlfs: Vec<usize>,
}

impl<'a> Text<'a> {
    fn new(raw: &'a [u8]) -> Self {
        let mut plain = Vec::with_capacity(raw.len());
        let mut crlfs = Vec::new();
        let mut copied = 0;
        for carriage_return in memmem::find_iter(raw, b"\r\n") {
            plain.extend_from_slice(&raw[copied..carriage_return]);
            crlfs.push(plain.len());
            copied = carriage_return + 1;
        }
        plain.extend_from_slice(&raw[copied..]);
        Self { raw, plain, crlfs }
    }

    fn replace(&self, matches: impl Iterator<Item = usize>, old: &[u8], new: &[u8]) -> Vec<u8> {
        // What `old` and `new` share at their ends is left alone, so context lines keep their own line ends.
        let before = old.iter().zip(new).take_while(|(a, b)| a == b).count();
        let after = old[before..].iter().rev().zip(new[before..].iter().rev()).take_while(|(a, b)| a == b).count();
        let inserted = &new[before..new.len() - after];
        let mut edited = Vec::new();
        let mut copied = 0;
        // New lines end as the line that they are put in does, or the last line that has an end.
        let mut line_ends = memchr::memchr_iter(b'\n', &self.plain);
        let mut line_end = None;
        for start in matches {
            while line_end < Some(start + before)
                && let Some(next) = line_ends.next()
            {
                line_end = Some(next);
            }
            let is_crlf = line_end.is_some_and(|at| self.crlfs.binary_search(&at).is_ok());
            edited.extend_from_slice(&self.raw[copied..self.raw_offset(start + before)]);
            for &byte in inserted {
                if byte == b'\n' && is_crlf {
                    edited.push(b'\r');
                }
                edited.push(byte);
            }
            copied = self.raw_offset(start + old.len() - after);
        }
        edited.extend_from_slice(&self.raw[copied..]);
        edited
    }

    fn raw_offset(&self, plain_offset: usize) -> usize {
        plain_offset + self.crlfs.partition_point(|&at| at < plain_offset)
    }

    fn lines_of(&self, mut offsets: impl Iterator<Item = usize>) -> String {
        let line = |offset| (memchr::memchr_iter(b'\n', &self.plain[..offset]).count() + 1).to_string();
        let mut lines: Vec<String> = offsets.by_ref().take(LINES_NAMED_MAX).map(line).collect();
        lines.dedup();
        lines.extend(offsets.next().map(|_| "…".into()));
        format!("{} {}", if lines.len() == 1 { "line" } else { "lines" }, lines.join(", "))
    }

    fn no_match(&self, name: &str, old: &str) -> Failure {
        let first_line = old.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or(old);
        let mut near = memmem::find_iter(&self.plain, first_line).peekable();
        let hint = match near.peek() {
            Some(_) => format!(", though its first line is at {}", self.lines_of(near)),
            None => String::new(),
        };
        refusal(format!("`old` is not in {name}{hint}: read the file, and copy the text with its exact white space"))
    }
}
