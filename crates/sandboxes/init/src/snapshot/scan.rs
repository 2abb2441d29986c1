//! Finds the paths that may differ from the index: from inotify's events where those are exact, and else by a walk.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::FileType;
use towline_link::snapshot::{Kind, LISTING_BYTES_MAX, PATH_BYTES_MAX, listed_bytes};
use towline_wire::Failure;
use xxhash_rust::xxh3::xxh3_64;

use super::index::{is_current, parent};
use super::root::{Cursor, Root, cannot, if_present};
use super::watcher::Watcher;
use super::writers::Writers;
use super::{Fallible, Tracker};
use crate::files::{Status, Step, Time, Walk};
use crate::limits;

/// A smaller tree is walked in about a millisecond, and is not worth one of the host's few inotify instances.
const WATCHED_PATHS_MIN: usize = 512;

pub struct Scan {
    /// By the clock that stamps files.
    pub started: Time,
    pub writers: Writers,
    pub found: BTreeMap<Vec<u8>, Found>,
}

pub struct Found {
    /// `None` if the path is gone.
    pub status: Option<Status>,
    /// Whether to read it even if its stamp is the same.
    pub is_suspect: bool,
    /// `None` if it is gone, or is as the image has it.
    pub written_inode: Option<u64>,
    /// As in `Entry`.
    pub link: Option<u64>,
    /// Whether it has a name that the scan could not find, through which it could change unnoticed.
    pub has_unknown_name: bool,
}

impl Found {
    const GONE: Self =
        Self { status: None, is_suspect: false, written_inode: None, link: None, has_unknown_name: false };

    fn new(cursor: &mut Cursor, path: &[u8], status: Option<Status>, is_suspect: bool) -> Fallible<Self> {
        let Some(present) = &status else { return Ok(Self { is_suspect, ..Self::GONE }) };
        if path.len() > PATH_BYTES_MAX {
            return Err(cannot("keep", path)(format!(
                "its path is over {PATH_BYTES_MAX} bytes long, so move or delete it"
            )));
        }
        let written_inode = cursor.written_inode(path, present).map_err(cannot("inspect", path))?;
        Ok(Self { status, is_suspect, written_inode, ..Self::GONE })
    }

    /// An image's hard links do not count, since an overlay parts them when one is written.
    fn linked_inode(&self) -> Option<u64> {
        self.written_inode.filter(|_| self.status.is_some_and(|it| it.links > 1 && it.kind != FileType::Directory))
    }
}

impl Scan {
    /// With `everything`, each path is a suspect.
    pub(super) fn run(root: &Root, tracker: &mut Tracker, watches_max: u32, everything: bool) -> Fallible<Self> {
        // In this order: a file that is opened after the look at /proc has a change time from `started` on, and one
        // that was closed before it has its event in the queue.
        let mut scan = Self { started: limits::now(), writers: Writers::find(), found: BTreeMap::new() };
        tracker.watcher.take_if(|watcher| watcher.watches() > watches_max);
        let (events, mut needs_walk) =
            tracker.watcher.as_mut().map_or((Vec::new(), true), |watcher| watcher.take(&tracker.index));
        let has_hidden_writers = !scan.writers.hidden_users.is_empty();
        needs_walk |= std::mem::replace(&mut tracker.had_hidden_writers, has_hidden_writers);
        needs_walk |= has_hidden_writers || everything;

        let index = &tracker.index;
        let mut suspects =
            BTreeSet::from_iter(events.iter().filter(|(_, is_written)| *is_written).map(|it| it.0.clone()));
        if !needs_walk {
            let held = scan.writers.inodes.iter().flat_map(|&inode| index.names_of(inode));
            suspects.extend(held.chain(index.unstamped()).map(|path| path.to_vec()));
            suspects.extend(scan.writers.paths.iter().filter(|path| index.get(path).is_some()).cloned());
            let named = events.iter().flat_map(|(path, _)| [path, parent(path)]).filter(|path| !path.is_empty());
            let paths = named.chain(suspects.iter().map(Vec::as_slice)).collect();
            if scan.look_at(root, tracker, paths, &suspects)? && scan.add_links(root, tracker)? {
                return Ok(scan);
            }
        }
        while !scan.walk(root, tracker, watches_max, |path| everything || suspects.contains(path))? {}
        scan.add_links(root, tracker)?;
        Ok(scan)
    }

    /// False if a folder has come or gone since the events were read.
    fn look_at(
        &mut self,
        root: &Root,
        tracker: &Tracker,
        paths: BTreeSet<&[u8]>,
        suspects: &BTreeSet<Vec<u8>>,
    ) -> Fallible<bool> {
        let mut cursor = root.cursor();
        for path in paths {
            let status = cursor.status(path).map_err(cannot("inspect", path))?;
            let old = tracker.index.get(path);
            if old.is_some_and(|old| old.kind == Kind::Folder)
                != status.is_some_and(|it| it.kind == FileType::Directory)
            {
                return Ok(false);
            }
            let is_suspect = suspects.contains(path);
            let is_same = match (old, &status) {
                (Some(old), Some(status)) => !is_suspect && is_current(old, status),
                (old, status) => old.is_none() && status.is_none(),
            };
            if !is_same {
                self.found.insert(path.into(), Found::new(&mut cursor, path, status, is_suspect)?);
            }
        }
        Ok(true)
    }

    /// Watches each folder before it lists it. False if it has to start again, as the tree is worth watching after all.
    fn walk(
        &mut self,
        root: &Root,
        tracker: &mut Tracker,
        watches_max: u32,
        is_suspect: impl Fn(&[u8]) -> bool,
    ) -> Fallible<bool> {
        let Tracker { index, watcher, .. } = tracker;
        let mut may_start_watching = watcher.is_none() && tracker.folders < watches_max;
        let mut folders = 1;
        let mut paths = 0;
        let mut found_bytes = 0;
        self.found.clear();
        index.start_walk();
        watcher.iter_mut().for_each(Watcher::start_walk);
        watcher.take_if(|watcher| !watcher.watch(root.folder.as_fd(), b""));
        let mut cursor = root.cursor();
        let mut walk = Walk::of(&root.folder).map_err(cannot("list", b""))?;
        while let Some(step) = walk.step() {
            let Step::Entry(status) = step else { continue };
            let path = walk.path().as_os_str().as_bytes();
            if !walk.folder().is_ok_and(|folder| root.includes(folder, path, &status)) {
                continue;
            }
            paths += 1;
            if may_start_watching && paths.max(index.len()) >= WATCHED_PATHS_MIN {
                may_start_watching = false;
                *watcher = Watcher::new();
                if watcher.is_some() {
                    return Ok(false);
                }
            }
            let is_suspect = is_suspect(path) || self.writers.may_hold(path, &status);
            if !index.visit(path, &status) || is_suspect {
                found_bytes += listed_bytes(path, None);
                check_listing(found_bytes)?;
                self.found.insert(path.into(), Found::new(&mut cursor, path, Some(status), is_suspect)?);
            }
            if status.kind == FileType::Directory {
                folders += 1;
                let path = path.to_vec();
                let listed = walk.descend_after(|folder| {
                    watcher.take_if(|watcher| folders > watches_max || !watcher.watch(folder, &path));
                });
                if_present(listed).map_err(cannot("list", &path))?;
            }
        }
        watcher.iter_mut().for_each(Watcher::end_walk);
        let gone = index.unvisited().map(|path| (path.to_vec(), Found::GONE));
        self.found.extend(gone);
        tracker.folders = folders;
        Ok(true)
    }

    /// Adds the other names of the files that were found, and gives each file with several its link number. False if
    /// one has a name that is not known.
    fn add_links(&mut self, root: &Root, tracker: &Tracker) -> Fallible<bool> {
        let index = &tracker.index;
        let mut cursor = root.cursor();
        let mut inodes = HashMap::<u64, bool>::new();
        for (path, found) in &self.found {
            let old = index.node(path).filter(|node| node.entry.link.is_some()).and_then(|node| node.inode);
            for inode in found.linked_inode().into_iter().chain(old) {
                *inodes.entry(inode).or_default() |= found.is_suspect;
            }
        }
        for (inode, is_suspect) in inodes {
            for path in index.names_of(inode) {
                if let Some(found) = self.found.get_mut(&path[..]) {
                    found.is_suspect |= is_suspect;
                    continue;
                }
                let status = cursor.status(path).map_err(cannot("inspect", path))?;
                // A folder that has only now taken the name is left to the next scan, with what is in it.
                let status = status.filter(|status| status.kind != FileType::Directory);
                self.found.insert(path.to_vec(), Found::new(&mut cursor, path, status, is_suspect)?);
            }
        }

        let mut files = HashMap::<_, (u64, Vec<&mut Found>)>::new();
        for (path, found) in &mut self.found {
            if let Some((status, inode)) = found.status.zip(found.linked_inode()) {
                files.entry((status.mount, inode)).or_insert_with(|| (xxh3_64(path), Vec::new())).1.push(found);
            }
        }
        let mut has_all_names = true;
        for (link, names) in files.into_values() {
            let count = names.len() as u32;
            for found in names {
                found.link = (count > 1).then_some(link);
                found.has_unknown_name = found.status.is_some_and(|status| status.links > count);
                has_all_names &= !found.has_unknown_name;
            }
        }
        Ok(has_all_names)
    }
}

pub fn check_listing(listed_bytes: u64) -> Fallible {
    if listed_bytes > LISTING_BYTES_MAX {
        let limit = LISTING_BYTES_MAX >> 20;
        let error =
            format!("the list of the sandbox's files is over {limit} MiB: delete some, or keep them in a volume");
        return Err(Failure::new("limit", error));
    }
    Ok(())
}
