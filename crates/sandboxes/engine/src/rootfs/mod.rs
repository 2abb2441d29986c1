//! Keeps a container's root file system from one container to the next. It runs inside the sandbox, as its proxy.
//!
//! An engine discards a container's writable layer. So the proxy indexes the image before any command runs, archives
//! what differs from it into the sandbox's volume as it exits, and unpacks that at the next start. It exits by itself
//! when the server dies or the engine asks, so only its own sudden death loses anything. The next start notices that.

mod archive;
mod scan;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use self::scan::Index;
use crate::engine::KEPT;

/// In the folder that outlasts the container: the archive, and its successor while that is written.
const CHANGES: &str = "changes";
const NEW_CHANGES: &str = "changes.new";
/// Exists while the archive has every change and the volumes are synced: from the end of a save to the next start.
const SAVED: &str = "saved";
/// Holds [`Rootfs::last_loss`].
const LAST_LOSS: &str = "last-loss";

pub(crate) struct Rootfs {
    root: PathBuf,
    /// Paths that are left alone, with all that is in them.
    excluded: HashSet<PathBuf>,
    folder: PathBuf,
    image: Index,
    /// For [`towline_init::Config::image_files`].
    pub image_files: Vec<u64>,
    /// The checksum of the root as the archive gives it, unless that could not be unpacked.
    archived: Option<u64>,
    /// When a start last found changes lost, in epoch milliseconds.
    pub last_loss: Option<u64>,
}

impl Rootfs {
    /// `root` must be as the image has it. `is_woken` says that the sandbox has had a container before.
    pub fn restore(root: &Path, excluded: HashSet<PathBuf>, folder: &Path, is_woken: bool) -> io::Result<Self> {
        let mut image_files = Vec::new();
        let image = Index::visiting(root, &excluded, |path, status| {
            image_files.extend((!status.is_dir()).then(|| towline_init::fingerprint(path, status)));
        })?;
        image_files.sort_unstable();
        image_files.shrink_to_fit();
        let archived = match File::open(folder.join(CHANGES)) {
            Ok(changes) => {
                archive::unpack(changes, root).and_then(|()| Index::of(root, &excluded)).ok().map(|it| it.checksum)
            }
            Err(error) => (error.kind() == io::ErrorKind::NotFound).then_some(image.checksum),
        };
        let last_loss = if archived.is_none() || (is_woken && !folder.join(SAVED).exists()) {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
            // A full volume must not keep the sandbox from starting, since only its commands can make room.
            fs::create_dir_all(folder).and_then(|()| fs::write(folder.join(LAST_LOSS), now.to_string())).ok();
            Some(now)
        } else {
            fs::read_to_string(folder.join(LAST_LOSS)).ok().and_then(|text| text.parse().ok())
        };
        Ok(Self { root: root.into(), excluded, folder: folder.into(), image, image_files, archived, last_loss })
    }

    /// Call it before the first command. From then on, an end without [`Self::save`] counts as a loss.
    pub fn mark_unsaved(&self) {
        if fs::remove_file(self.folder.join(SAVED)).is_ok() {
            self.sync_folder().ok();
        }
    }

    /// Nothing else may be writing to the root. If it fails, the earlier archive stays if it can.
    pub fn save(&self) -> io::Result<()> {
        let now = Index::of(&self.root, &self.excluded)?;
        fs::create_dir_all(&self.folder)?;
        if Some(now.checksum) != self.archived {
            let mut removed: HashMap<_, _> = self.image.entries().collect();
            let changed = now.entries().filter(|(path, fingerprint)| removed.remove(path) != Some(*fingerprint));
            let changed = Vec::from_iter(changed.map(|(path, _)| path));
            let is_topmost = |path: &&PathBuf| path.parent().is_none_or(|parent| !removed.contains_key(parent));
            let removed = Vec::from_iter(removed.keys().filter(is_topmost).cloned());
            self.replace_archive(&removed, &changed)?;
        }
        self.sync_volumes()?;
        if now.is_complete {
            File::create(self.folder.join(SAVED))?;
        }
        self.sync_folder()
    }

    fn replace_archive(&self, removed: &[PathBuf], changed: &[PathBuf]) -> io::Result<()> {
        let old = self.folder.join(CHANGES);
        let new = self.folder.join(NEW_CHANGES);
        let write = || archive::pack(File::create(&new)?, &self.root, removed, changed)?.sync_all();
        let written = match write() {
            // A claim is only as large as the disk limit, and may not hold both.
            Err(error) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
                fs::remove_file(&old).and_then(|()| write())
            }
            other => other,
        };
        written.and_then(|()| fs::rename(&new, &old)).inspect_err(|_| drop(fs::remove_file(&new)))?;
        self.sync_folder()
    }

    /// Without it, the mark of a saved root could reach the disk before the workspace's own writes.
    fn sync_volumes(&self) -> io::Result<()> {
        let mut synced = HashSet::new();
        for (_, path) in KEPT {
            let volume = match File::open(self.root.join(path.trim_start_matches('/'))) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                volume => volume?,
            };
            if synced.insert(volume.metadata()?.dev()) {
                rustix::fs::syncfs(volume)?;
            }
        }
        Ok(())
    }

    fn sync_folder(&self) -> io::Result<()> {
        File::open(&self.folder)?.sync_all()
    }
}
