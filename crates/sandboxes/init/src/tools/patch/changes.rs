//! The files as a patch leaves them. They are held in memory until the whole patch is known to apply.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use towline_wire::Failure;

use crate::files::{Staged, cannot, open_regular};
use crate::limits::Disk;
use crate::tools::encoding::JUDGED_BYTES_MAX;
use crate::tools::{refusal, shown, write};

const FILE_BYTES_MAX: usize = JUDGED_BYTES_MAX;
/// All the files of one patch.
const TOTAL_BYTES_MAX: usize = 64 << 20;
/// Each is open while the others are written.
const FILES_MAX: usize = 200;

#[derive(Clone)]
pub struct Content {
    pub bytes: Vec<u8>,
    /// `None` for a new file.
    pub permissions: Option<u32>,
}

struct Change {
    /// As the patch names it.
    path: PathBuf,
    /// `None` removes the file.
    content: Option<Content>,
}

/// Each change is under its file's real path, so that two names for one file meet.
#[derive(Default)]
pub struct Changes(BTreeMap<PathBuf, Change>);

/// Changes that are on the disk, and have yet to take their places.
pub struct Prepared(Vec<(PathBuf, Change, Option<Staged>)>);

impl Changes {
    /// Whether anything has this name, with the changes so far.
    pub fn has(&self, path: &Path) -> bool {
        self.0.get(&real(path)).map_or_else(|| path.symlink_metadata().is_ok(), |change| change.content.is_some())
    }

    /// The file, with the changes so far.
    pub fn read(&self, path: &Path) -> Result<Option<Content>, Failure> {
        match self.0.get(&self.target(path)?) {
            Some(change) => Ok(change.content.clone()),
            None => stored(path),
        }
    }

    pub fn write(&mut self, path: &Path, content: Content) -> Result<(), Failure> {
        if content.bytes.len() > FILE_BYTES_MAX {
            return Err(too_large(path));
        }
        self.insert(self.target(path)?, Change { path: path.into(), content: Some(content) })
    }

    /// A symlink is removed itself.
    pub fn remove(&mut self, path: &Path) -> Result<(), Failure> {
        if path.symlink_metadata().is_ok_and(|status| status.is_dir()) {
            return Err(refusal(format!("{} is a directory: remove it in bash", shown(path))));
        }
        self.insert(real(path), Change { path: path.into(), content: None })
    }

    fn insert(&mut self, target: PathBuf, change: Change) -> Result<(), Failure> {
        self.0.insert(target, change);
        let bytes: usize = self.0.values().flat_map(|change| &change.content).map(|content| content.bytes.len()).sum();
        if self.0.len() > FILES_MAX || bytes > TOTAL_BYTES_MAX {
            let mebibytes = TOTAL_BYTES_MAX >> 20;
            return Err(refusal(format!("a patch can change {FILES_MAX} files of {mebibytes} MiB in all: split it")));
        }
        Ok(())
    }

    /// Where `path` leads. A symlink that the patch has removed leads nowhere else.
    fn target(&self, path: &Path) -> Result<PathBuf, Failure> {
        let entry = real(path);
        Ok(if self.0.contains_key(&entry) { entry } else { real(&write::follow(path)?) })
    }

    /// Does all that is likely to fail. If anything does, no trace is left.
    pub fn prepare(self, disk: &Disk) -> Result<Prepared, Failure> {
        let mut made = Vec::new();
        let prepared = self.make_folders(&mut made).and_then(|()| self.stage(disk));
        if prepared.is_err() {
            made.iter().rev().for_each(|folder| drop(fs::remove_dir(folder)));
        }
        prepared
    }

    fn make_folders(&self, made: &mut Vec<PathBuf>) -> Result<(), Failure> {
        for (target, change) in self.0.iter().filter(|(_, change)| change.content.is_some()) {
            let missing: Vec<_> = target.ancestors().skip(1).take_while(|folder| !folder.is_dir()).collect();
            for folder in missing.into_iter().rev() {
                fs::create_dir(folder).map_err(cannot("make the folder of", &change.path))?;
                made.push(folder.into());
            }
        }
        Ok(())
    }

    fn stage(self, disk: &Disk) -> Result<Prepared, Failure> {
        let mut files = Vec::new();
        for (target, change) in self.0 {
            let staged = match &change.content {
                Some(content) => Some(write::stage(disk, &change.path, &target, &content.bytes)?),
                // The same patch has added it.
                None if target.symlink_metadata().is_err() => continue,
                None => {
                    let folder = target.parent().unwrap_or(&target);
                    rustix::fs::access(folder, Access::WRITE_OK).map_err(cannot("remove", &change.path))?;
                    None
                }
            };
            files.push((target, change, staged));
        }
        // Removals come last, so that a move which fails halfway loses nothing.
        files.sort_by_key(|(_, _, staged)| staged.is_none());
        Ok(Prepared(files))
    }
}

impl Prepared {
    pub fn commit(self) -> Result<(), Failure> {
        let mut done = Vec::new();
        for (target, Change { path, content }, staged) in self.0 {
            let permissions = content.and_then(|content| content.permissions).map(Permissions::from_mode);
            let committed = match staged {
                None => fs::remove_file(&target),
                Some(staged) => staged.file.try_clone().and_then(|file| {
                    staged.commit()?;
                    permissions.map_or(Ok(()), |permissions| file.set_permissions(permissions))
                }),
            };
            if let Err(error) = committed {
                let changed = if done.is_empty() { "no file".into() } else { format!("only {}", done.join(", ")) };
                return Err(refusal(format!("cannot change {}: {error}. The patch changed {changed}.", shown(&path))));
            }
            done.push(shown(&path));
        }
        Ok(())
    }
}

/// The file as it is on the disk.
pub fn stored(path: &Path) -> Result<Option<Content>, Failure> {
    let (file, status) = match open_regular(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened.map_err(cannot("read", path))?,
    };
    if status.size > FILE_BYTES_MAX as u64 {
        return Err(too_large(path));
    }
    let mut bytes = Vec::new();
    file.take(status.size).read_to_end(&mut bytes).map_err(cannot("read", path))?;
    Ok(Some(Content { bytes, permissions: Some(status.permissions) }))
}

fn too_large(path: &Path) -> Failure {
    refusal(format!("{} is or would be over {} MiB: use bash", shown(path), FILE_BYTES_MAX >> 20))
}

/// The path with the symlinks resolved in those of its folders that exist.
fn real(path: &Path) -> PathBuf {
    let resolved = |folder: &Path| Some(fs::canonicalize(folder).ok()?.join(path.strip_prefix(folder).ok()?));
    path.ancestors().skip(1).find_map(resolved).unwrap_or_else(|| path.into())
}
