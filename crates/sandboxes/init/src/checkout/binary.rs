//! A `GIT binary patch`: each version whole, deflated and in base 85, written as it is read.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;

use super::content::Content;

/// What one line of the format holds.
const LINE_BYTES: usize = 52;
const DIGITS: &[u8; 85] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

pub fn write(out: &mut impl Write, old: &Content, new: &Content) -> io::Result<()> {
    out.write_all(b"GIT binary patch\n")?;
    // The second is for `git apply --reverse`.
    for content in [new, old] {
        writeln!(out, "literal {}", content.size())?;
        let mut deflater = ZlibEncoder::new(Lines { out: &mut *out, line: Vec::new() }, Compression::fast());
        content.each_piece(|piece| deflater.write_all(piece))?;
        deflater.finish()?.end_line()?;
        out.write_all(b"\n")?;
    }
    Ok(())
}

struct Lines<W> {
    out: W,
    line: Vec<u8>,
}

impl<W: Write> Lines<W> {
    fn end_line(&mut self) -> io::Result<()> {
        let length = match self.line.len() as u8 {
            0 => return Ok(()),
            length @ ..=26 => b'A' + length - 1,
            length => b'a' + length - 27,
        };
        self.out.write_all(&[length])?;
        self.line.resize(self.line.len().next_multiple_of(4), 0);
        for group in self.line.as_chunks().0 {
            let value = u32::from_be_bytes(*group);
            self.out.write_all(&[4, 3, 2, 1, 0].map(|place| DIGITS[(value / 85u32.pow(place) % 85) as usize]))?;
        }
        self.line.clear();
        self.out.write_all(b"\n")
    }
}

impl<W: Write> Write for Lines<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(LINE_BYTES - self.line.len());
        self.line.extend_from_slice(&bytes[..taken]);
        if self.line.len() == LINE_BYTES {
            self.end_line()?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
