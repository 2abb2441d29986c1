//! The archive of a root's changes: a header line, then records, each file's followed by its data.
//!
//! It is not a tar, which has no deletions and rounds times to seconds. It is stored, so a change to [`Record`] needs a
//! new header. The sandbox's commands can alter it, but unpacking does nothing that they could not do themselves.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::OsString;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, SeekFrom, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

const HEADER: &[u8; 17] = b"towline rootfs 1\n";
const RECORD_BYTES_MAX: u32 = 16 << 20;
/// Linux's limit, both for a list of extended attributes and for one value.
const XATTR_BYTES_MAX: usize = 64 << 10;
/// The extended attributes that a sandbox's capabilities can set.
const XATTR_PREFIXES: [&[u8]; 2] = [b"user.", b"system.posix_acl_"];

/// Paths are relative to the root.
#[derive(Serialize, Deserialize)]
enum Record {
    Remove(OsString),
    Create(OsString, Content, Attributes),
    HardLink { path: OsString, original: OsString },
    End,
}

#[derive(Serialize, Deserialize)]
enum Content {
    Folder,
    /// The extents are the offsets and lengths of its data. The rest is holes.
    File {
        size: u64,
        extents: Vec<(u64, u64)>,
    },
    Symlink(OsString),
    Fifo,
}

#[derive(Serialize, Deserialize)]
struct Attributes {
    mode: u32,
    owner: u32,
    group: u32,
    modified: (i64, i64),
    xattrs: Vec<(Vec<u8>, Vec<u8>)>,
}

/// In `changed`, a folder must come before what is in it. Sockets are left out, since they die with their process.
pub(super) fn pack(archive: File, root: &Path, removed: &[PathBuf], changed: &[PathBuf]) -> io::Result<File> {
    let mut archive = BufWriter::new(archive);
    archive.write_all(HEADER)?;
    // Removals go first, while no symlink of the sandbox's can lead one astray.
    removed.iter().try_for_each(|path| write_record(&mut archive, &Record::Remove(path.into())))?;
    let mut linked = HashMap::new();
    for path in changed {
        let absolute = root.join(path);
        let status = absolute.symlink_metadata()?;
        let kind = status.file_type();
        if !(kind.is_dir() || kind.is_file() || kind.is_symlink() || kind.is_fifo()) {
            continue;
        }
        if !kind.is_dir() && status.nlink() > 1 {
            match linked.entry((status.dev(), status.ino())) {
                Entry::Vacant(first) => drop(first.insert(path)),
                Entry::Occupied(first) => {
                    write_record(&mut archive, &Record::HardLink { path: path.into(), original: first.get().into() })?;
                    continue;
                }
            }
        }
        pack_entry(&mut archive, path, &absolute, &status)?;
    }
    write_record(&mut archive, &Record::End)?;
    Ok(archive.into_inner()?)
}

fn pack_entry(archive: &mut BufWriter<File>, path: &Path, absolute: &Path, status: &Metadata) -> io::Result<()> {
    let attributes = Attributes::read(absolute, status);
    let create = |content| write_record(archive, &Record::Create(path.into(), content, attributes));
    match FileType::from_raw_mode(status.mode()) {
        FileType::Directory => create(Content::Folder),
        FileType::Symlink => create(Content::Symlink(absolute.read_link()?.into())),
        FileType::Fifo => create(Content::Fifo),
        _ => {
            let mut file = File::open(absolute)?;
            let extents = extents(&file, status.size())?;
            create(Content::File { size: status.size(), extents: extents.clone() })?;
            extents.into_iter().try_for_each(|(offset, length)| {
                file.seek(io::SeekFrom::Start(offset))?;
                copy_exactly(&mut file, archive, length)
            })
        }
    }
}

fn extents(file: &File, size: u64) -> io::Result<Vec<(u64, u64)>> {
    let mut extents = Vec::new();
    let mut end = 0;
    while end < size {
        let start = match rustix::fs::seek(file, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => break,
            // The file system cannot tell.
            Err(Errno::INVAL) => return Ok(vec![(0, size)]),
            found => found?,
        };
        end = rustix::fs::seek(file, SeekFrom::Hole(start))?;
        extents.push((start, end - start));
    }
    Ok(extents)
}

/// It stops at the first failure.
pub(super) fn unpack(archive: File, root: &Path) -> io::Result<()> {
    let mut archive = BufReader::new(archive);
    let mut header = [0; HEADER.len()];
    archive.read_exact(&mut header)?;
    if header != *HEADER {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut folders = Vec::new();
    loop {
        match read_record(&mut archive)? {
            Record::Remove(path) => remove(&root.join(path))?,
            Record::HardLink { path, original } => fs::hard_link(root.join(original), vacated(root.join(path))?)?,
            Record::Create(path, content, attributes) => {
                let path = root.join(path);
                create(&path, &content, &mut archive)?;
                match content {
                    Content::Folder => folders.push((path, attributes)),
                    _ => attributes.apply(&path)?,
                }
            }
            // Filling a folder changes its time, and its default ACL would pass to what is put in it.
            Record::End => return folders.iter().try_for_each(|(path, attributes)| attributes.apply(path)),
        }
    }
}

fn create(path: &Path, content: &Content, archive: &mut BufReader<File>) -> io::Result<()> {
    match content {
        Content::Folder if path.symlink_metadata().is_ok_and(|status| status.is_dir()) => Ok(()),
        Content::Folder => fs::create_dir(vacated(path)?),
        Content::Symlink(target) => symlink(target, vacated(path)?),
        Content::Fifo => Ok(rustix::fs::mknodat(CWD, vacated(path)?, FileType::Fifo, Mode::RUSR, 0)?),
        Content::File { size, extents } => {
            let mut file = File::create_new(vacated(path)?)?;
            for &(offset, length) in extents {
                file.seek(io::SeekFrom::Start(offset))?;
                copy_exactly(archive, &mut file, length)?;
            }
            file.set_len(*size)
        }
    }
}

/// Makes room for a new entry.
fn vacated<P: AsRef<Path>>(path: P) -> io::Result<P> {
    remove(path.as_ref())?;
    // A sandbox that is not pinned to a digest may wake on an image that lacks the folder.
    path.as_ref().parent().map(fs::create_dir_all).transpose()?;
    Ok(path)
}

fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(status) if status.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

impl Attributes {
    fn read(path: &Path, status: &Metadata) -> Self {
        let mut names = Vec::with_capacity(XATTR_BYTES_MAX);
        rustix::fs::llistxattr(path, rustix::buffer::spare_capacity(&mut names)).ok();
        let names = names.split(|byte| *byte == 0).filter(|name| XATTR_PREFIXES.iter().any(|it| name.starts_with(it)));
        let xattrs = names.filter_map(|name| {
            let mut value = Vec::with_capacity(XATTR_BYTES_MAX);
            rustix::fs::lgetxattr(path, name, rustix::buffer::spare_capacity(&mut value)).ok()?;
            Some((name.to_vec(), value))
        });
        Self {
            mode: status.mode(),
            owner: status.uid(),
            group: status.gid(),
            modified: (status.mtime(), status.mtime_nsec()),
            xattrs: xattrs.collect(),
        }
    }

    fn apply(&self, path: &Path) -> io::Result<()> {
        // Before the mode, since it clears the set-user-ID bit.
        lchown(path, Some(self.owner), Some(self.group))?;
        for (name, value) in &self.xattrs {
            rustix::fs::lsetxattr(path, &name[..], value, XattrFlags::empty())?;
        }
        if FileType::from_raw_mode(self.mode) != FileType::Symlink {
            fs::set_permissions(path, Permissions::from_mode(self.mode))?;
        }
        let time = Timespec { tv_sec: self.modified.0, tv_nsec: self.modified.1 };
        let times = Timestamps { last_access: time, last_modification: time };
        Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

fn write_record(archive: &mut impl Write, record: &Record) -> io::Result<()> {
    let bytes = postcard::to_stdvec(record).map_err(io::Error::other)?;
    let length = u32::try_from(bytes.len()).ok().filter(|length| *length <= RECORD_BYTES_MAX);
    archive.write_all(&length.ok_or(io::ErrorKind::FileTooLarge)?.to_le_bytes())?;
    archive.write_all(&bytes)
}

fn read_record(archive: &mut impl Read) -> io::Result<Record> {
    let mut length = [0; size_of::<u32>()];
    archive.read_exact(&mut length)?;
    let mut bytes = vec![0; u32::from_le_bytes(length).min(RECORD_BYTES_MAX) as usize];
    archive.read_exact(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

fn copy_exactly(from: &mut impl Read, to: &mut impl Write, length: u64) -> io::Result<()> {
    if io::copy(&mut from.take(length), to)? == length { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}
