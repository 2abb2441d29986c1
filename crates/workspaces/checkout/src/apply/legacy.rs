//! Towline 0.1 kept the patch that it had applied last. This turns that into a [`Record`].

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::blobs::{Blobs, Mode, Version};
use super::record::Record;
use super::tree::{Found, Tree};
use super::{Error, Versions, cannot, write};
use crate::git::{self, Config, as_path};

/// Returns the files whose starting content could not be found.
pub fn import(patch: &Path, tree: &Tree, versions: &Versions, record: &mut Record) -> Result<Vec<PathBuf>, Error> {
    let mut import = || {
        let mut unknown = Vec::new();
        for (path, part) in by_file(&fs::read(patch)?)? {
            if tree.is_reserved(&path, false) {
                continue;
            }
            let file = FilePatch { path: &path, text: &part, blobs: versions.blobs() };
            let start = match versions.changes.get(&path) {
                Some(change) => Ok(change.start.clone()),
                None => file.start(tree),
            };
            match start.and_then(|start| Ok((file.applied_to(start.as_ref(), &[])?, start))) {
                Ok((applied, start)) => record.insert(path, start, applied),
                Err(_) => unknown.push(path),
            }
        }
        io::Result::Ok(unknown)
    };
    if patch.exists() { import().map_err(cannot("read", patch)) } else { Ok(Vec::new()) }
}

/// Splits a patch at its `diff --git` lines. A file that became a symlink has two parts, which stay together.
fn by_file(patch: &[u8]) -> io::Result<BTreeMap<PathBuf, Vec<u8>>> {
    let lines: Vec<_> = patch.split_inclusive(|&byte| byte == b'\n').collect();
    let mut files = BTreeMap::<_, Vec<u8>>::new();
    for part in lines.chunk_by(|_, next| !next.starts_with(b"diff --git ")).map(<[_]>::concat) {
        let counts = git_apply(TempDir::new()?.path(), &part, &["--numstat", "-z"])?;
        let path = counts.splitn(3, |&byte| byte == b'\t').nth(2).and_then(|path| path.strip_suffix(b"\0"));
        files.entry(as_path(path.ok_or(io::ErrorKind::InvalidData)?).to_owned()).or_default().extend(part);
    }
    Ok(files)
}

fn git_apply(folder: &Path, patch: &[u8], options: &[&str]) -> io::Result<Vec<u8>> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, patch)?;
    let mut git = Config::Empty.git(folder, "apply");
    // Outside any repository, even if the temporary folder is in one.
    git.env("GIT_DIR", "/dev/null").arg("--whitespace=nowarn").args(options).arg(file.path());
    git::read(&mut git).map_err(io::Error::other)
}

struct FilePatch<'a> {
    path: &'a Path,
    text: &'a [u8],
    blobs: &'a Blobs,
}

impl FilePatch<'_> {
    fn applied_to(&self, version: Option<&Version>, options: &[&str]) -> io::Result<Option<Version>> {
        let scratch = TempDir::new()?;
        let file = scratch.path().join(self.path);
        fs::create_dir_all(file.parent().unwrap_or(scratch.path()))?;
        version.map(|version| write::make(&file, self.blobs, version, None)).transpose()?;
        git_apply(scratch.path(), self.text, options)?;
        self.version_in(&Tree::open(scratch.path(), &[]).map_err(io::Error::other)?)
    }

    fn version_in(&self, tree: &Tree) -> io::Result<Option<Version>> {
        Ok(if let Found::File(version, _) = tree.read(self.path, self.blobs)? { Some(version) } else { None })
    }

    /// Recovers the starting content of a file that the agent has reverted, which the server no longer sends: by
    /// reversing the patch, or else from the object id in it.
    fn start(&self, tree: &Tree) -> io::Result<Option<Version>> {
        let index = self.text.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"index "));
        let id = index.and_then(|index| str::from_utf8(index.get(..40)?).ok());
        let ours = self.version_in(tree)?;
        let reversed = self.applied_to(ours.as_ref(), &["--reverse"]);
        let Some(id) = id else { return reversed };
        if id.bytes().all(|digit| digit == b'0') {
            return Ok(None);
        }
        if let Ok(Some(reversed)) = reversed {
            let mut hash = Config::Empty.git(Path::new("/"), "hash-object");
            if git::read(hash.arg(self.blobs.path(&reversed))).is_ok_and(|hash| hash == id.as_bytes()) {
                return Ok(Some(reversed));
            }
        }
        let committed = git::run(Config::Users.git(tree.root(), "cat-file").args(["blob", "--end-of-options", id]));
        let mode = ours.map_or(Mode::Plain, |ours| ours.mode);
        self.blobs.add(mode, &committed.map_err(io::Error::other)?.stdout[..]).map(Some)
    }
}
