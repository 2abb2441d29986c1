//! One file's part of a patch, in git's format.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use super::{binary, hunks};
use crate::init::files::Status;
use crate::protocol::PIECE_BYTES;

/// A larger file is never held in memory, and goes as binary.
const TEXT_BYTES_MAX: u64 = 8 << 20;
/// A file of more lines goes as binary too, since comparing takes memory for each.
const TEXT_LINES_MAX: usize = 250_000;
const NO_OBJECT: &str = "0000000000000000000000000000000000000000";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    Plain,
    Executable,
    Symlink,
}

impl Mode {
    pub fn of(status: &Status) -> Option<Self> {
        match status.kind {
            FileType::RegularFile if status.permissions & 0o100 == 0 => Some(Self::Plain),
            FileType::RegularFile => Some(Self::Executable),
            FileType::Symlink => Some(Self::Symlink),
            _ => None,
        }
    }

    fn octal(self) -> &'static str {
        match self {
            Self::Plain => "100644",
            Self::Executable => "100755",
            Self::Symlink => "120000",
        }
    }
}

pub struct Version {
    pub mode: Mode,
    pub content: Content,
}

pub enum Content {
    Held(Vec<u8>),
    InFile { file: File, offset: u64, size: u64 },
}

impl Content {
    pub fn load(file: &File, offset: u64, size: u64) -> io::Result<Self> {
        if size > TEXT_BYTES_MAX {
            return Ok(Self::InFile { file: file.try_clone()?, offset, size });
        }
        let mut bytes = vec![0; size as usize];
        read_at(file, &mut bytes, offset)?;
        Ok(Self::Held(bytes))
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::Held(bytes) => bytes.len() as u64,
            Self::InFile { size, .. } => *size,
        }
    }

    pub fn each_piece(&self, mut take: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        match self {
            Self::Held(bytes) => take(bytes),
            Self::InFile { file, offset, size } => {
                let mut buffer = vec![0; PIECE_BYTES];
                (0..*size).step_by(PIECE_BYTES).try_for_each(|done| {
                    let piece = &mut buffer[..(size - done).min(PIECE_BYTES as u64) as usize];
                    read_at(file, piece, offset.saturating_add(done))?;
                    take(piece)
                })
            }
        }
    }

    fn text(&self) -> Option<&[u8]> {
        let Self::Held(bytes) = self else { return None };
        let is_text = memchr::memchr(0, bytes).is_none() && memchr::memchr_iter(b'\n', bytes).count() <= TEXT_LINES_MAX;
        is_text.then_some(bytes)
    }

    fn object_id(&self) -> io::Result<String> {
        let mut hash = sha1_smol::Sha1::from(format!("blob {}\0", self.size()));
        self.each_piece(|piece| {
            hash.update(piece);
            Ok(())
        })?;
        Ok(hash.digest().to_string())
    }
}

fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(buffer, offset).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("it shrank while it was read, so ask again"),
        _ => error,
    })
}

/// Writes nothing if the two are the same.
pub fn write(out: &mut impl Write, path: &Path, old: Option<&Version>, new: Option<&Version>) -> io::Result<()> {
    if let (Some(before), Some(after)) = (old, new) {
        if (before.mode == Mode::Symlink) != (after.mode == Mode::Symlink) {
            write(out, path, old, None)?;
            return write(out, path, None, new);
        }
        if before.mode == after.mode && before.content.text().is_some_and(|text| after.content.text() == Some(text)) {
            return Ok(());
        }
    }
    let id = |version: Option<&Version>| version.map_or(Ok(NO_OBJECT.into()), |version| version.content.object_id());
    let (old_id, new_id) = (id(old)?, id(new)?);
    let (modes, same_mode) = match (old.map(|old| old.mode.octal()), new.map(|new| new.mode.octal())) {
        (old, new) if old == new && old_id == new_id => return Ok(()),
        (Some(old), Some(new)) if old == new => (String::new(), format!(" {old}")),
        (Some(old), Some(new)) => (format!("old mode {old}\nnew mode {new}\n"), String::new()),
        (Some(old), None) => (format!("deleted file mode {old}\n"), String::new()),
        (None, new) => (format!("new file mode {}\n", new.unwrap_or_default()), String::new()),
    };
    let (old_name, new_name) = (quoted("a/", path), quoted("b/", path));
    write!(out, "diff --git {old_name} {new_name}\n{modes}")?;
    if old_id == new_id {
        return Ok(());
    }
    writeln!(out, "index {old_id}..{new_id}{same_mode}")?;

    let nothing = Content::Held(Vec::new());
    let (before, after) = (old.map_or(&nothing, |old| &old.content), new.map_or(&nothing, |new| &new.content));
    match (before.text(), after.text()) {
        (Some([]), Some([])) => Ok(()),
        (Some(before), Some(after)) => {
            for (sign, version, name) in [("---", old, old_name), ("+++", new, new_name)] {
                let name = if version.is_some() { &name } else { "/dev/null" };
                // The tab tells patch programs where a name with spaces ends.
                writeln!(out, "{sign} {name}{}", if name.contains(' ') { "\t" } else { "" })?;
            }
            hunks::write(out, before, after)
        }
        _ => binary::write(out, before, after),
    }
}

fn quoted(side: &str, path: &Path) -> String {
    let mut name = String::from(side);
    for &byte in path.as_os_str().as_bytes() {
        match byte {
            b'"' | b'\\' | b'\t' | b'\n' | b'\r' => name.extend(byte.escape_ascii().map(char::from)),
            b' '..=b'~' => name.push(byte.into()),
            _ => name += &format!("\\{byte:03o}"),
        }
    }
    if name.contains('\\') || name.ends_with(' ') { format!("\"{name}\"") } else { name }
}
