//! A folder of the host, or a volume, that a sandbox finds at a path of the caller's choice.

use std::fs;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use crate::environment::{WORKSPACE, is_reserved};
use crate::error::Error;

/// A target's length. It is the kernel's limit on a path.
const TARGET_BYTES_MAX: usize = 4095;

#[derive(Clone, Debug)]
pub struct Mount {
    pub source: MountSource,
    pub target: PathBuf,
}

#[derive(Clone, Debug)]
pub enum MountSource {
    Folder(PathBuf),
    /// The volume counts as mounted while `files` is held.
    Volume {
        files: Arc<PathBuf>,
        inside: Vec<String>,
        bytes: u64,
    },
}

impl Mount {
    /// Lends a folder or a file of the host, read-only.
    pub fn folder(source: &Path, target: &Path) -> Result<Mount, Error> {
        let refuse = |why: &str| Error::Invalid(format!("cannot mount {source:?}: {why}"));
        if !source.is_absolute() {
            return Err(refuse("give its full path on the server"));
        }
        let canonical = fs::canonicalize(source).map_err(|cause| refuse(&format!("on the server: {cause}")))?;
        if canonical.to_str().is_none() || !(canonical.is_dir() || canonical.is_file()) {
            return Err(refuse("give a folder or a regular file, whose path is in UTF-8"));
        }
        // Its /proc would lead to the server's environment, and to the data folder.
        if is_reserved(&canonical) {
            return Err(refuse("it would show the host's processes or devices, so give a folder of files"));
        }
        let mount = Mount::new(MountSource::Folder(canonical), target)?;
        if mount.target == Path::new(WORKSPACE) {
            return Err(refuse(&format!("{WORKSPACE} must stay writable, so mount it inside or beside that")));
        }
        Ok(mount)
    }

    pub fn new(source: MountSource, target: &Path) -> Result<Mount, Error> {
        let refuse = |why: &str| Err(Error::Invalid(format!("cannot mount at {target:?}: {why}")));
        let is_text = target.to_str().is_some_and(|text| text.len() <= TARGET_BYTES_MAX && !text.contains('\0'));
        if !is_text || !target.is_absolute() || target.components().any(|part| part == Component::ParentDir) {
            return refuse(&format!("give a full path in UTF-8, without .., of up to {TARGET_BYTES_MAX} bytes"));
        }
        if is_reserved(target) {
            return refuse("the sandbox needs its own files there, so choose another path");
        }
        Ok(Mount { source, target: target.components().collect() })
    }
}
