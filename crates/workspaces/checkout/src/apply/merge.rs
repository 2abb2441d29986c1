//! The three-way merge of one file. `git merge-file` merges the lines.

use std::fs;
use std::io;

use super::blobs::{Blobs, Mode, Version};
use super::tree::Tree;
use crate::git::Config;

/// Git's status for an unknown option.
const USAGE_STATUS: i32 = 129;

pub enum Merged {
    Clean(Option<Version>),
    /// With what `git merge` would leave in the working tree.
    Conflict(&'static str, Version),
    /// Both sides changed a binary file or a symlink.
    Unmergeable,
}

/// `sides` is base, ours, theirs, with `None` for no file. `blobs` must hold those that are text.
pub fn merge(tree: &Tree, blobs: &Blobs, sides: [Option<&Version>; 3]) -> io::Result<Merged> {
    if let Some(side) = only_change(sides) {
        return Ok(Merged::Clean(side.cloned()));
    }
    let [base, ours, theirs] = sides;
    let [base, theirs] = with_our_line_ends(blobs, ours, [base, theirs])?;
    let base = base.as_ref();
    let theirs = theirs.as_ref();
    if let Some(side) = only_change([base, ours, theirs]) {
        return Ok(Merged::Clean(side.cloned()));
    }
    let (ours, theirs) = match (ours, theirs) {
        (Some(ours), Some(theirs)) => (ours, theirs),
        (Some(ours), None) => return Ok(Merged::Conflict("changed here, deleted by the agent", ours.clone())),
        (None, Some(theirs)) => return Ok(Merged::Conflict("deleted here, changed by the agent", theirs.clone())),
        (None, None) => return Ok(Merged::Clean(None)),
    };
    if (ours.mode == Mode::Symlink) != (theirs.mode == Mode::Symlink) {
        return Ok(Merged::Unmergeable);
    }
    let sides = [base, Some(ours), Some(theirs)];
    let mode = only_change(sides.map(|side| side.map(|side| side.mode))).flatten();
    let (content, is_clean) = match only_change(sides.map(|side| side.map(|side| &side.hash))) {
        Some(hash) => (if hash == Some(&ours.hash) { ours.clone() } else { theirs.clone() }, true),
        None if sides.iter().flatten().all(|side| side.is_text) => merge_lines(tree, blobs, base, ours, theirs)?,
        None => return Ok(Merged::Unmergeable),
    };
    let merged = Version { mode: mode.unwrap_or(ours.mode), ..content };
    Ok(match base {
        _ if is_clean && mode.is_some() => Merged::Clean(Some(merged)),
        Some(_) => Merged::Conflict("changed here and by the agent", merged),
        None => Merged::Conflict("added here and by the agent", merged),
    })
}

/// The result, unless both sides differ from the base and from each other.
fn only_change<T: PartialEq>([base, ours, theirs]: [T; 3]) -> Option<T> {
    if ours == theirs || base == theirs { Some(ours) } else { (base == ours).then_some(theirs) }
}

/// A clone on the server has LF where a working tree may have CRLF, and then every line would conflict.
fn with_our_line_ends(
    blobs: &Blobs,
    ours: Option<&Version>,
    sides: [Option<&Version>; 2],
) -> io::Result<[Option<Version>; 2]> {
    let unchanged = Ok(sides.map(Option::<&Version>::cloned));
    let (Some(ours), Some(base)) = (ours, sides[0]) else { return unchanged };
    if !ours.is_text || !sides.iter().flatten().all(|side| side.is_text) {
        return unchanged;
    }
    let read = |version| fs::read(blobs.path(version));
    let wanted = match (line_end(&read(ours)?), line_end(&read(base)?)) {
        (Some(wanted), Some(other)) if wanted != other => wanted,
        _ => return unchanged,
    };
    let [base, theirs] = sides.map(|side| {
        let convert = |version| {
            let text = read(version)?;
            let lines = text.split_inclusive(|&byte| byte == b'\n').flat_map(|line| {
                let bare = line.strip_suffix(b"\r\n").or_else(|| line.strip_suffix(b"\n"));
                bare.map_or([line, b""], |bare| [bare, wanted])
            });
            blobs.add(version.mode, &lines.collect::<Vec<_>>().concat()[..])
        };
        side.map(convert).transpose()
    });
    Ok([base?, theirs?])
}

/// The one line end that `text` has, unless it has both or none.
fn line_end(text: &[u8]) -> Option<&'static [u8]> {
    let lines = text.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"));
    let mut ends = lines.map(|line| if line.ends_with(b"\r\n") { &b"\r\n"[..] } else { b"\n" });
    ends.next().filter(|&first| ends.all(|end| end == first))
}

/// The flag is set if the merge is clean.
fn merge_lines(
    tree: &Tree,
    blobs: &Blobs,
    base: Option<&Version>,
    ours: &Version,
    theirs: &Version,
) -> io::Result<(Version, bool)> {
    let base = base.cloned().map_or_else(|| blobs.add(Mode::Plain, io::empty()), Ok)?;
    let run = |options: &[&str]| {
        let mut git = Config::Users.git(tree.root(), "merge-file");
        git.args(options).args(["--stdout", "-L", tree.label, "-L", "base", "-L", "agent"]);
        git.args([ours, &base, theirs].map(|side| blobs.path(side))).output()
    };
    // This is the algorithm of `git merge`. Before 2.44, `merge-file` has no choice.
    let mut output = run(&["--diff-algorithm=histogram"])?;
    if output.status.code() == Some(USAGE_STATUS) {
        output = run(&[])?;
    }
    match output.status.code() {
        Some(conflicts @ 0..=127) => Ok((blobs.add(ours.mode, &output.stdout[..])?, conflicts == 0)),
        _ => {
            let complaint = String::from_utf8_lossy(&output.stderr);
            Err(io::Error::other(format!("`git merge-file` failed ({}) {}", output.status, complaint.trim())))
        }
    }
}
