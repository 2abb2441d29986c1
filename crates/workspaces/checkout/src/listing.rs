//! Asks git which paths belong to one repository's working tree.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Error;
use crate::git::{self, Config, as_path};
use crate::repository::Repository;

/// The mode of a submodule in the index.
pub const GITLINK: &[u8] = b"160000";

#[derive(Default)]
pub struct Listing {
    /// Tracked and untracked paths from the outermost root, sorted. Some may be gone from the disk. A folder ends in `/`.
    pub paths: Vec<Vec<u8>>,
    pub untracked: Vec<Vec<u8>>,
    /// The prefixes of the repositories directly inside, each with whether it is a submodule.
    pub nested: Vec<(Vec<u8>, bool)>,
    /// The folders that git could not search for untracked files.
    pub unopened: Vec<PathBuf>,
    index: Vec<u8>,
}

impl Listing {
    /// `spare` is a git folder that borrows the repository's objects, and may be written in.
    pub fn of(top: &Path, repository: &Repository, spare: &Path) -> Result<Self, Error> {
        let mut listing = Self::default();
        let mut git = repository.git("ls-files");
        // Git may store trees when it expands a sparse index, and they must not land in the user's repository.
        git.env("GIT_OBJECT_DIRECTORY", spare.join("objects"));
        listing.index = listing.add(&repository.prefix, git)?;
        let absent: Vec<_> = listing.nested.extract_if(.., |(prefix, _)| !Repository::is_at(top, prefix)).collect();
        for (prefix, _) in absent {
            listing.add_strays(repository.config, top, &prefix, spare)?;
        }
        listing.nested.retain(|(prefix, _)| Repository::is_at(top, prefix));
        // An unmerged path is listed once for each side.
        listing.paths.sort_unstable();
        listing.paths.dedup();
        Ok(listing)
    }

    /// The index's regular files, each with its path in its own repository and its blob's id.
    pub fn tracked_files(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let entries = git::records(&self.index).filter_map(Entry::parse);
        entries.filter(|entry| entry.mode.starts_with(b"100")).map(|entry| (entry.path, entry.id))
    }

    /// The index's submodules, in the same way.
    pub fn submodules(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let entries = git::records(&self.index).filter_map(Entry::parse);
        entries.filter(|entry| entry.mode == GITLINK).map(|entry| (entry.path, entry.id))
    }

    /// A submodule that is not checked out may hold files all the same. No repository counts them as its own.
    fn add_strays(&mut self, config: Config, top: &Path, prefix: &[u8], spare: &Path) -> Result<(), Error> {
        let folder = top.join(as_path(prefix));
        let has_files = folder.read_dir().is_ok_and(|mut entries| entries.next().is_some());
        if has_files && folder.canonicalize().is_ok_and(|real| real == folder) {
            let mut git = config.git(&folder, "ls-files");
            git.env("GIT_WORK_TREE", &folder).env("GIT_DIR", spare).env("GIT_INDEX_FILE", spare.join("no-index"));
            let known = self.untracked.len();
            self.add(prefix, git)?;
            self.untracked.truncate(known);
        }
        Ok(())
    }

    /// Returns git's output.
    fn add(&mut self, prefix: &[u8], mut git: Command) -> Result<Vec<u8>, Error> {
        let output = git::run(git.args(["-z", "-t", "--stage", "--cached", "--others", "--exclude-standard"]))?;
        for entry in git::records(&output.stdout).filter_map(Entry::parse) {
            let mut path = [prefix, entry.path].concat();
            let is_submodule = entry.mode == GITLINK;
            if is_submodule {
                // A file or a symlink may have taken the submodule's place.
                self.paths.push(path.clone());
                path.push(b'/');
            }
            if !path.ends_with(b"/") {
                self.untracked.extend(entry.mode.is_empty().then(|| path.clone()));
            } else if self.nested.last().is_none_or(|(last, _)| *last != path) {
                self.nested.push((path.clone(), is_submodule));
            }
            self.paths.push(path);
        }
        let warnings = String::from_utf8_lossy(&output.stderr);
        let unopened = warnings.lines().filter_map(|line| line.strip_prefix("warning: could not open directory '"));
        self.unopened.extend(unopened.filter_map(|rest| Some(as_path(prefix).join(rest.rsplit_once("': ")?.0))));
        Ok(output.stdout)
    }
}

/// The mode and the id are empty for an untracked path.
struct Entry<'a> {
    /// Ends in `/` for an untracked repository.
    path: &'a [u8],
    mode: &'a [u8],
    id: &'a [u8],
}

impl<'a> Entry<'a> {
    /// Reads `? PATH` for an untracked path, or `TAG MODE ID STAGE<tab>PATH` for a tracked one.
    fn parse(record: &'a [u8]) -> Option<Self> {
        let entry = match record {
            [b'?', b' ', path @ ..] => Self { path, mode: b"", id: b"" },
            _ => {
                let mut fields = record.splitn(5, |byte| matches!(byte, b' ' | b'\t')).skip(1);
                Self { mode: fields.next()?, id: fields.next()?, path: fields.nth(1)? }
            }
        };
        // Git checks a path when it writes an index but not when it reads one, and an index may come from elsewhere.
        let mut parts = entry.path.strip_suffix(b"/").unwrap_or(entry.path).split(|&byte| byte == b'/');
        parts.all(|part| !matches!(part, b"" | b"." | b".." | b".git")).then_some(entry)
    }
}
