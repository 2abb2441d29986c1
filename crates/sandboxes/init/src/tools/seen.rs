//! Remembers what the model has seen of each file, so that it can be told when it replaces something else.

use std::collections::HashMap;
use std::fs;
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Mutex;

use xxhash_rust::xxh3::xxh3_64;

use super::encoding::JUDGED_BYTES_MAX;
use crate::lock;

/// Past this many files, all are forgotten.
const FILES_MAX: usize = 16 << 10;

/// A hash of as much of a file as is read to judge it.
#[derive(Clone, Copy, PartialEq)]
pub struct Fingerprint(u64);

impl Fingerprint {
    pub fn of(content: &[u8]) -> Self {
        Self(xxh3_64(&content[..content.len().min(JUDGED_BYTES_MAX)]))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Extent {
    /// This many lines from the start.
    Lines(u64),
    Whole,
}

/// Files are known by a hash of their real path.
#[derive(Default)]
pub struct Seen(Mutex<HashMap<u64, (Fingerprint, Extent)>>);

impl Seen {
    /// `length` is the number of lines in the file.
    pub fn note_read(&self, path: &Path, content: Fingerprint, lines: RangeInclusive<u64>, length: u64) {
        self.update(path, |earlier| {
            let known = match earlier.filter(|(earlier, _)| *earlier == content) {
                Some((_, Extent::Whole)) => length,
                Some((_, Extent::Lines(known))) => known,
                None => 0,
            };
            let known = if *lines.start() <= known + 1 { known.max(*lines.end()) } else { known };
            Some((content, if known >= length { Extent::Whole } else { Extent::Lines(known) }))
        });
    }

    pub fn note_written(&self, path: &Path, content: Fingerprint) {
        self.update(path, |_| Some((content, Extent::Whole)));
    }

    /// The model knows its own change, and so as much of the file as it knew before.
    pub fn note_edited(&self, path: &Path, before: Fingerprint, after: Fingerprint) {
        self.update(path, |earlier| earlier.filter(|(seen, _)| *seen == before).map(|(_, extent)| (after, extent)));
    }

    /// A clause for the model. `None` if it has seen all of this content.
    pub fn why_unseen(&self, path: &Path, content: Fingerprint) -> Option<&'static str> {
        let key = key(path);
        match lock(&self.0).get(&key) {
            None => Some("you had not read it with read_file lately"),
            Some((seen, _)) if *seen != content => Some("it had changed since you last read or wrote it"),
            Some((_, Extent::Lines(_))) => Some("you had read only a part of it"),
            Some((_, Extent::Whole)) => None,
        }
    }

    pub fn forget(&self) {
        lock(&self.0).clear();
    }

    /// `change` gives `None` to leave the entry as it is.
    fn update(&self, path: &Path, change: impl FnOnce(Option<(Fingerprint, Extent)>) -> Option<(Fingerprint, Extent)>) {
        let key = key(path);
        let mut files = lock(&self.0);
        if let Some(entry) = change(files.get(&key).copied()) {
            if files.len() == FILES_MAX {
                files.clear();
            }
            files.insert(key, entry);
        }
    }
}

fn key(path: &Path) -> u64 {
    xxh3_64(fs::canonicalize(path).as_deref().unwrap_or(path).as_os_str().as_bytes())
}
