//! Unpacked layers, each in a folder of its own that lasts as long as anything holds the layer.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use towline_embedded::{Ownership, Trash, private_folder};
use uuid::Uuid;

use crate::budget::Budget;
use crate::digest::Digest;
use crate::unpack::LayerInfo;
use crate::{Error, Result, lock, unpack};

/// Inside a layer's folder, which stays the server's own so that it can always be moved.
const FILES: &str = "files";

pub(crate) struct Layer {
    pub facts: LayerInfo,
    pub folder: Folder,
}

/// Dropping it deletes it, unless it is to be kept.
pub(crate) struct Folder {
    /// Random, so that a layer's removal cannot meet its next unpacking.
    pub id: Uuid,
    path: PathBuf,
    trash: Arc<Trash>,
    is_kept: AtomicBool,
}

#[derive(Default)]
struct Known {
    layer: Weak<Layer>,
    /// The repositories that this layer has been pulled from.
    repositories: HashSet<String>,
}

type Turn = tokio::sync::Mutex<()>;

pub(crate) struct LayerStore {
    path: PathBuf,
    trash: Arc<Trash>,
    known: Mutex<HashMap<Digest, Known>>,
    turns: Mutex<HashMap<(String, Digest), Arc<Turn>>>,
}

impl Layer {
    pub fn files(&self) -> PathBuf {
        self.folder.path.join(FILES)
    }
}

impl Folder {
    pub fn keep(&self) {
        self.is_kept.store(true, Ordering::Relaxed);
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if !*self.is_kept.get_mut()
            && let Err(error) = self.trash.put(&self.path)
        {
            tracing::warn!(%error, "an unused layer stays until the next start");
        }
    }
}

impl LayerStore {
    /// Removes every layer but those in `keep`.
    pub fn open(images: &Path, keep: &HashSet<Uuid>) -> Result<LayerStore> {
        let path = private_folder(&images.join("layers"))?;
        let trash = Trash::open(&images.join("trash"))?;
        let failed = |cause| Error::during(format_args!("list {}", path.display()), cause);
        for entry in fs::read_dir(&path).map_err(failed)? {
            let entry = entry.map_err(failed)?;
            if !entry.file_name().to_string_lossy().parse().is_ok_and(|id| keep.contains(&id)) {
                trash.put(&entry.path())?;
            }
        }
        Ok(LayerStore { path, trash: trash.into(), known: Mutex::default(), turns: Mutex::default() })
    }

    pub fn folder(&self, id: Uuid) -> Folder {
        Folder { id, path: self.path.join(id.to_string()), trash: self.trash.clone(), is_kept: false.into() }
    }

    /// With `repository`, only a layer that has come from there. Knowing a digest gives no right to read the layer.
    pub fn find(&self, diff_id: &Digest, repository: Option<&String>) -> Option<Arc<Layer>> {
        let is_there = |known: &&Known| repository.is_none_or(|name| known.repositories.contains(name));
        lock(&self.known).get(diff_id).filter(is_there)?.layer.upgrade()
    }

    /// If the store has this layer already, returns that one instead.
    pub fn add(&self, layer: Arc<Layer>, repository: Option<&String>) -> Arc<Layer> {
        let mut all = lock(&self.known);
        all.retain(|_, known| known.layer.strong_count() > 0);
        let known = all.entry(layer.facts.diff_id.clone()).or_default();
        let kept = known.layer.upgrade().unwrap_or_else(|| layer.clone());
        known.layer = Arc::downgrade(&kept);
        known.repositories.extend(repository.cloned());
        kept
    }

    /// To be held while the layer is looked for and fetched, so that it is fetched once.
    pub fn turn(&self, repository: &str, diff_id: &Digest) -> Arc<Turn> {
        let mut turns = lock(&self.turns);
        turns.retain(|_, turn| Arc::strong_count(turn) > 1);
        turns.entry((repository.to_owned(), diff_id.clone())).or_default().clone()
    }

    /// Unpacks a tar, which may be compressed, into a new folder. It blocks.
    pub fn unpack(&self, tar: impl Read, expected: Option<&Digest>, budget: &Budget) -> Result<Layer> {
        let folder = self.folder(Uuid::new_v4());
        let files = folder.path.join(FILES);
        fs::create_dir_all(&files).map_err(|cause| Error::during("create a layer's folder", cause))?;
        let facts = unpack::unpack(tar, &files, Ownership::of_this_process()?, &self.trash, budget)?;
        match expected {
            Some(expected) if *expected != facts.diff_id => Err(Error::Invalid(format!(
                "a layer's digest is {} where the image says {expected}: it is damaged, so build or push it again",
                facts.diff_id
            ))),
            _ => Ok(Layer { facts, folder }),
        }
    }

    /// A file with no name, on the layers' disk.
    pub fn scratch_file(&self) -> Result<File> {
        tempfile::tempfile_in(&self.path).map_err(|cause| Error::during("create a scratch file", cause))
    }

    /// Makes every layer last through a loss of power. One call is far quicker than one for each file.
    pub fn sync(&self) -> Result<()> {
        let synced = File::open(&self.path).and_then(|folder| Ok(rustix::fs::syncfs(folder)?));
        synced.map_err(|cause| Error::during("write the layers to the disk", cause))
    }
}
