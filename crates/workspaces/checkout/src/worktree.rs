//! Reads listed paths from the disk into an archive, and never through a symlink.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, SeekFrom, Stat};
use rustix::io::Errno;

use crate::archive::{Archive, Attributes};
use crate::git::as_path;
use crate::{Error, manifest};

const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// A FIFO that takes a file's place at the last moment must not block the open.
const FILE: OFlags = OFlags::NONBLOCK.union(OFlags::NOCTTY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// The holes of all the sparse files together, which an archive holds as zeros. A default disk takes little more.
const HOLE_BYTES_MAX: u64 = 16 << 30;

/// What has been read of one or more trees.
#[derive(Default)]
pub struct Count {
    /// Regular files and symlinks.
    pub files: u64,
    pub bytes: u64,
    /// FIFOs, sockets and devices.
    pub skipped: Vec<PathBuf>,
    hole_bytes: u64,
}

/// Adds those of `paths` that exist, with their folders. They are sorted, and one that ends in `/` is a bare folder.
pub fn append(
    root: &Path,
    paths: &[Vec<u8>],
    archive: &mut Archive<impl Write>,
    count: &mut Count,
) -> Result<(), Error> {
    let top = fs::open(root, FOLDER, Mode::empty());
    let top = top.map_err(|cause| Error::Folder { path: root.into(), cause: cause.into() })?;
    let mut walk = Walk { root, top, folders: Vec::new(), archive, count, began: SystemTime::now() };
    for path in paths {
        if let Some(name) = walk.descend(path)? {
            walk.add(path, name)?;
        }
    }
    Ok(())
}

struct Walk<'a, 'm, W: Write> {
    root: &'a Path,
    top: OwnedFd,
    /// The open folders above the last path, outermost first. Each name ends in `/`.
    folders: Vec<(&'a [u8], OwnedFd)>,
    archive: &'a mut Archive<'m, W>,
    count: &'a mut Count,
    began: SystemTime,
}

impl<'a, W: Write> Walk<'a, '_, W> {
    fn folder(&self) -> &OwnedFd {
        self.folders.last().map_or(&self.top, |(_, folder)| folder)
    }

    /// Opens the folders above `path`, and returns its name in the last of them.
    fn descend(&mut self, path: &'a [u8]) -> Result<Option<&'a [u8]>, Error> {
        while self.folders.pop_if(|(prefix, _)| !path.starts_with(prefix)).is_some() {}
        loop {
            let start = self.folders.last().map_or(0, |(prefix, _)| prefix.len());
            let rest = &path[start..];
            let Some(length) = rest.iter().position(|&byte| byte == b'/') else {
                return Ok(Some(rest).filter(|name| !name.is_empty()));
            };
            let prefix = &path[..=start + length];
            let opened = fs::openat(self.folder(), &rest[..length], FOLDER, Mode::empty());
            let Some((stat, folder)) = self.present(prefix, opened.and_then(with_stat))? else { return Ok(None) };
            self.archive.folder(prefix, modified(&stat))?;
            self.folders.push((prefix, folder));
        }
    }

    fn add(&mut self, path: &[u8], name: &[u8]) -> Result<(), Error> {
        let stat = fs::statat(self.folder(), name, AtFlags::SYMLINK_NOFOLLOW);
        let Some(stat) = self.present(path, stat)? else { return Ok(()) };
        let attributes = self.attributes(&stat);
        match FileType::from_raw_mode(stat.st_mode) {
            kind @ (FileType::RegularFile | FileType::Symlink) if self.archive.keep(path, attributes.stamp) => {
                self.count.files += 1;
                self.count.bytes += if kind == FileType::Symlink { 0 } else { stat.st_size as u64 };
            }
            FileType::RegularFile => self.add_file(path, name)?,
            FileType::Symlink => {
                if let Some(target) = self.present(path, fs::readlinkat(self.folder(), name, []))? {
                    self.archive.symlink(path, target.as_bytes(), attributes)?;
                    self.count.files += 1;
                }
            }
            // A tracked file has become a folder, whose files are listed as untracked.
            FileType::Directory => {}
            _ => self.count.skipped.push(as_path(path).into()),
        }
        Ok(())
    }

    fn add_file(&mut self, path: &[u8], name: &[u8]) -> Result<(), Error> {
        let opened = fs::openat(self.folder(), name, FILE, Mode::empty());
        let Some((stat, file)) = self.present(path, opened.and_then(with_stat))? else { return Ok(()) };
        if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile {
            self.count.skipped.push(as_path(path).into());
            return Ok(());
        }
        let holes =
            hole_bytes(&file, &stat).map_err(|cause| Error::unreadable(self.root.join(as_path(path)), cause))?;
        self.count.hole_bytes = self.count.hole_bytes.saturating_add(holes);
        if self.count.hole_bytes > HOLE_BYTES_MAX {
            return Err(Error::Sparse { path: self.root.join(as_path(path)), holes });
        }
        let attributes = self.attributes(&stat);
        let location = self.root.join(as_path(path));
        self.count.bytes += self.archive.file(&location, path, File::from(file), stat.st_size as u64, attributes)?;
        self.count.files += 1;
        Ok(())
    }

    fn attributes(&self, stat: &Stat) -> Attributes {
        let executable = Mode::from_raw_mode(stat.st_mode).contains(Mode::XUSR);
        Attributes { executable, modified: modified(stat), stamp: manifest::stamp(stat, self.began) }
    }

    /// `None` for a path that was deleted, or that only a symlink leads to.
    fn present<T>(&self, path: &[u8], result: Result<T, Errno>) -> Result<Option<T>, Error> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            Err(cause) => Err(Error::unreadable(self.root.join(as_path(path)), cause)),
        }
    }
}

/// Few blocks do not prove holes, since a file system may compress. Leaves the file at its start.
fn hole_bytes(file: &OwnedFd, stat: &Stat) -> Result<u64, Errno> {
    let size = stat.st_size as u64;
    if (stat.st_blocks as u64).saturating_mul(512) >= size {
        return Ok(0);
    }
    let mut data_bytes = 0;
    let mut position = 0;
    loop {
        let start = match fs::seek(file, SeekFrom::Data(position)) {
            Ok(start) => start,
            Err(Errno::NXIO) => break,
            // The file system cannot tell.
            Err(_) if position == 0 => return Ok(0),
            Err(cause) => return Err(cause),
        };
        position = fs::seek(file, SeekFrom::Hole(start))?.max(start + 1);
        data_bytes += position - start;
    }
    fs::seek(file, SeekFrom::Start(0))?;
    Ok(size.saturating_sub(data_bytes))
}

fn with_stat(opened: OwnedFd) -> Result<(Stat, OwnedFd), Errno> {
    Ok((fs::fstat(&opened)?, opened))
}

/// Unpacking makes a time of 0 into 1.
fn modified(stat: &Stat) -> u64 {
    stat.st_mtime.try_into().unwrap_or(0).max(1)
}
