//! Which commits the agent started with, so that its work is not applied in an unrelated repository.
//!
//! A pack begins with its commits, newest first, and its index says where each object lies. So this needs no git, and
//! inflates nothing. The list may end in other objects, which the reader tells apart.

use std::collections::BinaryHeap;
use std::fs;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::WORKSPACE;
use crate::files::open_regular;

pub const PATH: &str = "/.towline/history";

/// A repository that is more commits behind has to fetch first.
const IDS_MAX: usize = 5000;
const PACKS_MAX: usize = 16;
/// How much of one pack's index is looked at.
const OBJECTS_MAX: u32 = 1 << 24;
const LIST_BYTES_MAX: u64 = 1 << 20;

/// The magic number and version of an index. 256 counts follow, the last of which is of all the objects.
const INDEX_HEADER: [u8; 8] = *b"\xfftOc\0\0\0\x02";
const IDS_START: u64 = 8 + 256 * 4;

pub fn record() -> io::Result<()> {
    fs::write(PATH, find())
}

/// Each id with a space before it.
pub fn load() -> String {
    // Towline 0.1 recorded none, and the repository still has the commits that it began with.
    read(Path::new(PATH)).unwrap_or_else(|_| find())
}

fn read(path: &Path) -> io::Result<String> {
    io::read_to_string(open_regular(path)?.0.take(LIST_BYTES_MAX))
}

fn find() -> String {
    let git = Path::new(WORKSPACE).join(".git");
    let packs = fs::read_dir(git.join("objects/pack")).into_iter().flatten().flatten().map(|entry| entry.path());
    let indexes: Vec<_> =
        packs.filter(|path| path.extension().is_some_and(|end| end == "idx")).take(PACKS_MAX).collect();
    // An archive that Towline did not pack may have its commits loose.
    let head = read(&git.join("HEAD")).and_then(|head| match head.strip_prefix("ref:") {
        Some(branch) => read(&git.join(branch.trim())),
        None => Ok(head),
    });
    let head = head.ok().map(|id| id.trim().to_owned());
    let head = head.filter(|id| matches!(id.len(), 40 | 64) && id.bytes().all(|digit| digit.is_ascii_hexdigit()));
    let packed = indexes.iter().flat_map(|index| first_objects(index, IDS_MAX / indexes.len()).unwrap_or_default());
    head.into_iter().chain(packed).map(|id| format!(" {id}")).collect()
}

/// An index has the ids in their own order, then a checksum for each, then an offset for each.
fn first_objects(index: &Path, wanted: usize) -> io::Result<Vec<String>> {
    let (file, _) = open_regular(index)?;
    let mut header = [0; IDS_START as usize];
    file.read_exact_at(&mut header, 0)?;
    let count = header.last_chunk().filter(|_| header.starts_with(&INDEX_HEADER)).ok_or(io::ErrorKind::InvalidData)?;
    let count = u32::from_be_bytes(*count);
    // A pack is named by a hash of the repository's kind.
    let is_sha256 = index.file_stem().is_some_and(|name| name.len() == "pack-".len() + 64);
    let id_bytes: u64 = if is_sha256 { 32 } else { 20 };

    let mut offsets = BufReader::new(&file);
    offsets.seek(SeekFrom::Start(IDS_START + u64::from(count) * (id_bytes + 4)))?;
    let mut first = BinaryHeap::new();
    for number in 0..count.min(OBJECTS_MAX) {
        let mut offset = [0; 4];
        offsets.read_exact(&mut offset)?;
        let object = (u32::from_be_bytes(offset), number);
        if first.len() < wanted {
            first.push(object);
        } else if let Some(mut last) = first.peek_mut().filter(|last| object < **last) {
            *last = object;
        }
    }
    let id = |(_, number): (u32, u32)| {
        let mut id = [0; 32];
        let id = &mut id[..id_bytes as usize];
        file.read_exact_at(id, IDS_START + u64::from(number) * id_bytes)?;
        Ok(id.iter().map(|byte| format!("{byte:02x}")).collect())
    };
    first.into_sorted_vec().into_iter().map(id).collect()
}
