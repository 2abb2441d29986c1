//! Finds what differs from the starting state, by going through the workspace and the index in step.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use tokio_util::sync::CancellationToken;
use towline_wire::Failure;

use super::content::{Content, Mode, Version, check};
use super::start::{Entry, Stamp, Start};
use crate::WORKSPACE;
use crate::files::{
    Ignored, Status, Step, Walk, cannot, is_git, is_staged_name, open_folder, open_regular_in, open_unfollowed,
};

/// Both versions of all the changed files together. `git apply` takes no patch of 1023 MiB.
pub const CHANGED_BYTES_MAX: u64 = 1000 << 20;
/// How many files a refusal names.
const NAMED_MAX: usize = 5;

pub struct Change<'a> {
    pub path: PathBuf,
    old: Option<(&'a Start, Entry<'a>)>,
    /// `None` if the file is gone.
    new_size: Option<u64>,
}

impl Change<'_> {
    pub fn new_bytes(&self) -> u64 {
        self.new_size.unwrap_or(0)
    }

    pub fn bytes(&self) -> u64 {
        self.new_bytes().saturating_add(self.old.as_ref().map_or(0, |(_, entry)| entry.size))
    }

    /// The starting version and the present one.
    pub fn versions(&self, cancel: &CancellationToken) -> io::Result<[Option<Version>; 2]> {
        check(cancel)?;
        let old = self.old.as_ref().map(|(start, entry)| recorded(start, entry, cancel)).transpose()?;
        if self.new_size.is_none() {
            return Ok([old, None]);
        }
        let new = parent(&self.path).and_then(|folder| current(folder.as_fd(), &self.path, cancel));
        match new {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                Ok([old, None])
            }
            Ok(Some(new)) if new.content.size() > CHANGED_BYTES_MAX => Err(io::Error::other("it has grown too large")),
            new => Ok([old, new?]),
        }
    }
}

/// In the order of a walk. Only a file that has kept its size and mode is read, so a huge new one costs nothing.
pub fn changes<'a>(start: Option<&'a Start>, cancel: &CancellationToken) -> Result<Vec<Change<'a>>, Failure> {
    let workspace = Path::new(WORKSPACE);
    let mut entries = start.into_iter().flat_map(|start| start.entries().map(move |entry| (start, entry))).peekable();
    let mut walk = match Walk::open(workspace) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        opened => Some(opened.map_err(cannot("list", workspace))?),
    };
    let mut ignored = Ignored::starting_at(workspace);
    // The depth of the ignored folder that the walk is in, for the sake of files that were there at the start.
    let mut ignored_depth = None;
    let mut changes = Vec::new();
    let deletion = |old: (&'a Start, Entry<'a>)| Change { path: old.1.path().into(), old: Some(old), new_size: None };

    while let Some(walk) = &mut walk
        && let Some(step) = walk.step()
    {
        check(cancel).map_err(cannot("compare", workspace))?;
        ignored_depth = ignored_depth.filter(|&depth| depth < walk.depth());
        let Step::Entry(status) = step else { continue };
        if status.is_mount || is_git(walk.name()) || is_staged_name(walk.name()) {
            continue;
        }
        while let Some(gone) = entries.next_if(|(_, entry)| entry.path() < walk.path()) {
            changes.push(deletion(gone));
        }
        let old = entries.next_if(|(_, entry)| entry.path() == walk.path());
        let is_folder = status.kind == FileType::Directory;
        let mut is_ignored = || ignored_depth.is_some() || ignored.matches(walk.path(), is_folder);
        if Mode::of(&status).is_some() {
            let is_changed = match &old {
                Some((start, entry)) => {
                    !is_same(walk, &status, start, entry, cancel).map_err(cannot("compare", walk.path()))?
                }
                None => !is_ignored(),
            };
            if is_changed {
                changes.push(Change { path: walk.path().into(), old, new_size: Some(status.size) });
            }
            continue;
        }
        changes.extend(old.map(deletion));
        if !is_folder {
            continue;
        }
        if is_ignored() {
            if !entries.peek().is_some_and(|(_, entry)| entry.path().starts_with(walk.path())) {
                continue;
            }
            ignored_depth.get_or_insert(walk.depth());
        }
        match walk.descend().and_then(|()| walk.folder()) {
            Ok(folder) => ignored.enter(folder, walk.path()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(cannot("list", walk.path())(error)),
        }
    }
    changes.extend(entries.map(deletion));
    Ok(changes)
}

/// The changes that must be left out for the rest to fit, largest first.
pub fn too_large<'a, 'b>(changes: &'a [Change<'b>], bytes: fn(&Change<'b>) -> u64) -> Vec<&'a Change<'b>> {
    let mut by_size: Vec<_> = changes.iter().collect();
    by_size.sort_by_key(|change| bytes(change));
    let mut total = 0u64;
    by_size.retain(|change| {
        total = total.saturating_add(bytes(change));
        total > CHANGED_BYTES_MAX
    });
    by_size.reverse();
    by_size
}

/// Names them, and says what to do.
pub fn complaint(too_large: &[&Change]) -> Option<String> {
    let name = |change: &&Change| format!("{} ({} MiB)", change.path.display(), change.bytes() >> 20);
    let names = too_large.iter().take(NAMED_MAX).map(name).reduce(|names, name| format!("{names}, {name}"))?;
    let more = too_large.len().saturating_sub(NAMED_MAX);
    let more = if more > 0 { format!(" and {more} more") } else { String::new() };
    Some(format!(
        "the changed files pass {} MiB, because of {names}{more}: in the sandbox, remove a new file or list it in \
         .gitignore, and restore an old one",
        CHANGED_BYTES_MAX >> 20
    ))
}

fn is_same(walk: &Walk, status: &Status, start: &Start, entry: &Entry, cancel: &CancellationToken) -> io::Result<bool> {
    if entry.stamp == Some(Stamp::of(status)) {
        return Ok(true);
    }
    if Mode::of(status) != Some(entry.mode) || (status.size != entry.size && entry.mode != Mode::Symlink) {
        return Ok(false);
    }
    match current(walk.folder()?, walk.path(), cancel) {
        Ok(Some(new)) => new.content.equals(&recorded(start, entry, cancel)?.content),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(false),
    }
}

fn recorded(start: &Start, entry: &Entry, cancel: &CancellationToken) -> io::Result<Version> {
    Ok(Version { mode: entry.mode, content: Content::load(&start.contents, entry.offset, entry.size, cancel)? })
}

fn parent(path: &Path) -> io::Result<OwnedFd> {
    open_unfollowed(open_folder(Path::new(WORKSPACE))?, path.parent().unwrap_or(path))
}

/// `folder` holds `path`. `None` for what a patch cannot hold, such as a socket.
fn current(folder: BorrowedFd, path: &Path, cancel: &CancellationToken) -> io::Result<Option<Version>> {
    let name = path.file_name().unwrap_or_default();
    let Some(mode) = Mode::of(&Status::at(folder, name)?) else { return Ok(None) };
    let content = if mode == Mode::Symlink {
        Content::Held(rustix::fs::readlinkat(folder, name, Vec::new())?.into_bytes())
    } else {
        let (file, opened) = open_regular_in(folder, name)?;
        Content::load(&file, 0, opened.size, cancel)?
    };
    Ok(Some(Version { mode, content }))
}
