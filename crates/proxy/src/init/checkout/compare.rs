//! Finds what differs from the starting state, by going through the workspace and the index in step.

use std::io::{self, Write};
use std::path::Path;

use rustix::fs::FileType;
use towline_wire::Failure;

use super::patch::{self, Content, Mode, Version};
use super::start::{self, Entry, Stamp, Start};
use crate::init::WORKSPACE;
use crate::init::files::{Ignored, Status, Step, Walk, cannot, is_git, is_staged_name, open_regular_in};

pub fn diff(out: &mut impl Write, is_wanted: impl Fn() -> bool) -> Result<(), Failure> {
    let workspace = Path::new(WORKSPACE);
    let start = Start::load().map_err(cannot("read", Path::new(start::PATH)))?;
    let mut entries = start.iter().flat_map(|start| start.entries().map(move |entry| (start, entry))).peekable();
    let mut walk = match Walk::open(workspace) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        opened => Some(opened.map_err(cannot("list", workspace))?),
    };
    let mut ignored = Ignored::starting_at(workspace);
    // The depth of the ignored folder that the walk is in, for the sake of files that were there at the start.
    let mut ignored_depth = None;

    while let Some(walk) = &mut walk
        && let Some(step) = walk.step().filter(|_| is_wanted())
    {
        ignored_depth = ignored_depth.filter(|&depth| depth < walk.depth());
        let Step::Entry(status) = step else { continue };
        if status.is_mount || is_git(walk.name()) || is_staged_name(walk.name()) {
            continue;
        }
        while let Some(gone) = entries.next_if(|(_, entry)| entry.path() < walk.path()) {
            write_deletion(out, gone)?;
        }
        let old = entries.next_if(|(_, entry)| entry.path() == walk.path());
        let is_folder = status.kind == FileType::Directory;
        let mut is_ignored = || ignored_depth.is_some() || ignored.matches(walk.path(), is_folder);
        if !is_folder {
            if old.is_some() || !is_ignored() {
                write_change(out, walk, &status, old).map_err(cannot("compare", walk.path()))?;
            }
            continue;
        }
        old.map_or(Ok(()), |gone| write_deletion(out, gone))?;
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
    entries.take_while(|_| is_wanted()).try_for_each(|gone| write_deletion(out, gone))?;
    out.flush().map_err(cannot("compare", workspace))
}

fn write_deletion(out: &mut impl Write, (start, entry): (&Start, Entry)) -> Result<(), Failure> {
    let written = recorded(start, &entry).and_then(|old| patch::write(out, entry.path(), Some(&old), None));
    written.map_err(cannot("compare", entry.path()))
}

fn write_change(out: &mut impl Write, walk: &Walk, status: &Status, old: Option<(&Start, Entry)>) -> io::Result<()> {
    if old.as_ref().is_some_and(|(_, entry)| entry.stamp == Some(Stamp::of(status))) {
        return Ok(());
    }
    let old = old.map(|(start, entry)| recorded(start, &entry)).transpose()?;
    let new = match current(walk, status) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        new => new?,
    };
    patch::write(out, walk.path(), old.as_ref(), new.as_ref())
}

fn recorded(start: &Start, entry: &Entry) -> io::Result<Version> {
    Ok(Version { mode: entry.mode, content: Content::load(&start.contents, entry.offset, entry.size)? })
}

/// `None` for what a patch cannot hold, such as a socket.
fn current(walk: &Walk, status: &Status) -> io::Result<Option<Version>> {
    let Some(mode) = Mode::of(status) else { return Ok(None) };
    let content = if mode == Mode::Symlink {
        Content::Held(rustix::fs::readlinkat(walk.folder()?, walk.name(), Vec::new())?.into_bytes())
    } else {
        let (file, opened) = open_regular_in(walk.folder()?, walk.name())?;
        Content::load(&file, 0, opened.size)?
    };
    Ok(Some(Version { mode, content }))
}
