//! Lists the files of dependency folders, without their caches and sign-ins.

use std::fs::{self, FileType, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};
use towline_runtime::{During, Error};

use crate::image::credentials;

/// For all that one start brings.
const BYTES_MAX: u64 = 20 << 30;
const ENTRIES_MAX: usize = 1_000_000;
/// What tools keep in `node_modules` and make again. Vite renames its own, which an overlay would refuse.
const CACHES: [&str; 4] = [".cache", ".vite", ".vite-temp", ".vitest"];
/// Python adds to these whenever it runs, and checks each file in them against its source. So they come as they are found.
const BYTECODE: &str = "__pycache__";
/// A file that was written this recently could be written again and keep its time.
const SETTLING_TIME: Duration = Duration::from_millis(20);

pub struct Entry {
    /// From the tree's root.
    pub path: PathBuf,
    pub kind: FileType,
    pub mode: u32,
    /// Of a regular file.
    pub size: u64,
    pub modified: SystemTime,
    inode: u64,
    /// Whether it may change or go while it is copied.
    pub is_volatile: bool,
}

#[derive(Default)]
pub struct Listing {
    /// One for each path that was asked for, which is its first entry. A folder comes before what is in it.
    pub trees: Vec<Vec<Entry>>,
    pub bytes: u64,
    pub withheld: Vec<String>,
}

impl Entry {
    fn new(path: PathBuf, status: &Metadata, is_volatile: bool) -> Self {
        let size = if status.is_file() { status.len() } else { 0 };
        let modified = status.modified().unwrap_or(SystemTime::UNIX_EPOCH);
        Self {
            path,
            kind: status.file_type(),
            mode: status.mode() & 0o777,
            size,
            modified,
            inode: status.ino(),
            is_volatile,
        }
    }

    /// Not its change time, which moves whenever pnpm or uv gives a file of its store another name.
    fn stamp(&self) -> [u64; 4] {
        let nanoseconds = self.modified.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        if self.kind.is_dir() { [0; 4] } else { [self.inode, self.size, nanoseconds, self.mode.into()] }
    }
}

impl Listing {
    pub fn of_dependencies(tree: &Path, paths: &[String]) -> Result<Self, Error> {
        let mut listing = Self::default();
        let mut count = 0;
        let is_asked = |path: &Path| paths.iter().any(|asked| Path::new(asked) == path);
        for top in paths.iter().map(Path::new).filter(|path| !path.ancestors().skip(1).any(is_asked)) {
            let entries = walk(tree, top, |entry| {
                let is_cache = entry.path.parent().is_some_and(|folder| folder.ends_with("node_modules"))
                    && CACHES.iter().any(|name| entry.path.ends_with(name));
                let is_secret =
                    credentials::is_in_dependency(&entry.path, entry.path.parent() == Some(top), entry.kind.is_dir());
                if (is_cache || is_secret) && !is_asked(&entry.path) {
                    listing.withheld.extend(is_secret.then(|| entry.path.to_string_lossy().into_owned()));
                    return Ok(false);
                }
                count += 1;
                listing.bytes = listing.bytes.saturating_add(entry.size);
                if count > ENTRIES_MAX || listing.bytes > BYTES_MAX {
                    return Err(Error::Invalid(format!(
                        "with {}, the folders to bring pass {} GiB or {ENTRIES_MAX} files: pass --no-bring, and --bring for those that fit",
                        top.display(),
                        BYTES_MAX >> 30
                    )));
                }
                Ok(true)
            })?;
            listing.trees.push(entries);
        }
        Ok(listing)
    }

    fn lasting(&self) -> impl Iterator<Item = &Entry> {
        self.trees.iter().flatten().filter(|entry| !entry.is_volatile)
    }

    /// While it stays the same, so do the files.
    pub fn fingerprint(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for entry in self.lasting() {
            bytes.extend_from_slice(entry.path.as_os_str().as_encoded_bytes());
            bytes.push(0);
            bytes.extend_from_slice(entry.stamp().map(u64::to_le_bytes).as_flattened());
        }
        Sha256::digest(bytes).to_vec()
    }

    pub fn first_difference(&self, other: &Self) -> Option<PathBuf> {
        let mut others = other.lasting();
        let differs =
            |own: &&Entry| others.next().is_none_or(|other| (&own.path, own.stamp()) != (&other.path, other.stamp()));
        self.lasting().find(differs).or_else(|| others.next()).map(|entry| entry.path.clone())
    }

    /// Returns when any further write to a file would show in its time.
    pub fn wait_until_settled(&self) {
        if self.lasting().any(|entry| entry.modified.elapsed().is_ok_and(|age| age < SETTLING_TIME)) {
            std::thread::sleep(SETTLING_TIME);
        }
    }
}

pub fn everything(tree: &Path, top: &Path) -> Result<Vec<Entry>, Error> {
    walk(tree, top, |_| Ok(true))
}

/// Folders, regular files and symlinks, in an order that depends only on their names. No symlink is followed.
fn walk(
    tree: &Path,
    top: &Path,
    mut is_wanted: impl FnMut(&Entry) -> Result<bool, Error>,
) -> Result<Vec<Entry>, Error> {
    let status = tree.join(top).symlink_metadata().during_at("bring", top)?;
    let mut entries = vec![Entry::new(top.into(), &status, false)];
    is_wanted(&entries[0])?;
    let mut next = 0;
    while let Some(Entry { path, kind, is_volatile, .. }) = entries.get(next) {
        next += 1;
        if !kind.is_dir() {
            continue;
        }
        let folder = path.clone();
        let in_bytecode = *is_volatile;
        let mut children = Vec::new();
        // What goes meanwhile is missing from the next listing too, or else shows as a difference.
        let listed = match fs::read_dir(tree.join(&folder)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => continue,
            listed => listed.during_at("bring", &folder)?,
        };
        for child in listed {
            let child = child.during_at("bring", &folder)?;
            let name = child.file_name();
            match child.metadata() {
                Err(cause) if cause.kind() == ErrorKind::NotFound => {}
                status => children.push((name, status.during_at("bring", child.path())?)),
            }
        }
        children.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        for (name, status) in children {
            let entry = Entry::new(folder.join(&name), &status, in_bytecode || name == BYTECODE);
            if (status.is_dir() || status.is_file() || status.is_symlink()) && is_wanted(&entry)? {
                entries.push(entry);
            }
        }
    }
    Ok(entries)
}
