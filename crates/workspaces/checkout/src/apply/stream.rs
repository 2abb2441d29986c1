//! Reads [`Versions`] from the answer to `GET /api/agents/{id}/versions`, which is not trusted.

use std::io::{self, BufRead, Read};
use std::path::Path;

use super::{Mode, Versions};
use crate::git::as_path;

/// Twice what the server sends at most.
const CONTENT_BYTES_MAX: u64 = 2000 << 20;
/// All the headers together, which bounds the number of files.
const HEADERS_BYTES_MAX: u64 = 64 << 20;
const PATH_BYTES_MAX: usize = 64 << 10;

fn malformed(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the sandbox sent {what}"))
}

impl Versions {
    /// Also returns the digest by which the server knows this state of the work.
    pub fn read(mut input: impl BufRead) -> io::Result<(Self, String)> {
        let mut headers_left = HEADERS_BYTES_MAX;
        let mut content_left = CONTENT_BYTES_MAX;
        let first = header(&mut input, &mut headers_left)?;
        let history = first.strip_prefix(b"history").ok_or_else(|| malformed("no history"))?;
        let history = history.split(|&byte| byte == b' ').filter(|id| !id.is_empty()).map(hexadecimal);
        let mut versions = Self::new(history.collect::<io::Result<_>>()?)?;
        loop {
            let header = header(&mut input, &mut headers_left)?;
            if let Some(digest) = header.strip_prefix(b"end ") {
                return Ok((versions, hexadecimal(digest)?));
            }
            if let Some(path) = header.strip_prefix(b"large ") {
                versions.too_large.insert(inside(path)?.into());
                continue;
            }
            let fields: Vec<_> = header.splitn(4, |&byte| byte == b' ').collect();
            let [side @ (b"old" | b"new"), mode, size, path] = fields[..] else {
                return Err(malformed("an unknown record"));
            };
            let mode = str::from_utf8(mode).ok().and_then(Mode::parse).ok_or_else(|| malformed("an unknown mode"))?;
            let size = str::from_utf8(size).ok().and_then(|size| size.parse().ok());
            let size: u64 = size.ok_or_else(|| malformed("a size that is no number"))?;
            content_left = content_left.checked_sub(size).ok_or_else(|| malformed("more content than it may"))?;
            // Content that is cut short leaves no next header.
            let content = input.by_ref().take(size);
            match side {
                b"old" => versions.add_starting(inside(path)?, mode, content)?,
                _ => versions.add_current(inside(path)?, mode, content)?,
            }
        }
    }
}

fn header(input: &mut impl BufRead, bytes_left: &mut u64) -> io::Result<Vec<u8>> {
    let mut header = Vec::new();
    *bytes_left -= input.take(*bytes_left).read_until(0, &mut header)? as u64;
    match header.pop() {
        Some(0) => Ok(header),
        _ if *bytes_left == 0 => Err(malformed("too many files")),
        _ => Err(malformed("an answer that is cut short")),
    }
}

fn hexadecimal(id: &[u8]) -> io::Result<String> {
    let is_id = matches!(id.len(), 40 | 64) && id.iter().all(u8::is_ascii_hexdigit);
    is_id.then(|| String::from_utf8_lossy(id).into()).ok_or_else(|| malformed("an id that is no hash"))
}

fn inside(path: &[u8]) -> io::Result<&Path> {
    let is_plain = path.split(|&byte| byte == b'/').all(|name| !matches!(name, b"" | b"." | b".."));
    (is_plain && path.len() <= PATH_BYTES_MAX)
        .then(|| as_path(path))
        .ok_or_else(|| malformed("a path outside the tree"))
}
