//! The folders that hold sandboxes' files. The server makes, measures and moves a root. Once a sandbox has run in one,
//! it opens no file there.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use towline_runtime::{During, Error, Files, HostView, Image, Spec};

use crate::dependencies;
use crate::ids::Ids;
use crate::plan::UPPER;
use crate::private_folder;
use crate::trash::Trash;

const ROOTS: &str = "roots";

/// Whether the folder, which [`EmbeddedRuntime::open`](crate::EmbeddedRuntime::open) takes, has the files of any sandbox.
pub fn keeps_files(sandboxes: &Path) -> Result<bool, Error> {
    match fs::read_dir(sandboxes.join(ROOTS)) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(false),
        roots => Ok(roots.during_at("list", sandboxes.join(ROOTS))?.next().is_some()),
    }
}

/// Whether the folder is on a file system that can be an overlay's upper layer without privileges.
fn takes_overlay(folder: &Path) -> bool {
    const EXT4_XFS_BTRFS: [u32; 3] = [0xef53, 0x5846_5342, 0x9123_683e];
    rustix::fs::statfs(folder).is_ok_and(|disk| EXT4_XFS_BTRFS.contains(&(disk.f_type as u32)))
}

pub(crate) struct Roots {
    folder: PathBuf,
    trash: Trash,
}

impl Roots {
    pub fn open(sandboxes: &Path) -> Result<Roots, Error> {
        let trash = Trash::open(&sandboxes.join("trash"))?;
        Ok(Roots { folder: private_folder(&sandboxes.join(ROOTS))?, trash })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Returns the layers that the root is to lie over, the topmost first.
    pub fn prepare(&self, Spec { name, files, image, .. }: &Spec, ids: Ids) -> Result<Vec<PathBuf>, Error> {
        let root = self.folder.join(name);
        if *files == Files::Kept && image.layers().is_some() && !root.join(UPPER).exists() {
            return Err(Error::FilesGone);
        }
        if *files == Files::Fresh {
            self.remove(name)?;
            fs::create_dir(&root).during_at("create", &root)?;
        }
        // An earlier instance may have given its root away, or locked it.
        let (uid, gid) = ids.root();
        match lchown(&root, Some(uid), Some(gid)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Err(Error::FilesGone),
            other => other.during_at("set the owner of", &root)?,
        }
        fs::set_permissions(&root, Permissions::from_mode(0o755)).during_at("set the mode of", &root)?;
        let Image::Host(HostView { dependencies: Some(copy), .. }) = image else {
            return Ok(image.layers().map(|image| image.layers.clone()).unwrap_or_default());
        };
        let shared = copy.join(dependencies::SHARED);
        if *files == Files::Fresh {
            let is_layered = shared.exists() && takes_overlay(&root);
            let top = if is_layered { root.join(UPPER) } else { root };
            let made = fs::create_dir_all(&top).and_then(|()| lchown(&top, Some(uid), Some(gid)));
            made.and_then(|()| fs::set_permissions(&top, Permissions::from_mode(0o755))).during_at("create", &top)?;
            dependencies::copy_into_root(copy, &top, !is_layered, ids.root())?;
        }
        Ok(Vec::from_iter(self.has_image_layers(name).then_some(shared)))
    }

    pub fn bytes_of(&self, name: &str) -> Option<u64> {
        Some(towline_init::bytes_in(&fs::File::open(self.folder.join(name)).ok()?))
    }

    pub fn remove(&self, name: &str) -> Result<(), Error> {
        self.trash.put(&self.folder.join(name))
    }

    pub fn names(&self) -> Result<Vec<String>, Error> {
        let entries = fs::read_dir(&self.folder).during_at("list", &self.folder)?;
        let entries = entries.collect::<Result<Vec<_>, _>>().during_at("list", &self.folder)?;
        Ok(entries.into_iter().filter_map(|entry| entry.file_name().into_string().ok()).collect())
    }

    pub fn retain(&self, keep: impl Fn(&str) -> bool) -> Result<(), Error> {
        self.names()?.iter().filter(|name| !keep(name)).try_for_each(|name| self.remove(name))
    }

    /// A root over layers has only the overlay's folders. Any other has `/workspace` at its top.
    pub fn has_image_layers(&self, name: &str) -> bool {
        let has = |entry| self.folder.join(name).join(entry).symlink_metadata().is_ok();
        has(UPPER) && !has("workspace")
    }

    /// Writes all that sandboxes have written to the disk. Their overlays are volatile, so they cannot do so themselves.
    pub fn sync(&self) -> Result<(), Error> {
        let folder = fs::File::open(&self.folder).during_at("open", &self.folder)?;
        rustix::fs::syncfs(folder).during_at("sync the disk of", &self.folder)
    }

    pub fn finish_removals(&self) {
        self.trash.empty();
    }
}
