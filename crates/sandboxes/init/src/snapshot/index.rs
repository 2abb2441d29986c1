//! The root as the server has it on record, and how a file's status is compared with that.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use rustix::fs::FileType;
use towline_link::snapshot::{Entry, Kind, Source, listed_bytes};
use xxhash_rust::xxh3::xxh3_64;

use crate::files::{Status, Time};

/// A path as in a `Change`.
pub type Key = Arc<[u8]>;

pub struct Node {
    /// Its stamp may be newer than the server's, since a new stamp alone is not worth a version.
    pub entry: Entry,
    /// Of a path other than a folder, once it has been seen. A file of the image may have none.
    pub inode: Option<u64>,
    /// The last walk that met it.
    pub walk: u32,
}

#[derive(Default)]
pub struct Index {
    /// Boxed, since a map that is filled in order leaves half of its slots empty.
    nodes: BTreeMap<Key, Box<Node>>,
    by_inode: BTreeSet<(u64, Key)>,
    /// The paths with no stamp, which each scan looks at again. Folders need none.
    unstamped: BTreeSet<Key>,
    walks: u32,
    pub listed_bytes: u64,
}

impl Index {
    pub fn node(&self, path: &[u8]) -> Option<&Node> {
        self.nodes.get(path).map(Box::as_ref)
    }

    pub fn get(&self, path: &[u8]) -> Option<&Entry> {
        self.node(path).map(|node| &node.entry)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, &Entry)> {
        self.nodes.iter().map(|(path, node)| (path, &node.entry))
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn beneath(&self, folder: &[u8]) -> impl Iterator<Item = &Key> {
        let prefix = [folder, b"/"].concat();
        let from = self.nodes.range::<[u8], _>((Bound::Included(&prefix[..]), Bound::Unbounded));
        from.map(|(path, _)| path).take_while(move |path| path.starts_with(&prefix))
    }

    /// Files on different mounts may share a number.
    pub fn names_of(&self, inode: u64) -> impl Iterator<Item = &Key> {
        let from = self.by_inode.range((inode, Key::default())..);
        from.take_while(move |(other, _)| *other == inode).map(|(_, path)| path)
    }

    pub fn unstamped(&self) -> impl Iterator<Item = &Key> {
        self.unstamped.iter()
    }

    pub fn set(&mut self, path: &[u8], entry: Option<Entry>, inode: Option<u64>) {
        let key = match self.nodes.remove_entry(path) {
            Some((key, old)) => {
                self.listed_bytes -= listed_bytes(path, Some(&old.entry));
                self.unstamped.remove(path);
                if let Some(inode) = old.inode {
                    self.by_inode.remove(&(inode, key.clone()));
                }
                key
            }
            None => path.into(),
        };
        let Some(entry) = entry else { return };
        let is_folder = entry.kind == Kind::Folder;
        let inode = inode.filter(|_| !is_folder);
        self.listed_bytes += listed_bytes(path, Some(&entry));
        self.by_inode.extend(inode.map(|inode| (inode, key.clone())));
        self.unstamped.extend((entry.stamp.is_none() && !is_folder).then(|| key.clone()));
        self.nodes.insert(key, Box::new(Node { entry, inode, walk: 0 }));
    }

    pub fn start_walk(&mut self) {
        self.walks += 1;
    }

    /// Notes that the walk has met `path`, and says whether it is as recorded.
    pub fn visit(&mut self, path: &[u8], status: &Status) -> bool {
        let Some(node) = self.nodes.get_mut(path) else { return false };
        node.walk = self.walks;
        let is_current = is_current(&node.entry, status);
        if is_current && node.inode.is_none() && status.kind != FileType::Directory {
            node.inode = Some(status.inode);
            self.by_inode.extend(self.nodes.get_key_value(path).map(|(key, _)| (status.inode, key.clone())));
        }
        is_current
    }

    pub fn unvisited(&self) -> impl Iterator<Item = &Key> {
        self.nodes.iter().filter(|(_, node)| node.walk != self.walks).map(|(path, _)| path)
    }
}

/// Empty for a path at the top.
pub fn parent(path: &[u8]) -> &[u8] {
    &path[..memchr::memrchr(b'/', path).unwrap_or(0)]
}

/// Whether `entry` is sure to describe the file, with no need to read it.
pub fn is_current(entry: &Entry, status: &Status) -> bool {
    matches_status(entry, status) && (entry.kind == Kind::Folder || entry.stamp == Some(stamp(status)))
}

/// Whether they agree in all that a status tells.
pub fn matches_status(entry: &Entry, status: &Status) -> bool {
    let is_same_kind = match entry.kind {
        Kind::Folder => status.kind == FileType::Directory,
        Kind::File => status.kind == FileType::RegularFile && entry.size == status.size,
        Kind::Symlink { .. } => status.kind == FileType::Symlink,
        Kind::Fifo => status.kind == FileType::Fifo,
    };
    is_same_kind
        && entry.mode == status.permissions
        && (entry.uid, entry.gid) == status.owner
        && entry.modified == status.modified
}

pub fn stamp(status: &Status) -> u64 {
    let words = [status.inode, status.changed.0 as u64, status.changed.1.into()];
    xxh3_64(words.map(u64::to_le_bytes).as_flattened())
}

/// `None` if the file could change after `now` and keep its change time, as it can within one tick of the clock.
pub fn settled_stamp(status: &Status, now: Time) -> Option<u64> {
    let is_settled = match status.changed {
        // The file system may keep only whole seconds.
        (seconds, 0) => seconds < now.0,
        changed => changed < now,
    };
    is_settled.then(|| stamp(status))
}

/// Whether a change counts in `Totals::changed_files`.
pub fn counts_as_changed(old: Option<&Entry>, new: Option<&Entry>) -> bool {
    let [old, new] = [old, new].map(|entry| entry.filter(|entry| entry.kind != Kind::Folder));
    match (old, new) {
        (None, None) => false,
        (None, Some(new)) => new.source != Source::Image,
        (Some(_), None) => true,
        // An engine makes some of these anew for each container, as Podman does /etc/passwd.
        (Some(old), Some(new)) if old.source == Source::Image && new.source == Source::Image => false,
        (Some(old), Some(new)) => {
            let is_same_content = match (&old.kind, old.source, new.source) {
                (Kind::File, Source::Written, Source::Written) => old.checksum == new.checksum,
                // One of the two was never read.
                (Kind::File, ..) => old.modified == new.modified,
                _ => true,
            };
            let facts = |entry: &Entry| (entry.size, entry.mode, entry.uid, entry.gid);
            !is_same_content || old.kind != new.kind || facts(old) != facts(new)
        }
    }
}
