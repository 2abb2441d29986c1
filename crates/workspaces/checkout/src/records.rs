//! Reads the records in which the server sends an agent's files. They are not trusted.
//!
//! Each is a header that ends in a NUL, and then as many bytes of content as that says.

use std::io::{self, BufRead, Read, Take};
use std::path::Path;

use crate::description::id;
use crate::git::as_path;

/// All the headers together, which bounds the number of files.
const HEADERS_BYTES_MAX: u64 = 256 << 20;
const PATH_BYTES_MAX: usize = 64 << 10;

pub fn malformed(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the sandbox sent {what}"))
}

pub struct Records<R> {
    input: R,
    headers_left: u64,
    content_left: u64,
}

impl<R: BufRead> Records<R> {
    pub fn new(input: R, content_bytes_max: u64) -> Self {
        Self { input, headers_left: HEADERS_BYTES_MAX, content_left: content_bytes_max }
    }

    /// The first record: ids of git objects, among them the commits that the agent started with.
    pub fn history(&mut self) -> io::Result<Vec<String>> {
        let first = self.header()?;
        let ids = first.strip_prefix(b"history").ok_or_else(|| malformed("no history"))?;
        ids.split(|&byte| byte == b' ').filter(|id| !id.is_empty()).map(hexadecimal).collect()
    }

    pub fn header(&mut self) -> io::Result<Vec<u8>> {
        let mut header = Vec::new();
        self.headers_left -= (&mut self.input).take(self.headers_left).read_until(0, &mut header)? as u64;
        match header.pop() {
            Some(0) => Ok(header),
            _ if self.headers_left == 0 => Err(malformed("too many files")),
            _ => Err(malformed("an answer that is cut short")),
        }
    }

    /// `size` is the header's field. Content that is cut short leaves no next header.
    pub fn content(&mut self, size: &[u8]) -> io::Result<Take<&mut R>> {
        let size = number(size)?;
        self.content_left = self.content_left.checked_sub(size).ok_or_else(|| malformed("more content than it may"))?;
        Ok((&mut self.input).take(size))
    }
}

pub fn number(field: &[u8]) -> io::Result<u64> {
    str::from_utf8(field).ok().and_then(|field| field.parse().ok()).ok_or_else(|| malformed("a size that is no number"))
}

pub fn hexadecimal(field: &[u8]) -> io::Result<String> {
    id(field).ok_or_else(|| malformed("an id that is no hash"))
}

pub fn inside(path: &[u8]) -> io::Result<&Path> {
    let is_plain = path.split(|&byte| byte == b'/').all(|name| !matches!(name, b"" | b"." | b".."));
    (is_plain && path.len() <= PATH_BYTES_MAX)
        .then(|| as_path(path))
        .ok_or_else(|| malformed("a path outside the tree"))
}

/// Whether git would refuse to write `path`, on any file system.
pub fn is_reserved(path: &Path, is_symlink: bool) -> bool {
    use gix_validate::path::component::{Mode, Options};
    // Names that only Windows cannot have, such as `aux.c`, are fine here.
    let options = Options { protect_windows: false, protect_hfs: true, protect_ntfs: true };
    let whole = path.as_os_str().as_encoded_bytes();
    // On NTFS a backslash parts names too.
    let mut names =
        whole.split(|byte| b"/\\".contains(byte)).filter(|name| !matches!(*name, b"" | b"." | b"..")).peekable();
    while let Some(name) = names.next() {
        let mode = (is_symlink && names.peek().is_none()).then_some(Mode::Symlink);
        if gix_validate::path::component(name.into(), mode, options).is_err() {
            return true;
        }
    }
    inside(whole).is_err()
}
