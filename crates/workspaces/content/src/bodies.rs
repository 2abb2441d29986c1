//! Where packs' bodies are kept: in the store, in a folder or in a bucket.

mod bucket;
mod folder;

use std::path::Path;
use std::time::SystemTime;

use bytes::Bytes;
use towline_store::{NewPack, PackPlace, PackRecord, Store};
use uuid::Uuid;

use self::bucket::Bucket;
use self::folder::Folder;
use crate::pack::Block;
use crate::{Error, Result, blocking};

/// A body up to this size is always in the store, where it needs no sync of its own.
const INLINE_BYTES_MAX: usize = 256 << 10;

pub(crate) struct Bodies {
    store: Store,
    folder: Folder,
    bucket: Option<Bucket>,
}

impl Bodies {
    pub async fn open(store: Store, folder: &Path, url: Option<&str>) -> Result<Self> {
        let name = store.pack_folder().await?;
        let url = url.map(|url| url.trim_matches(|letter: char| letter == '\u{feff}' || letter.is_whitespace()));
        let bucket = match url.filter(|url| !url.is_empty()) {
            Some(url) => Some(Bucket::open(url, &name).await?),
            None => None,
        };
        Ok(Self { store, folder: Folder(folder.join(name)), bucket })
    }

    /// Syncs the body to its place, unless that is the store. Gives the row to add.
    pub async fn put(&self, id: Uuid, toc: Vec<u8>, data: Vec<u8>) -> Result<NewPack> {
        let is_large = data.len() > INLINE_BYTES_MAX;
        let mut pack = inline(id, toc, data);
        let body = pack.record.body;
        if is_large && let Some(bucket) = &self.bucket {
            pack.record.place = PackPlace::Bucket;
            bucket.put(body, pack.data.take().unwrap_or_default()).await?;
        } else if is_large && !self.store.is_shared() {
            pack.record.place = PackPlace::Folder;
            self.folder.put(body, pack.data.take().unwrap_or_default()).await?;
        }
        Ok(pack)
    }

    /// Decompressed. A body that is not there counts as damaged, though it may only have been repacked.
    pub async fn block(&self, pack: &PackRecord, block: Block) -> Result<Bytes> {
        let frame = match pack.place {
            PackPlace::Inline => self.store.pack_data(pack, block.offset, block.length).await?,
            PackPlace::Folder => self.folder.get(pack.body, block.offset, block.length).await?,
            PackPlace::Bucket => self.bucket()?.get(pack.body, block.offset, block.length).await?,
        };
        let frame = frame.ok_or_else(|| self.damaged(pack, "it is missing, or cut short".into()))?;
        blocking(move || block.decompress(&frame)).await.map_err(|cause| self.damaged(pack, cause))
    }

    pub fn damaged(&self, pack: &PackRecord, cause: String) -> Error {
        let place = match (pack.place, &self.bucket) {
            (PackPlace::Folder, _) => self.folder.path(pack.body).display().to_string(),
            (PackPlace::Bucket, Some(bucket)) => bucket.url(pack.body),
            _ => format!("the store's pack {}", pack.id),
        };
        Error::Damaged { place, cause }
    }

    /// An inline body goes with its row.
    pub async fn delete(&self, place: PackPlace, body: Uuid) -> Result<()> {
        match place {
            PackPlace::Inline => Ok(()),
            PackPlace::Folder => self.folder.delete(body).await,
            PackPlace::Bucket => self.bucket()?.delete(body).await,
        }
    }

    /// The bodies that are files, with the times at which they were written.
    pub async fn list(&self, place: PackPlace) -> Result<Vec<(Uuid, SystemTime)>> {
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

/// The row of a pack whose body is in the store.
pub(crate) fn inline(id: Uuid, toc: Vec<u8>, data: Vec<u8>) -> NewPack {
    let record = PackRecord { id, body: Uuid::new_v4(), place: PackPlace::Inline };
    NewPack { record, bytes: (toc.len() + data.len()) as u64, toc, data: Some(data) }
}
