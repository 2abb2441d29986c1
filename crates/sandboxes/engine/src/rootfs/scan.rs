//! An index of a tree: each path, with a fingerprint that any change to it alters. No file is read.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub(super) struct Index {
    /// Each folder's relative path, and then its children's names and fingerprints. The image's index is held for
    /// the container's whole life, so it is packed: about 25 bytes an entry.
    listings: Vec<Box<[u8]>>,
    /// The sum of all the fingerprints.
    pub checksum: u64,
    /// False if a path was too long to be reached.
    pub is_complete: bool,
}

type Listing<'a> = (&'a [u8], Vec<(&'a [u8], u64)>);

impl Index {
    pub fn of(root: &Path, excluded: &HashSet<PathBuf>) -> io::Result<Self> {
        Self::visiting(root, excluded, |_, _| {})
    }

    /// Also gives each entry to `visit`, with its absolute path.
    pub fn visiting(
        root: &Path,
        excluded: &HashSet<PathBuf>,
        mut visit: impl FnMut(&Path, &Metadata),
    ) -> io::Result<Self> {
        let mut index = Self { listings: Vec::new(), checksum: 0, is_complete: true };
        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            let mut children = Vec::new();
            for entry in fs::read_dir(root.join(&folder))? {
                let entry = entry?;
                let absolute = entry.path();
                let is_too_long = absolute.as_os_str().len() >= libc::PATH_MAX as usize;
                index.is_complete &= !is_too_long;
                if is_too_long || excluded.contains(&absolute) {
                    continue;
                }
                let status = entry.metadata()?;
                visit(&absolute, &status);
                let fingerprint = fingerprint(&absolute, &status);
                index.checksum = index.checksum.wrapping_add(fingerprint);
                folders.extend(status.is_dir().then(|| folder.join(entry.file_name())));
                children.push((entry.file_name(), fingerprint));
            }
            let children = children.iter().map(|(name, fingerprint)| (name.as_bytes(), *fingerprint)).collect();
            let listing: Listing = (folder.as_os_str().as_bytes(), children);
            index.listings.push(postcard::to_stdvec(&listing).map_err(io::Error::other)?.into());
        }
        Ok(index)
    }

    /// Paths are relative to the root. A folder comes before what is in it.
    pub fn entries(&self) -> impl Iterator<Item = (PathBuf, u64)> {
        self.listings.iter().flat_map(|listing| {
            let (folder, children): Listing = postcard::from_bytes(listing).expect("this process packed it");
            let folder = Path::new(OsStr::from_bytes(folder));
            children.into_iter().map(move |(name, fingerprint)| (folder.join(OsStr::from_bytes(name)), fingerprint))
        })
    }
}

/// The mode and owner count too, since a change within one clock tick of the last leaves the change time as it was.
fn fingerprint(path: &Path, status: &Metadata) -> u64 {
    let mut hasher = DefaultHasher::new();
    (towline_init::fingerprint(path, status), status.mode(), status.uid(), status.gid()).hash(&mut hasher);
    hasher.finish()
}
