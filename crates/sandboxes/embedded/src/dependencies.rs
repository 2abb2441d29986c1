//! Copies of the user's dependency folders. One is made for each state of them, never changes, and is shared by agents.
//!
//! A copy is named after its working tree and that state. Its two folders each look like a sandbox's root:
//!
//! - `shared` becomes the lower layer of an overlay, and so costs an agent nothing until it writes there.
//! - `own` is copied into each root. It has the small folders, since an overlay cannot rename a folder that a lower layer
//!   has, and `git mv` of a package would fail if its few links in `node_modules` were there.

mod listing;
mod write;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use sha2::{Digest, Sha256};
use towline_runtime::{During, Error};

use self::listing::Listing;
use crate::ids::Ids;
use crate::private_folder;
use crate::trash::Trash;

pub(crate) const SHARED: &str = "shared";
const OWN: &str = "own";
/// It has the copy's size, and is written last.
const SIZE_FILE: &str = "bytes";
/// A copy that is being made, and one with no files that stands in for any that is lost.
const DRAFT: &str = ".draft";
const EMPTY: &str = ".empty";

/// How often a copy is begun again because its source has changed meanwhile.
const ATTEMPTS_MAX: usize = 3;
/// A path with less than both of these is small.
const SMALL_ENTRIES: usize = 256;
const SMALL_BYTES: u64 = 4 << 20;
/// For all the small paths that each root gets a copy of.
const OWN_ENTRIES_MAX: usize = 8192;
/// What a copy must leave free.
const RESERVE_BYTES: u64 = 1 << 30;

/// Every method blocks.
pub struct DependencyCopies {
    folder: PathBuf,
    trash: Trash,
    /// Held while a copy is made.
    drafting: Mutex<()>,
}

pub struct Copied {
    pub name: String,
    pub is_new: bool,
    /// The files in it that may hold a sign-in, and were left out.
    pub withheld: Vec<String>,
}

fn hexadecimal(digest: &[u8]) -> String {
    hex::encode(&digest[..12])
}

impl DependencyCopies {
    /// Makes the folder if it is absent, and removes what a killed server left half-made.
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let folder = private_folder(folder)?;
        let trash = Trash::open(&folder.join(".trash"))?;
        trash.put(&folder.join(DRAFT))?;
        Ok(Self { folder, trash, drafting: Mutex::default() })
    }

    /// Finds or makes the copy of `paths`, which are from `tree`. None of them lies in another, but for files that are
    /// wanted although they may hold a sign-in.
    pub fn copy(&self, tree: &Path, paths: &[String]) -> Result<Copied, Error> {
        let of_tree = hexadecimal(&Sha256::digest(tree.as_os_str().as_encoded_bytes()));
        let mut listing = Listing::of_dependencies(tree, paths)?;
        let mut changed = PathBuf::new();
        for _ in 0..ATTEMPTS_MAX {
            let name = format!("{of_tree}-{}", hexadecimal(&listing.fingerprint()));
            let target = self.folder.join(&name);
            let copied = |is_new| Copied { name: name.clone(), is_new, withheld: listing.withheld.clone() };
            if target.exists() {
                return Ok(copied(false));
            }
            let _alone = self.drafting.lock().unwrap_or_else(PoisonError::into_inner);
            if target.exists() {
                return Ok(copied(false));
            }
            let draft = self.folder.join(DRAFT);
            let written = self.write_draft(tree, &listing, &draft);
            let again = Listing::of_dependencies(tree, paths);
            if let (Ok(()), Ok(None)) = (&written, again.as_ref().map(|again| again.first_difference(&listing))) {
                fs::rename(&draft, &target)
                    .and_then(|()| File::open(&self.folder)?.sync_all())
                    .during_at("keep", &target)?;
                return Ok(copied(true));
            }
            self.trash.put(&draft)?;
            let again = again?;
            match again.first_difference(&listing) {
                Some(path) => changed = path,
                None => written?,
            }
            listing = again;
        }
        Err(Error::Invalid(format!(
            "{} keeps changing while it is being read: wait for the install to end, or pass --no-bring",
            changed.display()
        )))
    }

    fn write_draft(&self, tree: &Path, listing: &Listing, draft: &Path) -> Result<(), Error> {
        let disk = rustix::fs::statvfs(&self.folder).during_at("measure", &self.folder)?;
        if disk.f_bavail.saturating_mul(disk.f_frsize) < listing.bytes + RESERVE_BYTES {
            return Err(Error::Invalid(format!(
                "the data folder's disk has no room for {} MiB of dependency folders: run `towline prune`, or pass --no-bring",
                listing.bytes >> 20
            )));
        }
        self.trash.put(draft)?;
        fs::create_dir(draft).during_at("create", draft)?;
        listing.wait_until_settled();
        let owner = Ids::of_this_process()?.root();
        let mut own_entries_left = OWN_ENTRIES_MAX;
        for entries in &listing.trees {
            let is_small =
                entries.len() < SMALL_ENTRIES && entries.iter().map(|entry| entry.size).sum::<u64>() < SMALL_BYTES;
            let left = own_entries_left.checked_sub(entries.len()).filter(|_| is_small);
            own_entries_left = left.unwrap_or(own_entries_left);
            let workspace = Path::new(if left.is_some() { OWN } else { SHARED }).join("workspace");
            write::folders(draft, &workspace.join(entries[0].path.parent().unwrap_or(Path::new(""))), owner)?;
            write::entries(tree, &draft.join(workspace), entries, owner)?;
        }
        let sync = || -> io::Result<()> {
            fs::write(draft.join(SIZE_FILE), listing.bytes.to_string())?;
            Ok(rustix::fs::syncfs(File::open(draft)?)?)
        };
        sync().during_at("sync", draft)
    }

    /// The folder of a copy. For one that is lost it is an empty one, so that the agent's own files still open.
    pub fn path(&self, name: &str) -> Result<PathBuf, Error> {
        let path = self.folder.join(name);
        if path.exists() {
            return Ok(path);
        }
        tracing::warn!("a sandbox starts without its dependency folders, since {} is gone", path.display());
        write::folders(&self.folder, &Path::new(EMPTY).join(SHARED), Ids::of_this_process()?.root())?;
        Ok(self.folder.join(EMPTY))
    }

    /// Each copy's name and size.
    pub fn list(&self) -> Result<Vec<(String, u64)>, Error> {
        let entries = fs::read_dir(&self.folder).during_at("list", &self.folder)?;
        let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        let size = |name: &str| fs::read_to_string(self.folder.join(name).join(SIZE_FILE)).ok()?.parse().ok();
        Ok(names.filter(|name| !name.starts_with('.')).map(|name| (name.clone(), size(&name).unwrap_or(0))).collect())
    }

    /// Whether two copies are of the same working tree.
    pub fn are_related(one: &str, other: &str) -> bool {
        one.split('-').next() == other.split('-').next()
    }

    /// No sandbox may be using it. The deleting goes on in the background.
    pub fn remove(&self, name: &str) -> Result<(), Error> {
        self.trash.put(&self.folder.join(name))
    }
}

/// Gives a new root what it does not get from a lower layer: the copy's small paths, and with `is_whole` all of them.
pub(crate) fn copy_into_root(copy: &Path, root: &Path, is_whole: bool, owner: (u32, u32)) -> Result<(), Error> {
    for part in [OWN].into_iter().chain(is_whole.then_some(SHARED)).map(|part| copy.join(part)) {
        match part.join("workspace").symlink_metadata() {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            _ => write::entries(&part, root, &listing::everything(&part, Path::new("workspace"))?, owner)?,
        }
    }
    Ok(())
}
