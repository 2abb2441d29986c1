//! One repository of a working tree: the outermost, or one inside it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use crate::Error;
use crate::git::{self, Config, as_path};

pub struct Repository {
    pub config: Config,
    pub root: PathBuf,
    /// From the root of the outermost: empty, or ending in `/`.
    pub prefix: Vec<u8>,
    /// False for one that only lies in the tree. The user's git does not look into it, so its settings are not trusted
    /// with anything that runs a program.
    pub is_tracked: bool,
    pub git_dir: PathBuf,
    /// The git folder that linked worktrees share.
    pub common: PathBuf,
}

impl Repository {
    /// The one at `prefix` below `top`.
    pub fn open(config: Config, top: &Path, prefix: &[u8], is_tracked: bool) -> Result<Self, Error> {
        let root = top.join(as_path(prefix));
        let unknown = PathBuf::new;
        let mut opened =
            Self { config, root, prefix: prefix.into(), is_tracked, git_dir: unknown(), common: unknown() };
        let folder = |flag| Ok(opened.root.join(as_path(&git::read(opened.git("rev-parse").arg(flag))?)));
        (opened.git_dir, opened.common) = (folder("--git-dir")?, folder("--git-common-dir")?);
        Ok(opened)
    }

    /// Whether one is checked out at `prefix`, with no symlink on the way.
    pub fn is_at(top: &Path, prefix: &[u8]) -> bool {
        let folder = top.join(as_path(prefix));
        folder.canonicalize().is_ok_and(|real| real == folder) && folder.join(".git").exists()
    }

    pub fn git(&self, subcommand: &str) -> Command {
        let mut git = self.config.git(&self.root, subcommand);
        if !self.prefix.is_empty() {
            git.env("GIT_WORK_TREE", &self.root).env("GIT_DIR", self.root.join(".git"));
        }
        git
    }

    /// The id that `name` stands for, if there is such an object.
    pub fn resolve(&self, name: &str) -> Result<Option<String>, Error> {
        let id = git::ask(self.git("rev-parse").args(["--verify", "--quiet", "--end-of-options", name]))?;
        Ok(id.map(|id| String::from_utf8_lossy(&id).into()))
    }

    /// False too if either commit is not there.
    pub fn is_ancestor(&self, older: &str, newer: &str) -> bool {
        older == newer || git::run(self.git("merge-base").args(["--is-ancestor", older, newer])).is_ok()
    }

    /// A setting that is a path.
    pub fn path_setting(&self, key: &str) -> Result<Option<PathBuf>, Error> {
        Ok(git::ask(self.git("config").args(["--type=path", "--get", key]))?.map(|path| as_path(&path).into()))
    }

    /// `sha1` or `sha256`.
    pub fn object_format(&self) -> Result<String, Error> {
        git::text(self.git("rev-parse").arg("--show-object-format"))
    }

    /// Whether it is a partial clone, which lacks some objects by design.
    pub fn is_partial(&self) -> bool {
        let mut packs = fs::read_dir(self.common.join("objects/pack")).into_iter().flatten().flatten();
        packs.any(|file| file.path().extension().is_some_and(|extension| extension == "promisor"))
    }

    /// A line for `objects/info/alternates` that lends its objects.
    pub fn alternate(&self) -> String {
        git::quoted(&self.common.join("objects")) + "\n"
    }

    /// `path` from the root of the outermost repository.
    pub fn outer_path(&self, path: impl AsRef<[u8]>) -> Vec<u8> {
        [&self.prefix, path.as_ref()].concat()
    }
}

/// The content of a file, if it is there.
pub fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>, Error> {
    match fs::read(path) {
        Ok(content) => Ok(Some(content)),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::unreadable(path, cause)),
    }
}

/// The name of the filter that git's attributes give each of `paths`, for those that have one.
pub fn filters_of<'a>(
    mut check_attr: Command,
    paths: impl IntoIterator<Item = &'a [u8]>,
) -> Result<Vec<(Vec<u8>, String)>, Error> {
    let output = git::run(check_attr.args(["-z", "--stdin", "filter"]).stdin(git::input_of(paths)?))?.stdout;
    let fields: Vec<_> = git::records(&output).collect();
    let named = fields.as_chunks().0.iter().filter(|[_, _, name]| !matches!(*name, b"unspecified" | b"unset" | b"set"));
    Ok(named.map(|[path, _, name]| (path.to_vec(), String::from_utf8_lossy(name).into())).collect())
}
