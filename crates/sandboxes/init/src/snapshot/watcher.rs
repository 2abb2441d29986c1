//! inotify as a list of the names that have changed. The kernel queues its events, and they are read only at a scan.
//!
//! A write through a hard link is reported under that one name. If the name is gone by the time of the scan, and the
//! index never had it, nothing tells which file it was, and only a walk is exact. The same goes for a new folder, in
//! which such a name may have come and gone unwatched.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::index::Index;
use super::root::name;
use crate::files::{descriptor_path, is_staged_name};

/// What one `read` of events may return.
const EVENTS_BYTES: usize = 16 << 10;
/// Past this many events a walk is as quick, and a busy writer could keep them coming for ever.
const EVENTS_MAX: usize = 64 << 10;

type Watch = i32;

pub struct Watcher {
    inotify: OwnedFd,
    /// Each with a final slash, but the root, which is empty.
    folders: HashMap<Watch, Box<[u8]>>,
    /// During a walk, the watches that it has not met yet.
    unvisited: HashMap<Watch, Box<[u8]>>,
    names: HashMap<Vec<u8>, History>,
    events: usize,
    pub needs_walk: bool,
}

/// What has happened to one name since the last scan.
#[derive(Default)]
struct History {
    /// Its file's content may have changed.
    is_written: bool,
    /// Its file's content or attributes may have changed.
    is_altered: bool,
    /// It has been given to a file.
    was_given: bool,
    /// It has been given to a file that the index may have under another name.
    is_new: bool,
    /// It has been taken from such a file again.
    is_lost: bool,
}

impl Watcher {
    /// `None` if the host has no instance left.
    pub fn new() -> Option<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        Some(Self {
            inotify,
            folders: HashMap::new(),
            unvisited: HashMap::new(),
            names: HashMap::new(),
            events: 0,
            needs_walk: false,
        })
    }

    pub fn watches(&self) -> u32 {
        self.folders.len() as u32
    }

    pub fn start_walk(&mut self) {
        self.unvisited = std::mem::take(&mut self.folders);
    }

    /// False if the host has no watch left.
    pub fn watch(&mut self, folder: BorrowedFd, path: &[u8]) -> bool {
        // Writes through a mapping cause no event but the close. Without EXCL_UNLINK, unlinked names still report.
        let contents = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let Ok(watch) = inotify::add_watch(&self.inotify, descriptor_path(folder), contents | names) else {
            return false;
        };
        self.unvisited.remove(&watch);
        self.folders.insert(watch, if path.is_empty() { Box::default() } else { [path, b"/"].concat().into() });
        true
    }

    pub fn end_walk(&mut self) {
        for (watch, _) in std::mem::take(&mut self.unvisited) {
            // The kernel has dropped it already if the folder was deleted.
            let _ = inotify::remove_watch(&self.inotify, watch);
        }
    }

    /// The paths that have had events, each with whether it was written, and whether others may have changed too.
    pub fn take(&mut self, index: &Index) -> (Vec<(Vec<u8>, bool)>, bool) {
        self.drain();
        self.events = 0;
        let names = std::mem::take(&mut self.names);
        // The second case is a name that was unlinked before the last scan, while a process held it open.
        let has_lost_write = names.iter().any(|(path, history)| {
            history.is_altered
                && (history.is_lost || !(history.was_given || index.get(path).is_some() || is_unnamed(path)))
        });
        let paths = names.into_iter().map(|(path, history)| (path, history.is_written)).collect();
        (paths, std::mem::take(&mut self.needs_walk) || has_lost_write)
    }

    /// After a restore, whose files need not be read again while their stamps hold.
    pub fn forget_writes(&mut self) {
        self.drain();
        self.names.values_mut().for_each(|history| history.is_written = false);
    }

    fn drain(&mut self) {
        let mut space = [MaybeUninit::uninit(); EVENTS_BYTES];
        let mut reader = inotify::Reader::new(&self.inotify, &mut space);
        let mut renames = HashMap::new();
        loop {
            let event = match reader.next() {
                Ok(event) if self.events < EVENTS_MAX => event,
                Err(Errno::AGAIN) => break,
                Err(Errno::INTR) => continue,
                _ => return self.needs_walk = true,
            };
            self.events += 1;
            let flags = event.events();
            let moves = ReadFlags::CREATE | ReadFlags::DELETE | ReadFlags::MOVED_FROM | ReadFlags::MOVED_TO;
            self.needs_walk |= flags.contains(ReadFlags::QUEUE_OVERFLOW);
            self.needs_walk |= flags.contains(ReadFlags::ISDIR) && flags.intersects(moves);
            let Some((folder, name)) = self.folders.get(&event.wd()).zip(event.file_name()) else { continue };
            let is_staged = is_staged_name(OsStr::from_bytes(name.to_bytes()));
            let history = self.names.entry([folder, name.to_bytes()].concat()).or_default();
            history.is_written |= flags.intersects(ReadFlags::MODIFY | ReadFlags::CLOSE_WRITE);
            history.is_altered |= history.is_written || flags.contains(ReadFlags::ATTRIB);
            history.is_lost |= history.is_new && flags.intersects(ReadFlags::DELETE | ReadFlags::MOVED_TO);
            history.was_given |= flags.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO);
            history.is_new |= flags.contains(ReadFlags::CREATE) && !is_staged;
            if flags.contains(ReadFlags::MOVED_FROM) {
                renames.insert(event.cookie(), Rename { is_staged, is_altered: history.is_altered });
            } else if flags.contains(ReadFlags::MOVED_TO) {
                let rename = renames.remove(&event.cookie()).unwrap_or(Rename { is_staged: false, is_altered: true });
                history.is_new |= !rename.is_staged;
                history.is_altered |= rename.is_altered;
            }
        }
        // These have gone where nothing watches.
        self.needs_walk |= !renames.is_empty();
    }
}

/// The kernel reports a file that was opened with `O_TMPFILE` under `#` and its inode number.
fn is_unnamed(path: &[u8]) -> bool {
    matches!(name(path).as_os_str().as_bytes(), [b'#', digits @ ..] if digits.iter().all(u8::is_ascii_digit))
}

/// The first half of a rename.
struct Rename {
    /// A staged file is new, so the index has it under no other name.
    is_staged: bool,
    is_altered: bool,
}
