//! Turns inotify's events into the channel's.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::inotify::{ReadFlags, Reader};
use rustix::io::Errno;
use towline_wire::Failure;
use towline_wire::tree::Event;

use super::links::{Links, Name};
use super::scan::{components, encode, is_left_out, scan};
use super::watches::Watches;
use crate::WORKSPACE;
use crate::files::{Walk, cannot, open_folder, open_unfollowed};
use towline_link::protocol::EVENT_BYTES_MAX;

/// inotify events that are read before any is acted on. Those on one name cost one `stat`.
const BATCH_EVENTS_MAX: usize = 4096;
/// A batch with no folder and at most this many names is not worth a thread.
const QUICK_NAMES_MAX: usize = 32;
/// What one read from inotify may return.
const READ_BYTES: usize = 16 << 10;
/// The indices of [`Event::Inserted`] and [`Event::Modified`], whose nodes are encoded already.
const INSERTED: u32 = 1;
const MODIFIED: u32 = 2;

pub struct Batch {
    /// In the order of each name's first event, which puts a rename's removal before its insertion.
    changes: Vec<(Name, ReadFlags)>,
    pub drained: bool,
}

impl Batch {
    pub fn is_quick(&self) -> bool {
        self.changes.len() <= QUICK_NAMES_MAX && !self.changes.iter().any(|(_, flags)| flags.contains(ReadFlags::ISDIR))
    }
}

pub struct Follower {
    root: OwnedFd,
    watches: Watches,
    links: Links,
}

impl Follower {
    /// Also gives the encoded snapshot.
    pub fn start() -> Result<(Self, Vec<u8>), Failure> {
        let path = Path::new("/");
        let root = open_folder(path).map_err(cannot("list", path))?;
        let mut watches = Watches::new();
        let mut links = Links::default();
        let watch = watches.add(root.as_fd(), path);
        let mut walk = Walk::of(&root).map_err(cannot("list", path))?;
        // If the watches run out, the workspace should have had them.
        walk.bring_forward(WORKSPACE.trim_start_matches('/'));
        let nodes = scan(walk, path, watch, &mut watches, &mut links)?;
        links.take_others();
        Ok((Self { root, watches, links }, nodes.inside(Event::Snapshot { children: Vec::new() }.encode())))
    }

    pub fn inotify(&self) -> Option<Arc<OwnedFd>> {
        self.watches.inotify.clone()
    }

    /// `None` if events were lost.
    pub fn read(&self) -> Option<Batch> {
        let mut space = [MaybeUninit::uninit(); READ_BYTES];
        let mut reader = Reader::new(self.watches.inotify.as_ref()?, &mut space);
        let mut batch = Batch { changes: Vec::new(), drained: false };
        let mut places = HashMap::new();
        let mut count = 0;
        while count < BATCH_EVENTS_MAX || !reader.is_buffer_empty() {
            count += 1;
            let event = match reader.next() {
                Err(Errno::AGAIN) => return Some(Batch { drained: true, ..batch }),
                event => event.ok().filter(|event| !event.events().contains(ReadFlags::QUEUE_OVERFLOW))?,
            };
            // What happens to a watched folder itself is reported to its parent too, by name.
            let Some(name) = event.file_name() else { continue };
            let name: Name = (event.wd(), OsStr::from_bytes(name.to_bytes()).into());
            let place = *places.entry(name).or_insert_with_key(|name| {
                batch.changes.push((name.clone(), ReadFlags::empty()));
                batch.changes.len() - 1
            });
            batch.changes[place].1 |= event.events();
        }
        Some(batch)
    }

    /// The encoded events, or `None` if a new snapshot should stand in for them.
    pub fn apply(&mut self, batch: Batch) -> Result<Option<Vec<Vec<u8>>>, Failure> {
        let mut events = Vec::new();
        if !self.look_at_all(batch.changes, &mut events)? {
            return Ok(None);
        }
        let others = self.links.take_others().into_iter().map(|name| (name, ReadFlags::MODIFY)).collect();
        let complete = self.look_at_all(others, &mut events)?;
        self.links.take_others();
        Ok(complete.then_some(events))
    }

    fn look_at_all(&mut self, changes: Vec<(Name, ReadFlags)>, events: &mut Vec<Vec<u8>>) -> Result<bool, Failure> {
        let mut bytes = 0;
        for (name, flags) in changes {
            // Another name may show as the same text, and would vanish from the reader's copy with this one.
            let is_ambiguous = name.1.to_str().is_none() && flags.intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM);
            if is_ambiguous || bytes > EVENT_BYTES_MAX {
                return Ok(false);
            }
            events.extend(self.look_at(&name, flags)?.inspect(|event| bytes += event.len()));
        }
        Ok(true)
    }

    fn look_at(&mut self, (watch, name): &Name, flags: ReadFlags) -> Result<Option<Vec<u8>>, Failure> {
        let Some(base) = self.watches.path(*watch) else { return Ok(None) };
        let path = base.join(&**name);
        let renamed =
            flags.intersects(ReadFlags::CREATE | ReadFlags::DELETE | ReadFlags::MOVED_FROM | ReadFlags::MOVED_TO);
        // A folder's times may be stale. One that is not watched may just have become readable.
        if is_left_out(base.iter().count(), name) || (!renamed && self.watches.has(&path)) {
            return Ok(None);
        }
        self.watches.forget(&path);
        let nodes = match open_unfollowed(&self.root, &base) {
            Ok(folder) => scan(Walk::only(folder, name), &base, Some(*watch), &mut self.watches, &mut self.links)?,
            Err(_) => Default::default(),
        };
        let path = components(&path);
        if nodes.count == 0 {
            return Ok(renamed.then(|| Event::Removed { path }.encode()));
        }
        Ok(Some([encode(&(if renamed { INSERTED } else { MODIFIED }, path)), nodes.bytes].concat()))
    }
}
