//! Turns a layer's tar into a folder in overlayfs's format.

mod tree;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use tar::{Archive, Entry, EntryType};
use towline_embedded::{Attributes, Ownership, Trash};

use self::tree::Tree;
use crate::budget::Budget;
use crate::digest::{Digest, Hashed};
use crate::error::quoted;
use crate::stream::{BUFFER_BYTES, decompressed};
use crate::{Error, Result};

const ENTRIES_MAX: usize = 2_000_000;
/// For the paths of all entries together, since many are remembered until the end.
const PATHS_BYTES_MAX: usize = 256 << 20;
/// Between one file's content and the next, and after the last. Long names and attributes are read into memory.
const HEADERS_BYTES_MAX: u64 = 2 << 20;
const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..opq";

/// It is stored, so a change of shape needs a new version of the catalog.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LayerInfo {
    pub diff_id: Digest,
    pub bytes: u64,
    /// Whether it hides all the layers beneath it.
    pub is_opaque: bool,
}

struct Unpacker<'a> {
    tree: Tree<'a>,
    /// Owners other than root, and folders' modes, which could stand in the way until everything is written.
    postponed: BTreeMap<PathBuf, Attributes>,
    /// They apply only to lower layers, wherever they stand in the tar.
    whiteouts: BTreeSet<PathBuf>,
    opaque: BTreeSet<PathBuf>,
}

/// A reader with a limit on the bytes that it gives.
struct Rationed<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        let overlong = || io::Error::other(format!("it has a header or padding of over {HEADERS_BYTES_MAX} bytes"));
        self.1.set(self.1.get().checked_sub(count as u64).ok_or_else(overlong)?);
        Ok(count)
    }
}

pub(crate) fn unpack(
    tar: impl Read,
    folder: &Path,
    ownership: Ownership,
    trash: &Trash,
    budget: &Budget,
) -> Result<LayerInfo> {
    let tree = Tree::open(folder, ownership, trash, budget).map_err(|cause| Error::during("open a layer", cause))?;
    let mut unpacker =
        Unpacker { tree, postponed: BTreeMap::new(), whiteouts: BTreeSet::new(), opaque: BTreeSet::new() };
    let ration = Cell::new(HEADERS_BYTES_MAX);
    let unreadable = |cause| Error::during("read the layer as a tar", cause);
    let mut archive = Archive::new(Rationed(Hashed::new(decompressed(tar)?), &ration));
    let mut paths_bytes = 0;
    for (count, entry) in archive.entries().map_err(unreadable)?.enumerate() {
        let mut entry = entry.map_err(unreadable)?;
        let path = inside(&entry.path_bytes())?;
        paths_bytes += path.as_os_str().len();
        if count >= ENTRIES_MAX || paths_bytes > PATHS_BYTES_MAX {
            let most = format!("{ENTRIES_MAX} entries, or {PATHS_BYTES_MAX} bytes of paths");
            return Err(Error::Invalid(format!("a layer has more than {most}: split it")));
        }
        unpacker.tree.pay(entry.size())?;
        ration.set(entry.size().saturating_add(HEADERS_BYTES_MAX));
        unpacker.add(&path, &mut entry).map_err(|cause| failed(&path, cause))?;
        io::copy(&mut entry, &mut io::sink()).map_err(unreadable)?;
        ration.set(HEADERS_BYTES_MAX);
    }
    let mut rest = archive.into_inner();
    io::copy(&mut rest, &mut io::sink()).map_err(unreadable)?;

    let Unpacker { tree, postponed, whiteouts, opaque } = unpacker;
    opaque.iter().try_for_each(|path| tree.make_opaque(path).map_err(|cause| failed(path, cause)))?;
    // Inner ones first, so that a folder which is made for one is there when its own turn comes.
    whiteouts.iter().rev().try_for_each(|path| tree.white_out(path).map_err(|cause| failed(path, cause)))?;
    ownership.assign(folder, postponed.into_values().rev().collect())?;
    Ok(LayerInfo { diff_id: rest.0.digest(), bytes: tree.bytes(), is_opaque: opaque.contains(Path::new("/")) })
}

impl Unpacker<'_> {
    fn add(&mut self, path: &Path, entry: &mut Entry<impl Read>) -> io::Result<()> {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
        // Aufs keeps its own records in such folders.
        if parent.iter().any(|part| part.as_bytes().starts_with(WHITEOUT)) {
            return Ok(());
        }
        if let Some(hidden) = name.as_bytes().strip_prefix(WHITEOUT) {
            match hidden {
                b"" | b"." | b".." => return Err(io::Error::other("this whiteout names no file")),
                OPAQUE => self.opaque.insert(parent.to_owned()),
                _ if hidden.starts_with(WHITEOUT) => false,
                _ => self.whiteouts.insert(parent.join(OsStr::from_bytes(hidden))),
            };
            return Ok(());
        }

        let header = entry.header();
        // Some writers leave the numbers blank.
        let uid = header.uid().unwrap_or(0);
        let gid = header.gid().unwrap_or(0);
        let modified = header.mtime().unwrap_or(0);
        let kind = header.entry_type();
        let mode = header.mode()? & 0o7777;
        let is_folder = kind.is_dir() || (kind.is_file() && entry.path_bytes().ends_with(b"/"));
        let target = entry.link_name_bytes().unwrap_or_default().into_owned();
        match kind {
            _ if is_folder => self.tree.add_folder(path)?,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let file = self.tree.add_file(path)?;
                let size = entry.size();
                let mut writer = BufWriter::with_capacity(size.min(BUFFER_BYTES as u64) as usize, &file);
                if io::copy(entry, &mut writer)? != size {
                    return Err(io::Error::other("the archive ends in the middle of it"));
                }
                writer.flush()?;
                self.tree.finish_file(&file, mode, modified)?;
            }
            EntryType::Symlink => self.tree.add_symlink(path, OsStr::from_bytes(&target))?,
            EntryType::Fifo => self.tree.add_fifo(path, mode)?,
            EntryType::Link => self.tree.add_hard_link(path, &inside(&target).map_err(io::Error::other)?)?,
            // A sandbox could not open a device, and one numbered 0 would be a whiteout.
            _ => return Ok(()),
        }
        if is_folder || (uid, gid) != (0, 0) {
            self.postponed
                .insert(path.to_owned(), Attributes { path: path.as_os_str().as_bytes().into(), uid, gid, mode });
        } else {
            self.postponed.remove(path);
        }
        Ok(())
    }
}

/// The absolute path that an entry has in a sandbox.
fn inside(name: &[u8]) -> Result<PathBuf> {
    let mut path = PathBuf::from("/");
    for part in Path::new(OsStr::from_bytes(name)).components() {
        match part {
            Component::Normal(name) => path.push(name),
            Component::ParentDir if !path.pop() => {
                let name = quoted(String::from_utf8_lossy(name));
                return Err(Error::Invalid(format!("the layer's entry {name:?} leads out of the image")));
            }
            _ => {}
        }
    }
    Ok(path)
}

fn failed(path: &Path, cause: io::Error) -> Error {
    Error::during(format_args!("unpack {:?}", quoted(path.display())), cause)
}
