//! Carries a plan out. Every new file is made in a staging folder first, and then takes its place by one rename.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, linkat, renameat, statat, unlinkat};
use rustix::io::Errno;

use super::blobs::{Blobs, Mode, Version};
use super::step::Step;
use super::tree::{Found, STAGING_NAME, Stamp, Tree};
use super::{Error, cannot};
use crate::git::as_path;

/// A scratch folder on the working tree's file system, so that a rename from it is atomic.
pub struct Staging(PathBuf);

impl Staging {
    /// Removes what a killed apply has left.
    pub fn new(root: &Path, records: &Path) -> Result<Self, Error> {
        let folder = if records.starts_with(root) { records.join("staging") } else { root.join(STAGING_NAME) };
        match fs::remove_dir_all(&folder) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(cannot("remove", &folder)(error)),
            _ => Ok(Self(folder)),
        }
    }

    pub fn write(self, tree: &Tree, blobs: &Blobs, steps: &[Step]) -> Result<(), Error> {
        let mut steps: Vec<_> = steps.iter().filter(|step| step.writes()).collect();
        if steps.is_empty() {
            return Ok(());
        }
        // Deletions go first, to make room where a file becomes a folder or a folder a file.
        steps.sort_by_key(|step| step.result.is_some());
        let written = self.stage(blobs, &steps).and_then(|()| self.swap_all(tree, blobs, &steps));
        if let Err(Error::NotUndone { cause, path, kept }) = written {
            // Moved aside, since the next run clears the staging folder.
            let rescue = self.0.with_extension(std::process::id().to_string());
            let kept = fs::rename(&self.0, &rescue).map_or(kept.clone(), |()| rescue.join(name(&kept)));
            return Err(Error::NotUndone { cause, path, kept });
        }
        let _ = fs::remove_dir_all(&self.0);
        written
    }

    fn new_path(&self, number: usize) -> PathBuf {
        self.0.join(format!("{number}.new"))
    }

    fn old_path(&self, number: usize) -> PathBuf {
        self.0.join(format!("{number}.old"))
    }

    fn stage(&self, blobs: &Blobs, steps: &[&Step]) -> Result<(), Error> {
        // The rule hides the folder from `git status`, should this process be killed.
        let made = fs::create_dir(&self.0).and_then(|()| fs::write(self.0.join(".gitignore"), "*\n"));
        made.map_err(cannot("make", &self.0))?;
        for (number, step) in steps.iter().enumerate() {
            if let Some(result) = &step.result {
                make(&self.new_path(number), blobs, result, step.permissions()).map_err(cannot("write", &step.path))?;
            }
        }
        Ok(())
    }

    fn swap_all(&self, tree: &Tree, blobs: &Blobs, steps: &[&Step]) -> Result<(), Error> {
        for (number, step) in steps.iter().enumerate() {
            let Err(cause) = self.swap(tree, blobs, number, step) else { continue };
            prune(tree, &step.path);
            let undone = steps[..number].iter().enumerate().rev();
            let failed: Vec<_> = undone.filter(|(number, step)| self.undo(tree, *number, step).is_err()).collect();
            return Err(match failed.first() {
                Some((number, step)) => {
                    Error::NotUndone { cause, path: step.path.clone(), kept: self.old_path(*number) }
                }
                None => cannot("write", &step.path)(cause),
            });
        }
        steps.iter().filter(|step| step.result.is_none()).for_each(|step| prune(tree, &step.path));
        Ok(())
    }

    fn swap(&self, tree: &Tree, blobs: &Blobs, number: usize, step: &Step) -> io::Result<()> {
        if matches!(step.found, Found::Folder) {
            for folder in tree.emptied(&step.path, |_| false)?.unwrap_or_default().iter().rev() {
                unlinkat(tree.parent(folder, false)?, name(folder), AtFlags::REMOVEDIR)?;
            }
        }
        let folder = tree.parent(&step.path, true)?;
        let name = name(&step.path);
        let now = match statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => None,
            stat => Some(Stamp::of(&stat?)),
        };
        if now != if let Found::File(_, stamp) = step.found { Some(stamp) } else { None } {
            return Err(io::Error::other("it was changed meanwhile, so try again"));
        }
        let old = self.old_path(number);
        if step.result.is_none() {
            return Ok(renameat(&folder, name, CWD, old)?);
        }
        if let Some(ours) = step.ours()
            && linkat(&folder, name, CWD, &old, AtFlags::empty()).is_err()
        {
            // Some file systems have no hard links.
            make(&old, blobs, ours, step.permissions())?;
        }
        Ok(renameat(CWD, self.new_path(number), &folder, name)?)
    }

    fn undo(&self, tree: &Tree, number: usize, step: &Step) -> io::Result<()> {
        let folder = tree.parent(&step.path, true)?;
        if step.ours().is_some() {
            return Ok(renameat(CWD, self.old_path(number), folder, name(&step.path))?);
        }
        unlinkat(folder, name(&step.path), AtFlags::empty())?;
        prune(tree, &step.path);
        Ok(())
    }
}

fn name(path: &Path) -> &OsStr {
    path.file_name().unwrap_or_default()
}

/// Makes a new file or symlink. A file keeps `permissions`, except for whether it is executable.
pub fn make(path: &Path, blobs: &Blobs, version: &Version, permissions: Option<u32>) -> io::Result<()> {
    let mut content = File::open(blobs.path(version))?;
    if version.mode == Mode::Symlink {
        // One byte more than a target can have, so that the kernel refuses a longer one.
        let mut target = Vec::new();
        io::Read::read_to_end(&mut io::Read::take(content, 4096), &mut target)?;
        return symlink(as_path(&target), path);
    }
    let is_executable = version.mode == Mode::Executable;
    let permissions = permissions.map(|old| match (Mode::of_regular(old) == version.mode, is_executable) {
        (true, _) => old,
        (false, true) => old | 0o100 | (old & 0o444) >> 2,
        (false, false) => old & !0o111,
    });
    let usual = if is_executable { 0o777 } else { 0o666 };
    let mut file = File::options().write(true).create_new(true).mode(permissions.unwrap_or(usual)).open(path)?;
    io::copy(&mut content, &mut file)?;
    if let Some(permissions) = permissions {
        // The umask may have taken some away. A file system with no permissions refuses this.
        let _ = file.set_permissions(Permissions::from_mode(permissions));
    }
    Ok(())
}

/// Removes the folders above `path` that are empty, as git does, but not the one that the user is in.
fn prune(tree: &Tree, path: &Path) {
    let here = std::env::current_dir().unwrap_or_default();
    for folder in path.ancestors().skip(1).take_while(|folder| folder.file_name().is_some()) {
        let remove = |parent| Ok(unlinkat(parent, name(folder), AtFlags::REMOVEDIR)?);
        if tree.root().join(folder) == here || tree.parent(folder, false).and_then(remove).is_err() {
            return;
        }
    }
}
