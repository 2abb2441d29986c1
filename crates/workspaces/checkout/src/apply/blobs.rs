//! Versions of files, and a folder that holds their contents by hash.

use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

/// A NUL within this much of its start makes a file binary, as for git.
const SNIFF_BYTES: u64 = 8000;
/// A larger file is not merged by lines, which takes memory.
pub const TEXT_BYTES_MAX: u64 = 64 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Plain,
    Executable,
    /// Its content is its target.
    Symlink,
}

impl Mode {
    pub(super) fn of_regular(permissions: u32) -> Self {
        if permissions & 0o100 == 0 { Self::Plain } else { Self::Executable }
    }

    /// From git's notation.
    pub(crate) fn parse(octal: &[u8]) -> io::Result<Self> {
        match octal {
            b"100644" => Ok(Self::Plain),
            b"100755" => Ok(Self::Executable),
            b"120000" => Ok(Self::Symlink),
            _ => Err(crate::records::malformed("an unknown mode")),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub mode: Mode,
    pub hash: String,
    /// Whether it can be merged by lines.
    pub is_text: bool,
}

pub struct Blobs(pub PathBuf);

impl Blobs {
    pub fn add(&self, mode: Mode, mut content: impl Read) -> io::Result<Version> {
        let mut head = Vec::new();
        content.by_ref().take(SNIFF_BYTES).read_to_end(&mut head)?;
        let mut out = Hashing { file: NamedTempFile::new_in(&self.0)?, hash: Sha256::new() };
        let size = io::copy(&mut head.as_slice().chain(content), &mut out)?;
        let version = Version {
            mode,
            hash: hex::encode(out.hash.finalize()),
            is_text: mode != Mode::Symlink && size <= TEXT_BYTES_MAX && !head.contains(&0),
        };
        out.file.persist(self.path(&version))?;
        Ok(version)
    }

    pub fn path(&self, version: &Version) -> PathBuf {
        self.0.join(&version.hash)
    }

    /// Copies a version's content from `other`, unless it is here already.
    pub fn take_from(&self, other: &Blobs, version: &Version) -> io::Result<()> {
        if !self.path(version).exists() {
            let copy = NamedTempFile::new_in(&self.0)?;
            fs::copy(other.path(version), copy.path())?;
            copy.persist(self.path(version))?;
        }
        Ok(())
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }
}

struct Hashing {
    file: NamedTempFile,
    hash: Sha256,
}

impl Write for Hashing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.hash.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
