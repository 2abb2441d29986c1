//! What git ignores in a working tree, and which of that are dependency folders.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::git::{self, as_path};
use crate::repository::Repository;
use crate::{Checkout, Error};

const DEPENDENCY_FOLDERS: [&str; 4] = ["node_modules", ".venv", "venv", "vendor"];

/// From the root. A folder stands for all that is in it, but git may list some of that too.
pub struct Ignored {
    root: PathBuf,
    paths: BTreeSet<PathBuf>,
}

impl Checkout {
    /// With those in its submodules.
    pub fn ignored(&self) -> Result<Ignored, Error> {
        let mut paths = BTreeSet::new();
        let mut due = vec![Vec::new()];
        while let Some(prefix) = due.pop() {
            let folder = self.root().join(as_path(&prefix));
            let git = |subcommand| self.config().git(&folder, subcommand);
            let listed =
                git::run(git("ls-files").args(["-z", "--others", "--ignored", "--directory", "--exclude-standard"]))?;
            paths.extend(
                git::records(&listed.stdout).map(|path| as_path(&prefix).join(as_path(path)).components().collect()),
            );
            if folder.join(".gitmodules").is_file() {
                let listed = git::run(git("ls-files").args(["-z", "--stage"]))?.stdout;
                let links = git::records(&listed).filter(|entry| entry.starts_with(crate::listing::GITLINK));
                let inner = links
                    .filter_map(|entry| Some([&prefix, entry.splitn(2, |&byte| byte == b'\t').nth(1)?, b"/"].concat()));
                due.extend(inner.filter(|prefix| Repository::is_at(self.root(), prefix)));
            }
        }
        Ok(Ignored { root: self.root().into(), paths })
    }

    /// The git folder that its linked worktrees share.
    pub fn common_git_folder(&self) -> Result<PathBuf, Error> {
        let common = self.repository(b"")?.common;
        common.canonicalize().map_err(|cause| Error::Folder { path: common, cause })
    }

    /// The files that git tracks or would track, of those that `pathspecs` match.
    pub fn files(&self, pathspecs: &[String]) -> Result<BTreeSet<PathBuf>, Error> {
        let mut git = self.config().git(self.root(), "ls-files");
        let listed = git::run(git.args(["-z", "--cached", "--others", "--exclude-standard", "--"]).args(pathspecs))?;
        Ok(git::records(&listed.stdout)
            .map(|path| as_path(path).to_owned())
            .filter(|path| self.root().join(path).exists())
            .collect())
    }
}

fn is_named(path: &Path) -> bool {
    DEPENDENCY_FOLDERS.iter().any(|name| path.ends_with(name))
}

/// Those that lie in no other. `paths` are sorted.
fn outermost<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Vec<PathBuf> {
    let mut kept = Vec::<PathBuf>::new();
    for path in paths {
        if kept.last().is_none_or(|last| !path.starts_with(last)) {
            kept.push(path.clone());
        }
    }
    kept
}

impl Ignored {
    pub fn holds(&self, path: &Path) -> bool {
        path.ancestors().any(|path| self.paths.contains(path))
    }

    /// Of a dependency folder that also has tracked files, its ignored entries. A symlink to a folder is none.
    pub fn dependencies(&self) -> Vec<PathBuf> {
        let is_folder = |path: &Path| self.root.join(path).symlink_metadata().is_ok_and(|it| it.is_dir());
        // Any other file there may be a sign-in. Composer keeps its `autoload.php` beside the packages.
        let is_entry = |path: &Path| {
            let name = path.file_name().unwrap_or_default().as_encoded_bytes();
            path.parent().is_some_and(is_named)
                && (is_folder(path) || name.ends_with(b".php"))
                && (!name.starts_with(b".") || matches!(name, b".bin" | b".pnpm"))
        };
        outermost(self.paths.iter().filter(|path| (is_named(path) && is_folder(path)) || is_entry(path)))
    }

    /// All but `brought`, and but the folders that hold those.
    pub fn without(&self, brought: &[PathBuf]) -> Vec<PathBuf> {
        let above: BTreeSet<_> = brought.iter().flat_map(|path| path.ancestors()).collect();
        let brought: BTreeSet<_> = brought.iter().map(PathBuf::as_path).collect();
        outermost(
            self.paths
                .iter()
                .filter(|path| !above.contains(path.as_path()) && !path.ancestors().any(|it| brought.contains(it))),
        )
    }
}
