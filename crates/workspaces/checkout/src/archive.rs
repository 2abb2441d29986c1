//! Writes tar entries whose names and link targets are kept byte for byte, and leaves out those that an earlier
//! archive had.

use std::io::{self, BufWriter, Read, Write};
use std::path::Path;
use std::time::UNIX_EPOCH;

use tar::{EntryType, Header};
use xxhash_rust::xxh3::xxh3_64;

use crate::Error;
use crate::manifest::{DELTA_PATH, Manifest, Sent};

/// The size of the writes that the output sees.
const OUTPUT_BUFFER_BYTES: usize = 256 << 10;

/// A file up to this size is read whole before its header is written, so the header is right even if it has shrunk.
const READ_BUFFER_BYTES: usize = 1 << 20;

const BLOCK_BYTES: u64 = 512;

/// The stamp of a folder, and of a file that is named after its content.
pub const UNCHANGING: Option<u64> = Some(0);

/// `tar::Builder` would tidy link targets, refuse some long names that are not UTF-8, and mark an archive as complete
/// when it is dropped after a failure.
pub struct Archive<'a, W: Write> {
    out: BufWriter<W>,
    buffer: Vec<u8>,
    pub earlier: Option<&'a Manifest>,
    /// With what was left out because `earlier` has it.
    pub manifest: Manifest,
}

#[derive(Clone, Copy, Default)]
pub struct Attributes {
    pub executable: bool,
    /// In Unix seconds.
    pub modified: u64,
    /// See [`Sent::stamp`].
    pub stamp: Option<u64>,
}

impl<'a, W: Write> Archive<'a, W> {
    pub fn new(out: W, earlier: Option<&'a Manifest>) -> Self {
        let out = BufWriter::with_capacity(OUTPUT_BUFFER_BYTES, out);
        Self { out, buffer: Vec::with_capacity(READ_BUFFER_BYTES), earlier, manifest: Manifest::default() }
    }

    /// Counts the entry in if the earlier archive has it with this stamp. It then need not be written.
    pub fn keep(&mut self, name: &[u8], stamp: Option<u64>) -> bool {
        let sent = self.earlier.and_then(|earlier| earlier.entries.get(name));
        let Some(sent) = sent.filter(|sent| stamp.is_some() && sent.stamp == stamp) else { return false };
        self.manifest.entries.insert(name.into(), *sent);
        true
    }

    /// `name` ends in `/`.
    pub fn folder(&mut self, name: &[u8], modified: u64) -> Result<(), Error> {
        if self.manifest.entries.contains_key(name) || self.keep(name, UNCHANGING) {
            return Ok(());
        }
        self.manifest.entries.insert(name.into(), Sent { stamp: UNCHANGING, ..Sent::default() });
        self.header(header(EntryType::Directory, 0, Attributes { executable: true, modified, stamp: None }), name)
    }

    pub fn symlink(&mut self, name: &[u8], target: &[u8], with: Attributes) -> Result<(), Error> {
        self.manifest.entries.insert(name.into(), Sent { stamp: with.stamp, ..Sent::default() });
        let mut header = header(EntryType::Symlink, 0, Attributes { executable: true, ..with });
        self.fill(&mut header.as_old_mut().linkname, target, EntryType::GNULongLink)?;
        self.header(header, name)
    }

    /// Adds a file that Towline has made, with the folders above it.
    pub fn made(&mut self, name: &[u8], content: &[u8]) -> Result<(), Error> {
        let with = Attributes { executable: false, modified: now(), stamp: Some(xxh3_64(content)) };
        self.folders_above(name)?;
        if !self.keep(name, with.stamp) {
            self.file(Path::new(""), name, content, content.len() as u64, with)?;
        }
        Ok(())
    }

    /// Adds the file at `path`, whose `name` is made from a hash of its content, with the folders above it.
    pub fn addressed(&mut self, name: &[u8], path: &Path) -> Result<(), Error> {
        self.folders_above(name)?;
        if !self.keep(name, UNCHANGING) {
            let opened = std::fs::File::open(path).and_then(|file| Ok((file.metadata()?.len(), file)));
            let (size, file) = opened.map_err(|cause| Error::unreadable(path, cause))?;
            self.file(path, name, file, size, Attributes { executable: false, modified: now(), stamp: UNCHANGING })?;
        }
        Ok(())
    }

    /// For a `name` that ends in `/`, that folder too.
    pub fn folders_above(&mut self, name: &[u8]) -> Result<(), Error> {
        let ends = name.iter().enumerate().filter(|(_, byte)| **byte == b'/');
        ends.into_iter().try_for_each(|(end, _)| self.folder(&name[..=end], now()))
    }

    /// Adds at most `size` bytes of `file`, which was opened at `path`, and returns the entry's size.
    ///
    /// A large file that shrinks after its header has gone out is made up with zeros, as GNU tar does.
    pub fn file(
        &mut self,
        path: &Path,
        name: &[u8],
        file: impl Read,
        size: u64,
        with: Attributes,
    ) -> Result<u64, Error> {
        let mut file = file.take(size);
        let mut refill = |buffer: &mut Vec<u8>| {
            buffer.clear();
            let read = file.by_ref().take(READ_BUFFER_BYTES as u64).read_to_end(buffer);
            read.map_err(|cause| Error::unreadable(path, cause))
        };
        let first = refill(&mut self.buffer)?;
        let size = if first < READ_BUFFER_BYTES { first as u64 } else { size };
        self.header(header(EntryType::Regular, size, with), name)?;
        let mut written = 0;
        loop {
            self.out.write_all(&self.buffer).map_err(Error::Output)?;
            written += self.buffer.len() as u64;
            if written == size || refill(&mut self.buffer)? == 0 {
                break;
            }
        }
        self.zeros(size.next_multiple_of(BLOCK_BYTES) - written)?;
        self.manifest.entries.insert(name.into(), Sent { stamp: with.stamp, size, modified: with.modified });
        Ok(size)
    }

    /// What is added from here on is no part of the working tree, and no later archive builds on it.
    pub fn close_tree(&mut self) -> Result<Manifest, Error> {
        let manifest = std::mem::take(&mut self.manifest);
        if let Some(earlier) = self.earlier.take() {
            let delta = manifest.delta_from(earlier);
            self.file(Path::new(""), DELTA_PATH.as_bytes(), &delta[..], delta.len() as u64, Attributes::default())?;
        }
        Ok(manifest)
    }

    pub fn finish(mut self) -> Result<(), Error> {
        self.zeros(2 * BLOCK_BYTES)?;
        self.out.flush().map_err(Error::Output)
    }

    fn header(&mut self, mut header: Header, name: &[u8]) -> Result<(), Error> {
        self.fill(&mut header.as_old_mut().name, name, EntryType::GNULongName)?;
        header.set_cksum();
        self.out.write_all(header.as_bytes()).map_err(Error::Output)
    }

    /// A value too long for its field goes ahead of the header, in an entry of the kind `overflow`.
    fn fill(&mut self, field: &mut [u8], value: &[u8], overflow: EntryType) -> Result<(), Error> {
        let fitting = value.len().min(field.len());
        field[..fitting].copy_from_slice(&value[..fitting]);
        if fitting < value.len() {
            let length = value.len() as u64;
            self.header(header(overflow, length + 1, Attributes::default()), b"././@LongLink")?;
            self.out.write_all(value).map_err(Error::Output)?;
            self.zeros((length + 1).next_multiple_of(BLOCK_BYTES) - length)?;
        }
        Ok(())
    }

    fn zeros(&mut self, count: u64) -> Result<(), Error> {
        io::copy(&mut io::repeat(0).take(count), &mut self.out).map(drop).map_err(Error::Output)
    }
}

fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

fn header(kind: EntryType, size: u64, attributes: Attributes) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(if attributes.executable { 0o755 } else { 0o644 });
    header.set_mtime(attributes.modified);
    header.set_uid(0);
    header.set_gid(0);
    header
}
