//! Finds out, when the server starts, whether the disk may have lost what sandboxes wrote.
//!
//! Sandboxes' writes wait in the page cache. That survives a killed server, but not a reboot or a detached disk. So
//! a running server notes which boot and disk it writes to, and a clean shutdown syncs and withdraws the note.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use towline_runtime::{During, Error};

const FILE: &str = "disk.json";
/// The record is padded to one sector and overwritten in place, which is atomic and works on a full disk.
const RECORD_BYTES: usize = 512;

pub(crate) struct LossRecord {
    path: PathBuf,
    /// See [`Sandbox::last_loss`](towline_runtime::Sandbox::last_loss).
    pub last_loss: Option<u64>,
}

#[derive(Default, Serialize, Deserialize)]
struct Record {
    last_loss: Option<u64>,
    /// Where unsynced writes may be. `None` after a clean shutdown.
    unsynced: Option<PageCache>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct PageCache {
    boot_id: String,
    device: u64,
    /// Linux 5.15 and later give a disk a new number each time that it is attached.
    diskseq: Option<String>,
}

impl LossRecord {
    /// Call it before any sandbox starts in `folder`.
    pub fn open(folder: &Path) -> Result<LossRecord, Error> {
        let cache = PageCache::of(folder).during_at("identify the disk of", folder)?;
        LossRecord::open_with(folder, cache)
    }

    fn open_with(folder: &Path, cache: PageCache) -> Result<LossRecord, Error> {
        let path = folder.join(FILE);
        let earlier = match fs::read(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Some(Record::default()),
            text => serde_json::from_slice(&text.during_at("read", &path)?).ok(),
        };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let last_loss = match earlier {
            Some(Record { last_loss, unsynced }) if unsynced.as_ref().is_none_or(|it| *it == cache) => last_loss,
            // It must differ from the last one, even if the clock has been set back.
            Some(Record { last_loss, .. }) => Some(last_loss.map_or(now, |last| now.max(last.saturating_add(1)))),
            None => Some(now),
        };
        let record = LossRecord { path, last_loss };
        record.write(Some(cache));
        Ok(record)
    }

    /// Call it once all sandboxes have stopped and the disk has been synced.
    pub fn mark_clean(&self) {
        self.write(None);
    }

    /// A failure must not keep the server from starting, since erasing agents is how a full disk gets room.
    fn write(&self, unsynced: Option<PageCache>) {
        let write = || -> io::Result<()> {
            let text = serde_json::to_string(&Record { last_loss: self.last_loss, unsynced })?;
            let file = File::options().write(true).create(true).truncate(false).open(&self.path)?;
            let is_new = file.metadata()?.len() == 0;
            if let Err(cause) = file.write_all_at(format!("{text:RECORD_BYTES$}").as_bytes(), 0) {
                // An empty record counts as a loss, where the old one might claim a clean shutdown.
                return file.set_len(0).and_then(|()| file.sync_all()).and(Err(cause));
            }
            file.sync_data()?;
            self.path.parent().filter(|_| is_new).map_or(Ok(()), |folder| File::open(folder)?.sync_all())
        };
        if let Err(error) = write().during_at("write", &self.path) {
            tracing::warn!(%error, "the next start may take agents' files back to their last checkpoints");
        }
    }
}

impl PageCache {
    fn of(folder: &Path) -> io::Result<PageCache> {
        let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned();
        let device = fs::metadata(folder)?.dev();
        let block = format!("/sys/dev/block/{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
        // A partition has the number of its disk.
        let diskseq =
            ["diskseq", "../diskseq"].iter().find_map(|file| fs::read_to_string(format!("{block}/{file}")).ok());
        Ok(PageCache { boot_id, device, diskseq: diskseq.map(|text| text.trim().to_owned()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unclean_end_with_another_page_cache_is_a_loss() {
        let folder = tempfile::tempdir().unwrap();
        let start = |cache: &PageCache| LossRecord::open_with(folder.path(), cache.clone()).unwrap();
        let mut cache = PageCache::of(folder.path()).unwrap();
        let mut last_loss = None;
        let changes: [fn(&mut PageCache); 3] =
            [|it| it.boot_id.push('x'), |it| it.device += 1, |it| it.diskseq.get_or_insert_default().push('1')];
        for change in changes {
            start(&cache).mark_clean();
            change(&mut cache);
            assert_eq!(start(&cache).last_loss, last_loss, "a clean shutdown");
            assert_eq!(start(&cache).last_loss, last_loss, "a killed server");
            change(&mut cache);
            let found = start(&cache).last_loss;
            assert!(found > last_loss, "a power cut");
            last_loss = found;
        }
    }

    #[test]
    fn a_damaged_record_is_one_loss() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(FILE), "").unwrap();
        let found = LossRecord::open(folder.path()).unwrap().last_loss;
        assert!(found.is_some());
        assert_eq!(LossRecord::open(folder.path()).unwrap().last_loss, found);
    }
}
