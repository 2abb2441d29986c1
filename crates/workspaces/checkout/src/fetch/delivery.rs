//! Reads the answer to `GET /api/agents/{id}/commits` into a temporary folder. Only regular files are made there.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::apply::Mode;
use crate::description::{first_word, id};
use crate::records::{Records, hexadecimal, inside, is_reserved, malformed};

/// The agent's files and git objects together.
const CONTENT_BYTES_MAX: u64 = 64 << 30;
/// The longest target of a symlink that Linux takes.
const TARGET_BYTES_MAX: u64 = 4096;

/// What a fetch needs of an agent.
pub struct Delivery {
    pub(super) history: Vec<String>,
    /// The outermost is first, and each comes before those inside it.
    pub(super) parts: Vec<Part>,
    /// By which the server knows this state of the work.
    pub digest: String,
    /// Whether the server cloned the agent's repository. Files behind a filter are then as git stores them.
    pub is_of_clone: bool,
    folder: TempDir,
}

/// One repository.
pub(super) struct Part {
    number: usize,
    /// Empty, or ending in `/`.
    pub prefix: Vec<u8>,
    /// The commit that the agent started at, or was last synced to.
    pub start: Option<String>,
    /// What is not as that commit has it, by its path in this repository.
    pub files: Vec<(Vec<u8>, Entry)>,
}

pub(super) enum Entry {
    Gone,
    /// It is in [`Delivery::tree_of`].
    File(Mode),
    Symlink(Vec<u8>),
}

impl Delivery {
    pub fn read(input: impl BufRead) -> io::Result<Self> {
        let mut records = Records::new(input, CONTENT_BYTES_MAX);
        let folder = tempfile::Builder::new().prefix("towline-").tempdir()?;
        let mut delivery =
            Self { history: records.history()?, parts: Vec::new(), digest: String::new(), is_of_clone: false, folder };
        loop {
            let header = records.header()?;
            match first_word(&header) {
                (b"end", digest) if !delivery.parts.is_empty() => {
                    return Ok(Self { digest: hexadecimal(digest)?, ..delivery });
                }
                (b"repository", rest) => delivery.begin_part(rest)?,
                (word, rest) => {
                    let mut part = delivery.parts.pop().ok_or_else(|| malformed("a file of no repository"))?;
                    delivery.add(&mut part, word, rest, &mut records)?;
                    delivery.parts.push(part);
                }
            }
        }
    }

    /// The part's changed regular files, as a working tree.
    pub(super) fn tree_of(&self, part: &Part) -> PathBuf {
        self.folder.path().join(format!("{}/tree", part.number))
    }

    /// The refs and objects of the agent's git folder.
    pub(super) fn git_dir_of(&self, part: &Part) -> PathBuf {
        self.folder.path().join(format!("{}/git", part.number))
    }

    /// A path for the fetch's own use.
    pub(super) fn spare(&self, part: &Part, name: &str) -> PathBuf {
        self.folder.path().join(format!("{}/{name}", part.number))
    }

    fn begin_part(&mut self, fields: &[u8]) -> io::Result<()> {
        let (start, path) = first_word(fields);
        let prefix = match self.parts.len() {
            0 if path.is_empty() => Vec::new(),
            1.. if !is_reserved(inside(path)?, false) => [path, b"/"].concat(),
            _ => return Err(malformed("a repository where none can be")),
        };
        let part = Part { number: self.parts.len(), prefix, start: id(start), files: Vec::new() };
        fs::create_dir_all(self.tree_of(&part))?;
        for folder in ["objects/info", "refs"] {
            fs::create_dir_all(self.git_dir_of(&part).join(folder))?;
        }
        self.parts.push(part);
        Ok(())
    }

    fn add(&self, part: &mut Part, word: &[u8], rest: &[u8], records: &mut Records<impl BufRead>) -> io::Result<()> {
        match word {
            b"gone" => part.files.push((working(rest, false)?.into(), Entry::Gone)),
            b"new" => {
                let (mode, rest) = first_word(rest);
                let (size, path) = first_word(rest);
                let mode = Mode::parse(mode)?;
                let path = working(path, mode == Mode::Symlink)?;
                let content = records.content(size)?;
                let entry = if mode == Mode::Symlink {
                    let mut target = Vec::new();
                    content.take(TARGET_BYTES_MAX).read_to_end(&mut target)?;
                    Entry::Symlink(target)
                } else {
                    let file = save(&self.tree_of(part).join(inside(path)?), content)?;
                    file.set_permissions(Permissions::from_mode(if mode == Mode::Executable { 0o700 } else { 0o600 }))?;
                    Entry::File(mode)
                };
                part.files.push((path.into(), entry));
            }
            b"git" => {
                let (size, name) = first_word(rest);
                if !is_git_data(name) {
                    return Err(malformed("a file that git would obey"));
                }
                save(&self.git_dir_of(part).join(inside(name)?), records.content(size)?)?;
            }
            _ => return Err(malformed("an unknown record")),
        }
        Ok(())
    }
}

/// Whether a file of a git folder is one that a delivery has: a ref or an object, and nothing that git runs or obeys.
pub fn is_git_data(name: &[u8]) -> bool {
    let is_hexadecimal = |name: &[u8]| name.iter().all(u8::is_ascii_hexdigit);
    match name.split(|&byte| byte == b'/').collect::<Vec<_>>()[..] {
        [b"HEAD" | b"MERGE_HEAD" | b"packed-refs" | b"shallow"] | [b"refs", b"heads", _, ..] => true,
        [b"objects", b"pack", file] => file.ends_with(b".pack") || file.ends_with(b".idx"),
        [b"objects", folder, file] => folder.len() == 2 && is_hexadecimal(folder) && is_hexadecimal(file),
        [b"lfs", b"objects", _, _, file] => file.len() == 64 && is_hexadecimal(file),
        _ => false,
    }
}

fn working(path: &[u8], is_symlink: bool) -> io::Result<&[u8]> {
    if is_reserved(inside(path)?, is_symlink) {
        return Err(malformed(&format!("{}, a path that git keeps for itself", String::from_utf8_lossy(path))));
    }
    Ok(path)
}

fn save(path: &Path, mut content: impl Read) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut file = File::create(path)?;
    io::copy(&mut content, &mut file)?;
    Ok(file)
}
