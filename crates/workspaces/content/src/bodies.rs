//! Where packs' bodies are kept: in the store, in a folder or in a bucket.

#[cfg_attr(not(feature = "s3"), path = "bodies/no_bucket.rs")]
mod bucket;
mod folder;

use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use towline_store::{NewPack, PackPlace, PackRecord, Store};
use uuid::Uuid;

use self::bucket::Bucket;
use self::folder::Folder;
use crate::{Error, Result, unix_seconds};

/// A body up to this size is always in the store, where it needs no sync of its own.
pub(crate) const INLINE_BYTES_MAX: usize = 256 << 10;

/// A body that has no pack after so long was left by a crash.
const WRITE_TIME_MAX: Duration = Duration::from_secs(3600);

pub(crate) struct Bodies {
    store: Store,
    folder: Folder,
    bucket: Option<Bucket>,
}

impl Bodies {
    pub async fn open(store: Store, folder: &Path, url: Option<&str>, variables: &[(String, String)]) -> Result<Self> {
        let name = store.pack_folder().await?;
        let bucket = match url.map(clean).filter(|url| !url.is_empty()) {
            Some(url) => Some(Bucket::open(url, &name, variables).await?),
            None => None,
        };
        Ok(Self { store, folder: Folder(folder.join(name)), bucket })
    }

    /// Syncs the body to its place, unless that is the store. Gives the row to add.
    pub async fn put(&self, id: Uuid, toc: Vec<u8>, data: Vec<u8>) -> Result<NewPack> {
        let is_large = data.len() > INLINE_BYTES_MAX;
        let mut pack = inline(id, toc, data);
        pack.record.place = match &self.bucket {
            Some(_) if is_large => PackPlace::Bucket,
            None if is_large && !self.store.is_shared() => PackPlace::Folder,
            _ => return Ok(pack),
        };
        self.store.announce_body(&pack.record, unix_seconds(SystemTime::now() + WRITE_TIME_MAX)).await?;
        let data = pack.data.take().unwrap_or_default();
        match &self.bucket {
            Some(bucket) => bucket.put(pack.record.body, data).await?,
            None => self.folder.put(pack.record.body, data).await?,
        }
        Ok(pack)
    }

    /// A body that is not there counts as damaged, though it may only have been repacked.
    pub async fn get(&self, pack: &PackRecord, range: Range<u32>) -> Result<Bytes> {
        let data = match pack.place {
            PackPlace::Inline => {
                let data = self.store.pack_data(pack, range.start, range.end - range.start).await?;
                data.filter(|data| data.len() == range.len()).map(Bytes::from)
            }
            PackPlace::Folder => self.folder.get(pack.body, range).await?,
            PackPlace::Bucket => self.bucket()?.get(pack.body, range).await?,
        };
        data.ok_or_else(|| self.damaged(pack, "it is missing, or cut short".into()))
    }

    pub fn damaged(&self, pack: &PackRecord, cause: String) -> Error {
        let place = match (pack.place, &self.bucket) {
            (PackPlace::Folder, _) => self.folder.path(pack.body).display().to_string(),
            (PackPlace::Bucket, Some(bucket)) => bucket.url(pack.body),
            _ => format!("the store's pack {}", pack.id),
        };
        Error::Damaged { place, cause }
    }

    /// For bodies that no pack has. What cannot be deleted now is left to a later sweep.
    pub async fn delete(&self, bodies: &[(PackPlace, Uuid)]) -> Result<()> {
        let mut deleted = Vec::new();
        for &(place, body) in bodies {
            let outcome = match place {
                // It went with its row.
                PackPlace::Inline => continue,
                PackPlace::Folder => self.folder.delete(body).await,
                PackPlace::Bucket => async { self.bucket()?.delete(body).await }.await,
            };
            match outcome {
                Ok(()) => deleted.push(body),
                Err(error) => tracing::warn!("cannot free unused checkpoint data: {error}"),
            }
        }
        if !deleted.is_empty() {
            self.store.forget_bodies(&deleted).await?;
        }
        Ok(())
    }

    /// The bodies that packs name, but that are not there, as when the store is from an older backup.
    pub async fn missing(&self) -> Result<Vec<Uuid>> {
        let mut missing = Vec::new();
        for place in [PackPlace::Folder, PackPlace::Bucket] {
            let mut named = HashSet::<_>::from_iter(self.store.pack_bodies(place).await?);
            if named.is_empty() {
                continue;
            }
            for body in self.list(place).await? {
                named.remove(&body);
            }
            // Not those that were freed meanwhile.
            missing.extend(self.store.pack_bodies(place).await?.into_iter().filter(|body| named.contains(body)));
        }
        Ok(missing)
    }

    async fn list(&self, place: PackPlace) -> Result<Vec<Uuid>> {
        match (place, &self.bucket) {
            (PackPlace::Folder, _) => self.folder.list().await,
            (PackPlace::Bucket, Some(bucket)) => bucket.list().await,
            _ => Ok(Vec::new()),
        }
    }

    fn bucket(&self) -> Result<&Bucket> {
        let unset =
            "these files are stored in an S3 bucket: set TOWLINE_CONTENT_URL to what it was when they were stored";
        self.bucket.as_ref().ok_or_else(|| Error::Setting(unset.into()))
    }
}

/// A setting, without what an editor may have left around it.
fn clean(setting: &str) -> &str {
    setting.trim_matches(|letter: char| letter == '\u{feff}' || letter.is_whitespace())
}

/// The row of a pack whose body is in the store.
pub(crate) fn inline(id: Uuid, toc: Vec<u8>, data: Vec<u8>) -> NewPack {
    let record = PackRecord { id, body: Uuid::new_v4(), place: PackPlace::Inline };
    NewPack { record, bytes: (toc.len() + data.len()) as u64, toc, data: Some(data) }
}
