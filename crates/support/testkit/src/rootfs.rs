//! Tars for images: layers written entry by entry, and root file systems that can run a shell.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use tar::{EntryType, Header};

const PROGRAMS: &str = "sh cat chmod chown env head id ln ls mkdir mv rm sleep stat touch";

/// A tar under construction. Paths go in as they are given, however hostile.
pub struct Tar {
    builder: tar::Builder<Vec<u8>>,
    owner: (u64, u64),
}

impl Default for Tar {
    fn default() -> Self {
        Self { builder: tar::Builder::new(Vec::new()), owner: (0, 0) }
    }
}

impl Tar {
    /// For the entries that follow.
    pub fn owned_by(self, uid: u64, gid: u64) -> Self {
        Self { owner: (uid, gid), ..self }
    }

    pub fn file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.file_with_mode(path, 0o644, content)
    }

    pub fn file_with_mode(self, path: &str, mode: u32, content: impl AsRef<[u8]>) -> Self {
        self.entry(EntryType::Regular, path, mode, "", content.as_ref())
    }

    pub fn folder(self, path: &str, mode: u32) -> Self {
        self.entry(EntryType::Directory, path, mode, "", &[])
    }

    pub fn symlink(self, path: &str, target: &str) -> Self {
        self.entry(EntryType::Symlink, path, 0o777, target, &[])
    }

    pub fn hard_link(self, path: &str, target: &str) -> Self {
        self.entry(EntryType::Link, path, 0o644, target, &[])
    }

    pub fn device(self, path: &str) -> Self {
        self.entry(EntryType::Char, path, 0o666, "", &[])
    }

    pub fn finish(self) -> Vec<u8> {
        self.builder.into_inner().expect("a vector takes every write")
    }

    fn entry(mut self, kind: EntryType, path: &str, mode: u32, target: &str, content: &[u8]) -> Self {
        let names = [("path", path.as_bytes()), ("linkpath", target.as_bytes())];
        let names = names.into_iter().filter(|(_, name)| !name.is_empty());
        self.builder.append_pax_extensions(names).expect("a vector takes every write");
        let mut header = Header::new_ustar();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(self.owner.0);
        header.set_gid(self.owner.1);
        header.set_size(content.len() as u64);
        self.builder.append_data(&mut header, "named-above", content).expect("a vector takes every write");
        self
    }
}

/// The host's `sh` and a few of its programs in `/bin`, with their libraries. It has neither bash nor git.
pub fn shell_rootfs() -> Tar {
    let script = format!("for name in {PROGRAMS}; do ls /usr/bin/$name || ls /bin/$name; done");
    let programs = paths(Command::new("sh").args(["-c", &script]));
    let read = |path: &str| std::fs::read(path).unwrap_or_else(|cause| panic!("cannot read {path}: {cause}"));
    let tar = programs
        .iter()
        .fold(Tar::default(), |tar, path| tar.file_with_mode(path.trim_start_matches("/usr"), 0o755, read(path)));
    paths(Command::new("ldd").args(&programs)).iter().fold(tar, |tar, path| tar.file_with_mode(path, 0o755, read(path)))
}

/// The tar that `mmdebstrap --variant=essential --include=git,bash,python3 bookworm FILE` makes.
pub fn debian_rootfs() -> PathBuf {
    std::env::var_os("TOWLINE_TEST_DEBIAN").expect("TOWLINE_TEST_DEBIAN must name a Debian root tar").into()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("a vector takes every write")
}

pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).expect("a vector takes every write")
}

/// The digest as `sha256:HEX`.
pub fn sha256(bytes: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    format!("sha256:{}", hex::encode(digest))
}

fn paths(command: &mut Command) -> BTreeSet<String> {
    let output = String::from_utf8(command.output().expect("sh and ldd are installed").stdout).expect("paths are text");
    output.split_whitespace().filter(|word| word.starts_with('/') && !word.ends_with(':')).map(Into::into).collect()
}
