//! Git LFS: the pointers that git stores, and the folder of the objects that they point to.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::git::{self, as_path};
use crate::listing::Listing;
use crate::repository::{Repository, filters_of};
use crate::{Checkout, Error};

/// Its name in git's attributes.
pub const FILTER: &str = "lfs";

/// By the specification, a pointer is smaller.
pub const POINTER_BYTES_MAX: u64 = 1024;

const VERSION: &str = "version https://git-lfs.github.com/spec/v1";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pointer {
    /// The content's SHA-256, as 64 lowercase digits.
    pub oid: String,
    pub size: u64,
}

impl Pointer {
    pub fn parse(blob: &[u8]) -> Option<Self> {
        let text = str::from_utf8(blob).ok().filter(|text| text.starts_with(VERSION))?;
        let value = |key| text.lines().find_map(|line| line.strip_prefix(key));
        let is_oid =
            |oid: &&str| oid.len() == 64 && oid.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        Some(Self { oid: value("oid sha256:").filter(is_oid)?.into(), size: value("size ")?.parse().ok()? })
    }

    /// The pointer to what the file at `path` holds.
    pub fn to_file(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let mut hash = Sha256::new();
        let mut buffer = vec![0; 64 << 10];
        let mut size = 0;
        while let length @ 1.. = file.read(&mut buffer)? {
            hash.update(&buffer[..length]);
            size += length as u64;
        }
        Ok(Self { oid: hex::encode(hash.finalize()), size })
    }

    /// Where its object is, from `.git/lfs`.
    pub fn path(&self) -> String {
        format!("objects/{}/{}/{}", &self.oid[..2], &self.oid[2..4], self.oid)
    }
}

/// The repository's `.git/lfs`, or where the user has moved that.
pub(crate) fn storage(repository: &Repository) -> Result<PathBuf, Error> {
    Ok(repository.common.join(repository.path_setting("lfs.storage")?.unwrap_or_else(|| "lfs".into())))
}

/// Those of the blobs that are pointers, by id.
pub(crate) fn pointers<'a>(
    repository: &Repository,
    ids: impl Iterator<Item = &'a str>,
) -> Result<BTreeMap<String, Pointer>, Error> {
    let ask = |option, ids: Vec<&str>| {
        let input = git::input(ids.iter().flat_map(|id| [id, "\n"]).collect::<String>().as_bytes())?;
        git::run(repository.git("cat-file").arg(option).stdin(input)).map(|output| output.stdout)
    };
    let sizes = ask("--batch-check=%(objectname) %(objectsize)", BTreeSet::from_iter(ids).into_iter().collect())?;
    let sizes = String::from_utf8_lossy(&sizes);
    let sizes = sizes.lines().filter_map(|line| line.split_once(' '));
    let small = sizes.filter_map(|(id, size)| Some((id, size.parse().ok().filter(|size| *size < POINTER_BYTES_MAX)?)));
    let small: Vec<(&str, u64)> = small.collect();
    let contents = ask("--batch=", small.iter().map(|(id, _)| *id).collect())?;
    let mut rest = &contents[..];
    let mut pointers = BTreeMap::new();
    for (id, size) in small {
        // Each has a line feed before and after it.
        let Some(blob) = rest.split_off(..size as usize + 2) else { break };
        pointers.extend(Pointer::parse(&blob[1..=size as usize]).map(|pointer| (id.into(), pointer)));
    }
    Ok(pointers)
}

/// The files of a new clone that are still pointers.
pub struct Pending {
    /// Its `.git/lfs`.
    pub storage: PathBuf,
    /// By what they point to. Each is an absolute path.
    pub files: BTreeMap<Pointer, Vec<PathBuf>>,
}

impl Pending {
    /// Puts the real contents in place of the pointers, from the objects in `storage`. An object that is not what its
    /// pointer says is removed. Returns the files that are still pointers.
    pub fn check_out(self) -> Result<Vec<PathBuf>, Error> {
        let mut left = Vec::new();
        for (pointer, files) in self.files {
            let object = self.storage.join(pointer.path());
            if Pointer::to_file(&object).ok() != Some(pointer) {
                let _ = fs::remove_file(object);
                left.extend(files);
                continue;
            }
            for file in files {
                // The file stays, with its mode.
                let copied =
                    File::open(&object).and_then(|mut object| io::copy(&mut object, &mut File::create(&file)?));
                copied.map_err(Error::scratch(&self.storage))?;
            }
        }
        Ok(left)
    }
}

impl Checkout {
    /// For the repository at `prefix` of a fetched tree. This blocks.
    pub fn pending_lfs(&self, prefix: &[u8]) -> Result<Pending, Error> {
        let repository = self.repository(prefix)?;
        let listing = Listing::of(self.root(), &repository, &repository.git_dir)?;
        let mut pending = Pending { storage: repository.common.join("lfs"), files: BTreeMap::new() };
        if !listing.paths.iter().any(|path| path.ends_with(b".gitattributes")) {
            return Ok(pending);
        }
        let ids: BTreeMap<_, _> =
            listing.tracked_files().map(|(path, id)| (path, String::from_utf8_lossy(id))).collect();
        let mut filtered = filters_of(repository.git("check-attr"), ids.keys().copied())?;
        filtered.retain(|(_, name)| name == FILTER);
        let pointers = pointers(&repository, filtered.iter().map(|(path, _)| &*ids[&path[..]]))?;
        for (path, _) in filtered {
            let file = repository.root.join(as_path(&path));
            let is_plain = file.canonicalize().is_ok_and(|real| real == file);
            if let Some(pointer) = pointers.get(&*ids[&path[..]]).filter(|_| is_plain) {
                pending.files.entry(pointer.clone()).or_default().push(file);
            }
        }
        Ok(pending)
    }
}
