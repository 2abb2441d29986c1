//! Asks git which paths belong to a working tree, and to the repositories nested in it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Error;
use crate::git::{self, Config, as_path};
use crate::history::History;

/// The mode of a submodule in the index.
const GITLINK: &[u8] = b"160000";

#[derive(Default)]
pub struct Listing {
    /// Tracked and untracked paths from the root, sorted. Some may be gone from the disk. A folder ends in `/`.
    pub paths: Vec<Vec<u8>>,
    /// The tracked paths that a sparse checkout keeps off the disk.
    pub sparse: HashSet<Vec<u8>>,
    /// The folders that git could not search for untracked files.
    pub unopened: Vec<PathBuf>,
}

impl Listing {
    pub fn of(config: Config, root: &Path, history: &History) -> Result<Self, Error> {
        let mut listing = Self::default();
        let mut git = config.git(root, "ls-files");
        // Git may store trees when it expands a sparse index, and they must not land in the user's repository.
        git.env("GIT_OBJECT_DIRECTORY", history.git_dir().join("objects"));
        let mut nested = listing.add(root, b"", git)?;
        while let Some(prefix) = nested.pop() {
            let folder = root.join(as_path(&prefix));
            if !folder.canonicalize().is_ok_and(|real| real == folder) {
                continue;
            }
            let mut git = config.git(&folder, "ls-files");
            git.env("GIT_WORK_TREE", &folder);
            if folder.join(".git").exists() {
                git.env("GIT_DIR", folder.join(".git"));
            } else {
                // A submodule that is not checked out may hold files all the same. With no index, all are untracked.
                git.env("GIT_DIR", history.git_dir()).env("GIT_INDEX_FILE", history.git_dir().join("no-index"));
            }
            nested.extend(listing.add(root, &prefix, git)?);
        }
        // An unmerged path is listed once for each side.
        listing.paths.sort_unstable();
        listing.paths.dedup();
        Ok(listing)
    }

    /// Adds the paths of the repository at `prefix`, and returns the prefixes of those directly inside it.
    fn add(&mut self, root: &Path, prefix: &[u8], mut git: Command) -> Result<Vec<Vec<u8>>, Error> {
        let output = git::run(git.args(["-z", "-t", "--stage", "--cached", "--others", "--exclude-standard"]))?;
        let mut nested = Vec::new();
        for entry in output.stdout.split(|&byte| byte == 0).filter_map(Entry::parse) {
            let mut path = [prefix, entry.path].concat();
            if entry.skip_worktree && prefix.is_empty() && root.join(as_path(&path)).symlink_metadata().is_err() {
                self.sparse.insert(path);
                continue;
            }
            if entry.submodule {
                // A file or a symlink may have taken the submodule's place.
                self.paths.push(path.clone());
                path.push(b'/');
            }
            if path.ends_with(b"/") && nested.last() != Some(&path) {
                nested.push(path.clone());
            }
            self.paths.push(path);
        }
        let warnings = String::from_utf8_lossy(&output.stderr);
        let unopened = warnings.lines().filter_map(|line| line.strip_prefix("warning: could not open directory '"));
        self.unopened.extend(unopened.filter_map(|rest| Some(as_path(prefix).join(rest.rsplit_once("': ")?.0))));
        Ok(nested)
    }
}

struct Entry<'a> {
    /// Ends in `/` for an untracked repository.
    path: &'a [u8],
    skip_worktree: bool,
    submodule: bool,
}

impl<'a> Entry<'a> {
    /// Reads `? PATH` for an untracked path, or `TAG MODE ID STAGE<tab>PATH` for a tracked one.
    fn parse(record: &'a [u8]) -> Option<Self> {
        let [tag, b' ', rest @ ..] = record else { return None };
        let tracked = *tag != b'?';
        let path = if tracked { rest.splitn(2, |&byte| byte == b'\t').nth(1)? } else { rest };
        // Git checks a path when it writes an index but not when it reads one, and an index may come from elsewhere.
        let mut parts = path.strip_suffix(b"/").unwrap_or(path).split(|&byte| byte == b'/');
        let inside = parts.all(|part| !matches!(part, b"" | b"." | b".." | b".git"));
        inside.then_some(Self { path, skip_worktree: *tag == b'S', submodule: tracked && rest.starts_with(GITLINK) })
    }
}
