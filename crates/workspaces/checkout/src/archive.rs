//! Writes tar entries whose names and link targets are kept byte for byte.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use tar::{EntryType, Header};

use crate::Error;
use crate::git::as_path;

/// The size of the writes that the output sees.
const OUTPUT_BUFFER_BYTES: usize = 256 << 10;

/// A file up to this size is read whole before its header is written, so the header is right even if it has shrunk.
const READ_BUFFER_BYTES: usize = 1 << 20;

const BLOCK_BYTES: u64 = 512;

/// `tar::Builder` would tidy link targets, refuse some long names that are not UTF-8, and mark an archive as complete
/// when it is dropped after a failure.
pub struct Archive<W: Write> {
    out: BufWriter<W>,
    buffer: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
pub struct Attributes {
    pub executable: bool,
    /// In Unix seconds.
    pub modified: u64,
}

impl<W: Write> Archive<W> {
    pub fn new(out: W) -> Self {
        Self { out: BufWriter::with_capacity(OUTPUT_BUFFER_BYTES, out), buffer: Vec::with_capacity(READ_BUFFER_BYTES) }
    }

    pub fn folder(&mut self, name: &[u8], modified: u64) -> Result<(), Error> {
        self.header(header(EntryType::Directory, 0, Attributes { executable: true, modified }), name)
    }

    pub fn symlink(&mut self, name: &[u8], target: &[u8], modified: u64) -> Result<(), Error> {
        let mut header = header(EntryType::Symlink, 0, Attributes { executable: true, modified });
        self.fill(&mut header.as_old_mut().linkname, target, EntryType::GNULongLink)?;
        self.header(header, name)
    }

    /// Adds at most `size` bytes of `file`, which is at `name` under `root`, and returns the entry's size.
    ///
    /// A large file that shrinks after its header has gone out is made up with zeros, as GNU tar does.
    pub fn file(&mut self, root: &Path, name: &[u8], file: File, size: u64, with: Attributes) -> Result<u64, Error> {
        let mut file = file.take(size);
        let mut refill = |buffer: &mut Vec<u8>| {
            buffer.clear();
            let read = file.by_ref().take(READ_BUFFER_BYTES as u64).read_to_end(buffer);
            read.map_err(|cause| Error::unreadable(root.join(as_path(name)), cause))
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
        Ok(size)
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
