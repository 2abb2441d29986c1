//! Reads [`Versions`] from the answer to `GET /api/agents/{id}/versions`.

use std::io::{self, BufRead};

use super::{Mode, Versions};
use crate::description::first_word;
use crate::records::{Records, hexadecimal, inside, malformed, number};

/// Twice what the server sends at most.
const CONTENT_BYTES_MAX: u64 = 2000 << 20;

impl Versions {
    /// Also returns the digest by which the server knows this state of the work.
    pub fn read(input: impl BufRead) -> io::Result<(Self, String)> {
        let mut records = Records::new(input, CONTENT_BYTES_MAX);
        let mut versions = Self::new(records.history()?)?;
        loop {
            let header = records.header()?;
            match first_word(&header) {
                (b"end", digest) => return Ok((versions, hexadecimal(digest)?)),
                (b"sync", base) => versions.sync = Some(number(base)?),
                (b"large", path) => drop(versions.too_large.insert(inside(path)?.into())),
                (b"stashed", path) => drop(versions.stashed.insert(inside(path)?.into())),
                (b"discarded", path) => drop(versions.discarded.insert(inside(path)?.into())),
                (b"sparse", path) => drop(versions.sparse.insert(inside(path)?.into())),
                (side @ (b"old" | b"new"), rest) => {
                    let (mode, rest) = first_word(rest);
                    let (size, path) = first_word(rest);
                    let add = if side == b"old" { Self::add_starting } else { Self::add_current };
                    add(&mut versions, inside(path)?, Mode::parse(mode)?, records.content(size)?)?;
                }
                _ => return Err(malformed("an unknown record")),
            }
        }
    }
}
