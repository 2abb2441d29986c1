//! What one upload held, so that the next can leave out what has not changed since.

use std::collections::HashMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::Stat;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// The last entry of an archive that builds on an earlier one. docs/http.md describes it.
pub const DELTA_PATH: &str = ".git/towline/delta";

const FORMAT: u8 = 1;

/// A file that changed this recently could change again and keep its times. The second is for a file system that keeps
/// only whole seconds.
const SETTLING_TIME: Duration = Duration::from_millis(50);
const COARSE_SETTLING_TIME: Duration = Duration::from_secs(3);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    /// By their names in the archive, where a folder's ends in `/`.
    pub(crate) entries: HashMap<Vec<u8>, Sent>,
    /// By the prefix of their repository.
    pub(crate) histories: HashMap<Vec<u8>, History>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Sent {
    /// While it stays the same, so does the entry. `None` if the entry must be sent again in any case.
    pub stamp: Option<u64>,
    /// Both are 0 for all but a regular file.
    pub size: u64,
    pub modified: u64,
}

/// The packs that hold one branch's history.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct History {
    /// The commits at which a shallow clone ends.
    pub shallow: Vec<u8>,
    /// Oldest first. Each is a commit, and the pack of what it adds to the one before.
    pub layers: Vec<(String, String)>,
}

/// What the two archives must add up to. It shows if the server has anything but the earlier one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Totals {
    pub entries: u64,
    pub bytes: u64,
    /// The regular files' modification times in Unix seconds, added up.
    pub seconds: u64,
}

impl Totals {
    pub fn add(self, size: u64, modified: u64) -> Self {
        Self {
            entries: self.entries + 1,
            bytes: self.bytes.wrapping_add(size),
            seconds: self.seconds.wrapping_add(modified),
        }
    }
}

/// Reads the entry at [`DELTA_PATH`]: the totals, and the earlier archive's paths that are gone.
pub fn decode_delta(bytes: &[u8]) -> Option<(Totals, impl Iterator<Item = &[u8]>)> {
    let mut records = bytes.split(|&byte| byte == 0);
    let numbers = str::from_utf8(records.next()?).ok()?.split(' ').map(|number| number.parse().ok());
    let [entries, bytes, seconds] = numbers.collect::<Option<Vec<_>>>()?[..] else { return None };
    Some((Totals { entries, bytes, seconds }, records.filter(|path| !path.is_empty())))
}

impl Manifest {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_extend(self, vec![FORMAT]).expect("a vector has room")
    }

    /// `None` for one that is damaged, or from another release.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes.strip_prefix(&[FORMAT])?).ok()
    }

    pub(crate) fn delta_from(&self, earlier: &Self) -> Vec<u8> {
        let Totals { entries, bytes, seconds } =
            self.entries.values().fold(Totals::default(), |totals, sent| totals.add(sent.size, sent.modified));
        let mut delta = format!("{entries} {bytes} {seconds}\0").into_bytes();
        for gone in earlier.entries.keys().filter(|name| !self.entries.contains_key(*name)) {
            delta.extend(gone.strip_suffix(b"/").unwrap_or(gone));
            delta.push(0);
        }
        delta
    }
}

/// For a file on the user's disk.
#[allow(clippy::unnecessary_cast, reason = "the fields' types differ between architectures")]
pub(crate) fn stamp(stat: &Stat, now: SystemTime) -> Option<u64> {
    let changed = UNIX_EPOCH + Duration::new(stat.st_ctime.try_into().ok()?, stat.st_ctime_nsec as u32);
    let settling = if stat.st_ctime_nsec == 0 { COARSE_SETTLING_TIME } else { SETTLING_TIME };
    let times = [stat.st_ctime as u64, stat.st_ctime_nsec as u64, stat.st_mtime as u64, stat.st_mtime_nsec as u64];
    let identity = [stat.st_dev as u64, stat.st_ino as u64, stat.st_size as u64, stat.st_mode as u64];
    let words = [times.map(u64::to_le_bytes), identity.map(u64::to_le_bytes)];
    (changed + settling < now).then(|| xxh3_64(words.as_flattened().as_flattened()))
}
