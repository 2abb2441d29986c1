//! Asks git which tracked files are not as HEAD has them.

use std::path::Path;

use crate::Error;
use crate::git::{self, Background, Config};
use crate::listing::GITLINK;
use crate::repository::Repository;

pub struct Changed {
    /// In its own repository.
    pub path: Vec<u8>,
    /// Whether the working file differs from the index.
    pub is_edited: bool,
    /// The blobs that HEAD and the index have for it. A side that has none gives zeros.
    pub ids: Vec<Vec<u8>>,
}

/// It runs in the background.
pub struct Status(Option<Background>);

impl Status {
    /// `spare` is a git folder that borrows the repository's objects, and may be written in.
    pub fn start(repository: &Repository, spare: &Path) -> Result<Self, Error> {
        // A new clone has no changes.
        if repository.config == Config::Empty || !repository.is_tracked {
            return Ok(Self(None));
        }
        let mut git = repository.git("status");
        git.args(["--porcelain=v2", "-z", "--no-renames", "--untracked-files=no", "--ignore-submodules=dirty"]);
        git.env("GIT_OBJECT_DIRECTORY", spare.join("objects"));
        Ok(Self(Some(Background::start(git)?)))
    }

    pub fn finish(self) -> Result<Vec<Changed>, Error> {
        let output = self.0.map(Background::finish).transpose()?.unwrap_or_default();
        Ok(git::records(&output).filter_map(parse).collect())
    }
}

/// Reads `1 XY SUBMODULE 3×MODE 2×ID PATH`, or for an unmerged path `u XY SUBMODULE 4×MODE 3×ID PATH`.
fn parse(record: &[u8]) -> Option<Changed> {
    let sides = match record.first()? {
        b'1' => 2,
        b'u' => 3,
        _ => return None,
    };
    let fields: Vec<_> = record.splitn(5 + 2 * sides, |&byte| byte == b' ').collect();
    let (modes, rest) = fields.get(3..)?.split_at_checked(sides + 1)?;
    let (path, ids) = rest.split_last()?;
    let is_edited = !fields[1].ends_with(b".");
    let ids = ids.iter().map(|id| id.to_vec()).collect();
    // A submodule that is still there says for itself which commit it is at.
    (modes[sides] != GITLINK).then(|| Changed { path: path.to_vec(), is_edited, ids })
}
