//! The steps of packing a working tree.

use std::env;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::archive::Archive;
use crate::description::{self, Description};
use crate::git::{self, Config};
use crate::git_folder::GitFolder;
use crate::listing::Listing;
use crate::manifest::Manifest;
use crate::repository::Repository;
use crate::status::Status;
use crate::worktree::{self, Count};
use crate::{Checkout, Error};

#[derive(Debug, Default)]
pub struct Packed {
    /// The working tree's regular files and symlinks, also those that an earlier archive had.
    pub files: u64,
    pub bytes: u64,
    /// What was left out, from the root: FIFOs, sockets and devices that stand at tracked paths (git sees no others),
    /// and untracked folders that cannot be opened.
    pub skipped: Vec<PathBuf>,
    /// How git in the sandbox differs from the user's.
    pub notes: Vec<String>,
    pub manifest: Manifest,
}

impl Checkout {
    /// Writes a tar that unpacks into a repository on `branch`, of which git says what it says of this one.
    ///
    /// Ignored files stay behind, and so do remotes, hooks, the stash, most settings and most branches. With `earlier`,
    /// only what differs from that archive is written. Nothing is written in the repository. This blocks, and holds the
    /// files' names in memory but not their contents. After an error, what was written must be thrown away.
    pub fn pack(&self, branch: &str, earlier: Option<&Manifest>, out: impl Write) -> Result<Packed, Error> {
        let mut archive = Archive::new(out, earlier);
        let packed = self.pack_tree(branch, &mut archive)?;
        archive.finish()?;
        Ok(packed)
    }

    pub(crate) fn pack_tree(&self, branch: &str, archive: &mut Archive<impl Write>) -> Result<Packed, Error> {
        let branch = full_name(branch)?;
        let scratch = self.fetched.as_ref().map_or_else(env::temp_dir, |folder| folder.path().into());
        let folder = self.folder.to_string_lossy().into();
        let unfetched = self.unfetched.iter().map(|(path, _)| path.clone()).collect();
        let mut description = Description {
            folder,
            notes: self.notes.clone(),
            remarks: self.remarks.clone(),
            unfetched,
            ..Description::default()
        };
        let mut count = Count::default();
        let mut due = vec![(Vec::new(), true)];
        while let Some((prefix, is_tracked)) = due.pop() {
            let repository = Repository::open(self.config(), self.root(), &prefix, is_tracked)?;
            let earlier = archive.earlier.and_then(|earlier| earlier.histories.get(&prefix));
            // Git packs the history and finds the changes while this thread sends the working files.
            let mut git_folder = GitFolder::new(self, &repository, prefix.is_empty().then_some(&branch), &scratch)?;
            let status = Status::start(&repository, &git_folder.path())?;
            git_folder.start_packing(earlier)?;
            let listing = Listing::of(self.root(), &repository, &git_folder.path())?;
            worktree::append(self.root(), &listing.paths, archive, &mut count)?;
            let changed = status.finish()?;
            git_folder.append(&listing, &changed, archive, &mut description)?;

            description.uncommitted.extend(changed.iter().map(|changed| repository.outer_path(&changed.path)));
            let uncommitted = if is_tracked { listing.untracked } else { listing.paths };
            description.uncommitted.extend(uncommitted.into_iter().filter(|path| !path.ends_with(b"/")));
            count.skipped.extend(listing.unopened);
            due.extend(listing.nested.into_iter().map(|(prefix, is_submodule)| (prefix, is_tracked && is_submodule)));
        }
        archive.made(description::PATH.as_bytes(), &description.encode())?;
        let Count { files, bytes, skipped, .. } = count;
        Ok(Packed { files, bytes, skipped, notes: description.notes, manifest: archive.close_tree()? })
    }
}

fn full_name(branch: &str) -> Result<String, Error> {
    let name = format!("refs/heads/{branch}");
    let plausible = !branch.starts_with('-') && !branch.contains('\0') && branch != "HEAD";
    if plausible && git::ask(Config::Empty.git(Path::new("/"), "check-ref-format").arg(&name))?.is_some() {
        Ok(name)
    } else {
        Err(Error::BadBranch(branch.into()))
    }
}
