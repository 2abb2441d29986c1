//! Sends the server what differs from the index, and brings the index up to date.

use std::collections::HashMap;
use std::fs::File;

use rustix::fs::FileType;
use towline_link::snapshot::{CHUNK_BYTES_MAX, CaptureOptions, Change, Content, Entry, Item, Kind, Source, Totals};

use super::chunks::Chunks;
use super::content::{self, Digest, Reader};
use super::index::{counts_as_changed, is_current, matches_status, settled_stamp, stamp};
use super::root::{Cursor, Root, cannot, if_present, name};
use super::scan::{Found, Scan, check_listing};
use super::watcher::Watcher;
use super::{Fallible, Output, Tracker, left_out};
use crate::files::Status;

pub(super) fn run(root: &Root, tracker: &mut Tracker, options: CaptureOptions, output: &mut Output) -> Fallible {
    let scan = Scan::run(root, tracker, options.watches_max, options.read_everything)?;
    let left_out = match options.leave_out_over_bytes {
        Some(limit) => choose_left_out(root, tracker, &scan, limit),
        None => HashMap::new(),
    };
    let mut capture = Capture {
        cursor: root.cursor(),
        scan: &scan,
        left_out,
        reader: Reader::default(),
        linked: HashMap::new(),
        chunks: &mut tracker.chunks,
        output,
    };
    let watches = tracker.watcher.as_ref().map_or(0, Watcher::watches);
    let mut totals = Totals { watches, folders: tracker.folders, ..Totals::default() };
    for (path, found) in &scan.found {
        let old = tracker.index.get(path);
        let (entry, content) = match capture.describe(path, found, old)? {
            Some((entry, content)) => (Some(entry), content),
            None => (None, Content::None),
        };
        if matches!(content, Content::None | Content::Linked) {
            capture.chunks.forget(path);
        }
        let unstamped = |entry: &Entry| Entry { stamp: None, ..entry.clone() };
        let is_left_out = entry.as_ref().is_some_and(|entry| matches!(entry.source, Source::LeftOut { .. }));
        // Content that has been sent needs its change, even if it turned out to be the same.
        if content == Content::Sent || old.map(unstamped) != entry.as_ref().map(unstamped) {
            totals.changed_files += u64::from(counts_as_changed(old, entry.as_ref()));
            totals.left_out_bytes += found.status.filter(|_| is_left_out).map_or(0, |status| stored_bytes(&status));
            capture.output.push(&Item::Change(Change { path: path.clone(), entry: entry.clone() }, content))?;
        }
        tracker.index.set(path, entry, found.written_inode);
    }
    check_listing(tracker.index.listed_bytes)?;
    capture.output.push(&Item::Done(totals))
}

fn stored_bytes(status: &Status) -> u64 {
    status.size.min(status.allocated_bytes)
}

/// The files to leave out, each with the depth of its ignored folder.
fn choose_left_out<'a>(root: &Root, tracker: &Tracker, scan: &'a Scan, limit: u64) -> HashMap<&'a [u8], u32> {
    let changed = scan.found.iter().filter_map(|(path, found)| {
        let status = found.status.filter(|status| status.kind == FileType::RegularFile)?;
        // One with only a new stamp, as all have in an engine's new container, is most likely as it was.
        let is_same = tracker.index.get(path).is_some_and(|old| matches_status(old, &status));
        (!is_same).then(|| (path.as_slice(), stored_bytes(&status)))
    });
    if changed.clone().map(|(_, bytes)| bytes).sum::<u64>() <= limit {
        return HashMap::new();
    }
    left_out::depths(root, changed.map(|(path, _)| path))
}

struct Capture<'a> {
    cursor: Cursor<'a>,
    scan: &'a Scan,
    left_out: HashMap<&'a [u8], u32>,
    reader: Reader,
    /// By link number, the files that have been sent.
    linked: HashMap<u64, Entry>,
    chunks: &'a mut Chunks,
    output: &'a mut Output,
}

impl Capture<'_> {
    /// Sends the content of a file, if the server needs it. `None` if the path is gone.
    fn describe(&mut self, path: &[u8], found: &Found, old: Option<&Entry>) -> Fallible<Option<(Entry, Content)>> {
        let Some(status) = &found.status else { return Ok(None) };
        if let Some(old) = old.filter(|old| is_current(old, status)) {
            let has_content = old.kind == Kind::File && old.source == Source::Written;
            if !(has_content && (found.is_suspect || found.has_unknown_name)) {
                let content = if has_content { Content::Known } else { Content::None };
                return Ok(Some((Entry { link: found.link, ..old.clone() }, content)));
            }
        }
        let kind = match status.kind {
            FileType::Directory => Kind::Folder,
            FileType::Fifo => Kind::Fifo,
            FileType::Symlink => {
                let Some(target) = self.read_link(path).map_err(cannot("read", path))? else { return Ok(None) };
                Kind::Symlink { target }
            }
            _ => Kind::File,
        };
        let mut entry = self.entry(path, kind, status, found);
        if found.written_inode.is_none() {
            entry.source = Source::Image;
        } else if let Some(&depth) = self.left_out.get(path) {
            // With no stamp it would be stored by the next capture, as if it had changed again.
            entry = Entry { source: Source::LeftOut { depth }, stamp: Some(stamp(status)), ..entry };
        } else if entry.kind == Kind::File {
            return self.read_file(path, found, old);
        }
        Ok(Some((entry, Content::None)))
    }

    fn read_link(&mut self, path: &[u8]) -> std::io::Result<Option<Vec<u8>>> {
        let Some(folder) = self.cursor.folder_of(path)? else { return Ok(None) };
        match rustix::fs::readlinkat(folder, name(path), Vec::new()) {
            Err(rustix::io::Errno::INVAL) => Ok(None),
            target => Ok(if_present(target)?.map(|target| target.into_bytes())),
        }
    }

    fn read_file(&mut self, path: &[u8], found: &Found, old: Option<&Entry>) -> Fallible<Option<(Entry, Content)>> {
        let stored = old.filter(|old| old.kind == Kind::File && old.source == Source::Written);
        let stored = stored.map(|old| Digest { size: old.size, checksum: old.checksum });
        if let Some(sent) = found.link.and_then(|link| self.linked.get(&link)) {
            return Ok(Some((sent.clone(), Content::Linked)));
        }
        let Some(folder) = self.cursor.folder_of(path).map_err(cannot("read", path))? else { return Ok(None) };
        let Some((file, status)) = content::open(folder, path).map_err(cannot("read", path))? else { return Ok(None) };
        let mut entry = self.entry(path, Kind::File, &status, found);
        if found.status.is_some_and(|scanned| scanned.inode != status.inode) {
            // Another file has taken the name since the scan.
            entry.link = None;
            entry.stamp = None;
        }

        // Checking first would only read it twice.
        let is_cheap_to_send = self.chunks.has(path) && old.is_some_and(|old| old.modified != status.modified);
        let may_be_stored = !is_cheap_to_send && stored.is_some_and(|stored| stored.size == status.size);
        let (digest, content) = match stored {
            Some(stored) if may_be_stored && self.reader.digest(&file, &status, path)? == stored => {
                (stored, Content::Known)
            }
            _ => (self.send(&file, &status, path, stored.is_some())?, Content::Sent),
        };
        entry.size = digest.size;
        entry.checksum = digest.checksum;
        if let Some(link) = entry.link.filter(|_| content == Content::Sent) {
            self.linked.insert(link, entry.clone());
        }
        Ok(Some((entry, content)))
    }

    /// Most files are written only once, so a file's chunks are not worth remembering until it `has_changed`.
    fn send(&mut self, file: &File, status: &Status, path: &[u8], has_changed: bool) -> Fallible<Digest> {
        if !has_changed || status.size <= CHUNK_BYTES_MAX as u64 || content::is_sparse(status) {
            self.chunks.forget(path);
            return self.reader.send(file, status, path, self.output);
        }
        let mut cutter = self.chunks.cutter(path, self.output);
        let digest = self.reader.read(file, status, path, |_, piece| cutter.write(piece))?;
        cutter.finish().map(|()| digest)
    }

    fn entry(&self, path: &[u8], kind: Kind, status: &Status, found: &Found) -> Entry {
        let writers = &self.scan.writers;
        let is_held =
            writers.may_hold(path, status) || found.written_inode.is_some_and(|it| writers.inodes.contains(&it));
        let needs_stamp = kind != Kind::Folder && !is_held && !found.has_unknown_name;
        Entry {
            source: Source::Written,
            mode: status.permissions,
            uid: status.owner.0,
            gid: status.owner.1,
            modified: status.modified,
            size: if kind == Kind::File { status.size } else { 0 },
            checksum: 0,
            link: found.link,
            stamp: settled_stamp(status, self.scan.started).filter(|_| needs_stamp),
            kind,
        }
    }
}
