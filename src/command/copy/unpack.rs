//! Unpacks a tar that a sandbox has made, and that may therefore say anything.
//!
//! Each folder is opened from the one above it, never through a symlink. Each other entry is made under a new name and
//! then renamed, so a link that is in its place is replaced, and not written through.

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{
    AtFlags, Mode, OFlags, fchmod, fstat, linkat, mkdirat, openat, renameat, statat, symlinkat, unlinkat,
};
use rustix::io::Errno;
use tar::{Archive, Entry, EntryType};

use super::left_out::LeftOut;

const ENTRIES_MAX: usize = 5_000_000;
const PATH_BYTES_MAX: usize = 4096;
/// What may come between two files' contents, or after the last. The parser keeps long names in memory.
const HEADER_BYTES_MAX: u64 = 1 << 20;
/// The owner's rights, which a folder needs while it is filled.
const FILLING_MODE: u32 = 0o700;

pub struct Destination {
    /// The user has named it, so it may be reached through symlinks.
    pub folder: PathBuf,
    /// The folder in it that is made or added to. With none, the entries go into `folder` itself.
    pub name: Option<OsString>,
}

pub fn unpack(archive: impl Read, to: &Destination) -> Result<LeftOut> {
    let base = rustix::fs::open(&to.folder, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    let base = base.with_context(|| format!("cannot write to the folder {}", to.folder.display()))?;
    let root = to.name.iter().collect();
    let mut unpacker = Unpacker { base, root, read_only: Vec::new(), git_folders: HashMap::new() };
    let mut left_out = LeftOut::default();
    let allowance = Cell::new(HEADER_BYTES_MAX);
    let mut archive = Archive::new(Metered { reader: archive, allowance: &allowance });
    for (index, entry) in archive.entries()?.enumerate() {
        ensure!(index < ENTRIES_MAX, "the folder has more than {ENTRIES_MAX} entries: copy its parts one by one");
        let mut entry = entry?;
        allowance.set(HEADER_BYTES_MAX.saturating_add(entry.size()));
        let path = unpacker.checked(&entry.path()?)?;
        let shown = to.folder.join(&path);
        if unpacker.is_in_users_git_folder(&path) {
            if path.file_name().is_some_and(is_git) {
                left_out.add(&shown, "it is there already, and a sandbox's hooks and settings must not get into it");
            }
        } else if !unpacker.write(&path, &mut entry).with_context(|| format!("cannot write {}", shown.display()))? {
            left_out.add(&shown, "it is a socket, a pipe or a device");
        }
        io::copy(&mut entry, &mut io::sink())?;
        allowance.set(HEADER_BYTES_MAX);
    }
    // The stream's end tells whether `tar` could read everything.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    for (path, mode) in unpacker.read_only.iter().rev() {
        let folder = openat(unpacker.open(path)?, ".", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        fchmod(&folder, Mode::from_raw_mode(fstat(&folder)?.st_mode & mode))?;
    }
    Ok(left_out)
}

struct Unpacker {
    base: OwnedFd,
    /// What every path begins with.
    root: PathBuf,
    /// New folders whose modes can be set only once they are filled.
    read_only: Vec<(PathBuf, u32)>,
    /// Whether each `.git` was there before the copy.
    git_folders: HashMap<PathBuf, bool>,
}

impl Unpacker {
    /// From the base, and of plain names only.
    fn checked(&self, path: &Path) -> Result<PathBuf> {
        ensure!(path.as_os_str().len() <= PATH_BYTES_MAX, "the sandbox sent a path of over {PATH_BYTES_MAX} bytes");
        let mut checked = self.root.clone();
        for part in path.components() {
            match part {
                Component::Normal(name) => checked.push(name),
                Component::CurDir => {}
                _ => bail!("the sandbox sent a path that leads out of the folder: {}", path.display()),
            }
        }
        Ok(checked)
    }

    fn open(&self, folder: &Path) -> Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        folder.iter().try_fold(self.base.try_clone()?, |above, name| match openat(above, name, flags, Mode::empty()) {
            Err(Errno::NOTDIR | Errno::LOOP) => bail!("{} is a symlink or a file here, not a folder", name.display()),
            opened => Ok(opened?),
        })
    }

    fn is_in_users_git_folder(&mut self, path: &Path) -> bool {
        let Some(git) = path.ancestors().filter(|above| above.file_name().is_some_and(is_git)).last() else {
            return false;
        };
        *self
            .git_folders
            .entry(git.into())
            .or_insert_with(|| statat(&self.base, git, AtFlags::SYMLINK_NOFOLLOW).is_ok())
    }

    /// False for a kind of file that is not copied.
    fn write(&mut self, path: &Path, entry: &mut Entry<impl Read>) -> Result<bool> {
        let kind = entry.header().entry_type();
        ensure!(kind.is_dir() || path != self.root, "the sandbox sent something else in place of the folder");
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(true) };
        let parent = self.open(parent)?;
        // With no set-id or sticky bit. The umask takes its share, as it does in `cp -r`.
        let mode = entry.header().mode()? & 0o777;
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        match kind {
            EntryType::Directory => match mkdirat(&parent, name, Mode::from_raw_mode(mode | FILLING_MODE)) {
                Err(Errno::EXIST) => drop(self.open(path)?),
                Err(error) => bail!(error),
                Ok(()) => self.read_only.extend((mode & FILLING_MODE != FILLING_MODE).then(|| (path.into(), mode))),
            },
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => replace(&parent, name, |new| {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut file = File::from(openat(&parent, new, flags, Mode::from_raw_mode(mode))?);
                ensure!(io::copy(entry, &mut file)? == entry.size(), "the sandbox sent only a part of it");
                Ok(())
            })?,
            EntryType::Symlink => replace(&parent, name, |new| Ok(symlinkat(&target, &parent, new)?))?,
            EntryType::Link => {
                let first = self.checked(&target)?;
                let (folder, first) = first.parent().zip(first.file_name()).context("it is a hard link to nothing")?;
                let folder = self.open(folder)?;
                replace(&parent, name, |new| Ok(linkat(&folder, first, &parent, new, AtFlags::empty())?))?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

/// Some file systems ignore letter case.
fn is_git(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case(".git")
}

/// `make` makes the entry under the name that it is given. If that fails, the old entry stands.
fn replace(folder: &OwnedFd, name: &OsStr, make: impl FnOnce(&str) -> Result<()>) -> Result<()> {
    let new = format!(".towline-{}", uuid::Uuid::new_v4().simple());
    let replaced = make(&new).and_then(|()| Ok(renameat(folder, &new, folder, name)?));
    // A rename onto another link to the same file leaves both names.
    let _ = unlinkat(folder, &new, AtFlags::empty());
    replaced
}

/// Fails once more is read than has been allowed.
struct Metered<'a, R> {
    reader: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.reader.read(buffer)?;
        let left = self.allowance.get().checked_sub(length as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("the sandbox sent a tar with an endless header"))?);
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use tar::Header;

    use super::*;

    /// Written with none of the checks that a builder makes. A file holds `new`.
    fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
        let mut tar = tar::Builder::new(Vec::new());
        for &(kind, path, target) in entries {
            let content = if kind.is_file() { "new" } else { "" };
            let mut header = Header::new_gnu();
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.set_link_name_literal(target).unwrap();
            header.set_entry_type(kind);
            header.set_mode(0o6755);
            header.set_size(content.len() as u64);
            header.set_cksum();
            tar.append(&header, content.as_bytes()).unwrap();
        }
        tar.into_inner().unwrap()
    }

    #[test]
    fn nothing_is_written_outside_or_through_a_link() {
        use EntryType::{Directory, Link, Regular, Symlink};
        let top = tempfile::tempdir().unwrap();
        let secret = top.path().join("secret");
        let cases: [(&[_], bool); 11] = [
            (&[(Regular, "../secret", "")], false),
            (&[(Regular, secret.to_str().unwrap(), "")], false),
            (&[(Symlink, "up", ".."), (Regular, "up/secret", "")], false),
            (&[(Symlink, "up", ".."), (Directory, "up", "")], false),
            (&[(Symlink, ".", ".."), (Regular, "secret", "")], false),
            (&[(Link, "hard", "../secret")], false),
            (&[(Symlink, "up", ".."), (Link, "hard", "up/secret")], false),
            (&[(Regular, "planted/secret", "")], false),
            (&[(Symlink, "file", "../secret"), (Regular, "file", "")], true),
            (&[(Regular, "shared", "")], true),
            (&[(Regular, "./.git/config", ""), (Symlink, ".git", "elsewhere")], true),
        ];
        fs::write(&secret, "old").unwrap();
        for (index, (entries, is_taken)) in cases.into_iter().enumerate() {
            let inside = top.path().join(index.to_string());
            fs::create_dir_all(inside.join(".git")).unwrap();
            symlink("..", inside.join("planted")).unwrap();
            fs::hard_link(&secret, inside.join("shared")).unwrap();
            let to = Destination { folder: top.path().into(), name: Some(index.to_string().into()) };
            assert_eq!(unpack(&archive(entries)[..], &to).is_ok(), is_taken, "{entries:?}");
            assert_eq!(fs::read_to_string(&secret).unwrap(), "old", "{entries:?}");
            assert_eq!(fs::read_dir(inside.join(".git")).unwrap().count(), 0);
            assert_eq!(fs::metadata(inside.join("shared")).unwrap().permissions().mode() & 0o7000, 0);
        }
    }

    #[test]
    fn a_cut_stream_leaves_the_old_file_and_an_endless_name_is_refused() {
        let top = tempfile::tempdir().unwrap();
        let to = Destination { folder: top.path().into(), name: None };
        fs::write(top.path().join("a"), "old").unwrap();
        assert!(unpack(&archive(&[(EntryType::Regular, "a", "")])[..513], &to).is_err());
        assert_eq!(fs::read_to_string(top.path().join("a")).unwrap(), "old");
        assert_eq!(fs::read_dir(top.path()).unwrap().count(), 1);

        let mut header = Header::new_gnu();
        header.set_entry_type(EntryType::GNULongName);
        header.set_size(1 << 32);
        header.set_cksum();
        let error = unpack(header.as_bytes().chain(io::repeat(b'a')), &to).err().unwrap();
        assert!(error.to_string().contains("endless header"), "{error}");
    }
}
