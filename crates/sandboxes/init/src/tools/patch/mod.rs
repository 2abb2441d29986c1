//! `apply_patch`: changes to several files in OpenAI's patch format, which apply whole or not at all. As with an edit,
//! each file keeps its encoding, its byte order mark, its line ends and its mode.

mod changes;
mod hunks;
mod parse;

use std::path::{Path, PathBuf};

use towline_wire::Failure;

use self::changes::{Changes, Content};
use self::parse::{Hunk, Line, Operation};
use super::encoding::{Charset, Encoding, read_start};
use super::seen::{Fingerprint, Seen};
use super::{line_text, refusal, resolve, shown, write};
use crate::files::cannot;
use crate::limits::Disk;

/// What an error quotes of a line.
const QUOTE_BYTES_MAX: usize = 200;
/// Places in one file that an answer names.
const PLACES_NAMED_MAX: usize = 10;
/// The sections of one patch.
const OPERATIONS_MAX: usize = 400;

pub fn apply_patch(disk: &Disk, seen: &Seen, patch: &str) -> Result<String, Failure> {
    let unchanged = |why: Failure| refusal(format!("No file was changed: {why}"));
    let operations = parse::parse(patch).map_err(refusal).map_err(unchanged)?;
    if operations.len() > OPERATIONS_MAX {
        return Err(unchanged(refusal(format!("a patch can have {OPERATIONS_MAX} sections: split it"))));
    }
    let mut patcher = Patcher { disk, seen, changes: Changes::default(), written: Vec::new() };
    let mut answer = String::new();
    for operation in operations {
        answer += &match operation {
            Operation::Add { path, content } => patcher.add(path, &content),
            Operation::Delete { path } => patcher.delete(&resolve(path)),
            Operation::Update { path, move_to, hunks } => patcher.update(&resolve(path), move_to, &hunks),
        }
        .map_err(unchanged)?;
        answer.push('\n');
    }
    patcher.changes.prepare(disk).map_err(unchanged)?.commit()?;
    for (path, before, after) in patcher.written {
        match before {
            Some(before) => seen.note_edited(&path, before, after),
            None => seen.note_written(&path, after),
        }
    }
    Ok(answer)
}

/// Each operation gives a line for the answer.
struct Patcher<'a> {
    disk: &'a Disk,
    seen: &'a Seen,
    changes: Changes,
    /// Each file with its content before, unless it is written whole, and after.
    written: Vec<(PathBuf, Option<Fingerprint>, Fingerprint)>,
}

impl Patcher<'_> {
    fn add(&mut self, path: &str, text: &str) -> Result<String, Failure> {
        let path = file_path(path)?;
        let name = shown(&path);
        let like = |old: &Content| {
            write::encode_like(encoding_of(&path, old)?, old.bytes.clone(), text).map_err(damaging(&name))
        };
        let (content, answer) = match self.changes.read(&path)? {
            Some(old) => {
                let bytes = like(&old)?;
                let unseen = write::unseen_remark(self.disk, self.seen, &path, &old.bytes, &bytes).unwrap_or_default();
                (Content { bytes, ..old }, format!("Replaced {name}.{unseen}"))
            }
            None => {
                // To delete a file and add it again is to rewrite it.
                let deleted = changes::stored(&path).ok().flatten();
                let bytes = deleted.and_then(|old| like(&old).ok()).unwrap_or_else(|| text.into());
                (Content { bytes, permissions: None }, format!("Added {name}."))
            }
        };
        self.written.push((path.clone(), None, Fingerprint::of(&content.bytes)));
        self.changes.write(&path, content)?;
        Ok(answer)
    }

    fn delete(&mut self, path: &Path) -> Result<String, Failure> {
        if !self.changes.has(path) {
            return Err(refusal(format!("there is no file {} to delete", shown(path))));
        }
        self.changes.remove(path)?;
        Ok(format!("Deleted {}.", shown(path)))
    }

    fn update(&mut self, path: &Path, move_to: Option<&str>, hunks: &[Hunk]) -> Result<String, Failure> {
        let name = shown(path);
        let absent = || refusal(format!("there is no file {name} to update: check the path, or use `*** Add File:`"));
        let mut content = self.changes.read(path)?.ok_or_else(absent)?;
        let before = Fingerprint::of(&content.bytes);
        let mut sentences = Vec::new();
        if !hunks.is_empty() {
            sentences.push(edit(path, &mut content, hunks)?);
        }
        let destination = move_to.map(file_path).transpose()?.unwrap_or_else(|| path.into());
        if destination != path {
            self.changes.remove(path)?;
            if self.changes.has(&destination) {
                let destination = shown(&destination);
                return Err(refusal(format!("{name} cannot move to {destination}, which exists: delete that first")));
            }
            sentences.push(format!("Moved {name} to {}.", shown(&destination)));
        }
        self.written.push((destination.clone(), Some(before), Fingerprint::of(&content.bytes)));
        self.changes.write(&destination, content)?;
        Ok(sentences.join(" "))
    }
}

fn edit(path: &Path, content: &mut Content, hunks: &[Hunk]) -> Result<String, Failure> {
    let name = shown(path);
    let encoding = encoding_of(path, content)?;
    let is_beyond_ascii = |line: &Line| matches!(line, Line::Added(text) if !text.is_ascii());
    if encoding.charset == Charset::Unknown && hunks.iter().flat_map(|hunk| &hunk.lines).any(is_beyond_ascii) {
        return Err(damaging(&name)("is in an unknown encoding, to which only ASCII can be added".into()));
    }
    let text = encoding.decode(std::mem::take(&mut content.bytes)).map_err(damaging(&name))?;
    let patched = hunks::apply(&text, hunks).map_err(|why| refusal(format!("in {name}, {why}")))?;
    content.bytes = encoding.encode(patched.text).map_err(damaging(&name))?;
    let mut answer = match &patched.lines[..] {
        [] => format!("No line of {name} was changed."),
        lines => format!("Updated {name} at {}.", listed("line", lines)),
    };
    if !patched.doubtful.is_empty() {
        answer += &format!(" Check {}: the same lines occur again further on.", listed("hunk", &patched.doubtful));
    }
    Ok(answer)
}

fn file_path(path: &str) -> Result<PathBuf, Failure> {
    if path.ends_with('/') {
        return Err(refusal(format!("{path} names a directory: give the path of a file")));
    }
    Ok(resolve(path))
}

fn encoding_of(path: &Path, content: &Content) -> Result<Encoding, Failure> {
    Ok(read_start(&mut &content.bytes[..]).map_err(cannot("read", path))?.0)
}

/// Words an error of the encoding.
fn damaging(name: &str) -> impl Fn(String) -> Failure {
    move |why| refusal(format!("{name} {why}: edit or convert it in bash"))
}

fn listed(noun: &str, numbers: &[usize]) -> String {
    let mut named: Vec<_> = numbers.iter().take(PLACES_NAMED_MAX).map(usize::to_string).collect();
    named.extend(numbers.get(PLACES_NAMED_MAX).map(|_| "…".into()));
    format!("{noun}{} {}", if numbers.len() == 1 { "" } else { "s" }, named.join(", "))
}

fn quoted(line: &[u8]) -> String {
    format!("`{}`", line_text(line, QUOTE_BYTES_MAX))
}
