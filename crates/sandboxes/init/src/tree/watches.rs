//! Which folder each inotify watch stands for.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::files::descriptor_path;

/// Folders that one filetree watches. The host's own limit is shared by all of its user's sandboxes.
const WATCHES_MAX: usize = 32_768;

pub type Watch = i32;

pub struct Watches {
    /// `None` if the host had no instance left.
    pub inotify: Option<Arc<OwnedFd>>,
    paths: HashMap<Watch, Arc<Path>>,
    /// Paths sort by component, so a subtree is one range.
    by_path: BTreeMap<Arc<Path>, Watch>,
}

impl Watches {
    pub fn new() -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok().map(Arc::new);
        Self { inotify, paths: HashMap::new(), by_path: BTreeMap::new() }
    }

    pub fn path(&self, watch: Watch) -> Option<Arc<Path>> {
        self.paths.get(&watch).cloned()
    }

    pub fn has(&self, path: &Path) -> bool {
        self.by_path.contains_key(path)
    }

    /// `None` when the watches have run out.
    pub fn add(&mut self, folder: BorrowedFd, path: &Path) -> Option<Watch> {
        let inotify = self.inotify.as_ref().filter(|_| self.paths.len() < WATCHES_MAX)?;
        // Writes through a mapping cause no event but the close.
        let contents = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB | WatchFlags::EXCL_UNLINK;
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let watch = inotify::add_watch(inotify, descriptor_path(folder), contents | names).ok()?;
        let path = Arc::<Path>::from(path);
        // A folder keeps its watch when it moves, and may be met at its new path before its old one is forgotten.
        if let Some(old_path) = self.paths.insert(watch, path.clone()) {
            self.by_path.remove(&old_path);
        }
        if let Some(displaced) = self.by_path.insert(path, watch) {
            self.release(displaced);
        }
        Some(watch)
    }

    /// Stops watching `path` and all beneath it.
    pub fn forget(&mut self, path: &Path) {
        let from = self.by_path.range::<Path, _>((Bound::Included(path), Bound::Unbounded));
        let subtree = from.take_while(|(other, _)| other.starts_with(path));
        for (path, watch) in subtree.map(|(path, watch)| (path.clone(), *watch)).collect::<Vec<_>>() {
            self.by_path.remove(&path);
            self.release(watch);
        }
    }

    fn release(&mut self, watch: Watch) {
        self.paths.remove(&watch);
        if let Some(inotify) = &self.inotify {
            // The kernel has dropped it already if the folder was deleted.
            let _ = inotify::remove_watch(inotify, watch);
        }
    }
}
