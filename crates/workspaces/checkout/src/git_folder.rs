//! Builds the `.git` folder that an archive has for one repository.
//!
//! The index and the packs are made in a spare repository in a temporary folder, which borrows the user's objects. So the
//! commands that write see none of the user's settings, hooks or remotes, and leave nothing behind.

mod filters;
mod packs;
mod refs;
mod settings;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use self::filters::Filters;
use self::packs::Packs;
use self::refs::Refs;
use self::settings::Settings;
use crate::archive::Archive;
use crate::description::{self, Description};
use crate::git::{self, Config};
use crate::listing::Listing;
use crate::manifest::History;
use crate::repository::{Repository, read_if_present};
use crate::scratch::Scratch;
use crate::status::Changed;
use crate::{Checkout, Error};

const FOLDERS: [&str; 5] = ["info/", "objects/info/", "objects/pack/", "refs/heads/", "refs/tags/"];

/// The state of a merge, a cherry-pick or a revert that is under way. The first name commits.
const HEADS: [&str; 3] = ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"];
const MESSAGES: [&str; 3] = ["MERGE_MSG", "MERGE_MODE", "SQUASH_MSG"];

/// What git keeps of an operation with several steps, whose other commits do not come along.
const UNFINISHED: [(&str, &str); 4] = [
    ("rebase-merge", "A rebase"),
    ("rebase-apply", "A rebase or a `git am`"),
    ("sequencer", "A series of cherry-picks or reverts"),
    ("BISECT_LOG", "A bisection"),
];

pub struct GitFolder<'a> {
    checkout: &'a Checkout,
    repository: &'a Repository,
    refs: Refs,
    /// Those that are sent as they are, by their names in the git folder.
    files: Vec<(&'static str, Vec<u8>)>,
    packs: Packs,
    scratch: Scratch,
}

impl<'a> GitFolder<'a> {
    /// With `branch`, HEAD is on a new branch of that full name.
    pub fn new(
        checkout: &'a Checkout,
        repository: &'a Repository,
        branch: Option<&String>,
        scratch: &Path,
    ) -> Result<Self, Error> {
        let refs = Refs::read(repository, branch)?;
        let mut files = vec![("HEAD", refs.head_file()), ("packed-refs", refs.packed())];
        files.extend(refs.origin_head().map(|content| (refs::ORIGIN_HEAD, content)));
        files.extend(read_if_present(&repository.common.join("shallow"))?.map(|content| ("shallow", content)));
        for name in HEADS.into_iter().chain(MESSAGES) {
            files.extend(read_if_present(&repository.git_dir.join(name))?.map(|content| (name, content)));
        }
        let origin = checkout.origin.as_deref().filter(|_| repository.prefix.is_empty());
        files.push(("config", settings::own_file(repository, origin)?.into()));

        let scratch = Scratch::inside(scratch).map_err(Error::scratch(scratch))?;
        let folder = Self { checkout, repository, refs, files, packs: Packs::default(), scratch };
        for name in FOLDERS {
            fs::create_dir_all(folder.path().join(name)).map_err(Error::scratch(folder.scratch.path()))?;
        }
        for (name, content) in folder.files.iter().filter(|(name, _)| *name != refs::ORIGIN_HEAD) {
            folder.write(name, content)?;
        }
        folder.write("objects/info/alternates", repository.alternate().as_bytes())?;
        Ok(folder)
    }

    pub fn path(&self) -> PathBuf {
        self.scratch.path().join(".git")
    }

    pub fn start_packing(&mut self, earlier: Option<&History>) -> Result<(), Error> {
        self.write_index()?;
        let heads = self.files.iter().filter(|(name, _)| HEADS.contains(name));
        let heads = heads.flat_map(|(_, content)| content.split(|&byte| byte == b'\n').filter_map(description::id));
        let tips: Vec<_> = self.refs.tips().chain(heads).collect();
        let shallow = self.files.iter().find(|(name, _)| *name == "shallow").map(|(_, content)| content.clone());
        let git = |subcommand: &str| self.git(subcommand);
        let trunk = self.refs.trunk.as_deref();
        self.packs = Packs::start(self.repository, &git, trunk, &tips, shallow.unwrap_or_default(), earlier)?;
        Ok(())
    }

    /// Completes the folder, adds it to the archive, and adds its repository to the description.
    pub fn append(
        mut self,
        listing: &Listing,
        changed: &[Changed],
        archive: &mut Archive<impl Write>,
        description: &mut Description,
    ) -> Result<(), Error> {
        let repository = self.repository;
        let inside = |name: &str| repository.outer_path(format!(".git/{name}"));
        FOLDERS.iter().try_for_each(|folder| archive.folders_above(&inside(folder)))?;
        let mut settings = Settings::read(repository, self.checkout.author.as_ref())?;
        let notes =
            Filters { repository, listing, changed, scratch: self.scratch.path() }.append(&mut settings, archive)?;
        let unfinished = UNFINISHED.iter().filter(|(name, _)| repository.git_dir.join(name).exists());
        let unfinished = unfinished.map(|(_, what)| {
            format!("{what} is under way in the user's tree. The sandbox has its files as they stand, and cannot go on with it.")
        });
        for note in notes.into_iter().chain(unfinished) {
            if !description.notes.contains(&note) {
                description.notes.push(note);
            }
        }
        description.repositories.push(description::Repository {
            prefix: repository.prefix.clone(),
            is_tracked: repository.is_tracked,
            commit: self.refs.commit.clone(),
            ignores_case: settings.ignores_case,
            refs: self.refs.users.clone(),
        });

        self.files.extend(read_if_present(&self.path().join("index"))?.map(|content| ("index", content)));
        for (name, content) in self.files.iter().chain(&settings.into_files()) {
            archive.made(&inside(name), content)?;
        }
        std::mem::take(&mut self.packs).append(repository, &self.path(), archive)
    }

    /// The user's own index, so that what is staged stays so, but whole and without the caches that are tied to its place.
    fn write_index(&self) -> Result<(), Error> {
        if self.repository.config == Config::Empty {
            // The clone's own has the sizes of LFS pointers, and git would take each real file for changed.
            return self
                .refs
                .commit
                .iter()
                .try_for_each(|commit| git::run(self.git("read-tree").arg(commit)).map(drop));
        }
        let git_dir = &self.repository.git_dir;
        let Some(index) = read_if_present(&git_dir.join("index"))? else { return Ok(()) };
        self.write("index", &index)?;
        for entry in fs::read_dir(git_dir).into_iter().flatten().flatten() {
            if let Some(name) = entry.file_name().to_str().filter(|name| name.starts_with("sharedindex.")) {
                self.write(name, &read_if_present(&entry.path())?.unwrap_or_default())?;
            }
        }
        let plain = ["--no-split-index", "--no-untracked-cache", "--no-fsmonitor", "--force-write-index"];
        git::run(self.git("update-index").args(plain)).map(drop)
    }

    fn git(&self, subcommand: &str) -> Command {
        let mut git = Config::Empty.git(self.scratch.path(), subcommand);
        git.env("GIT_DIR", ".git");
        git
    }

    fn write(&self, name: &str, content: &[u8]) -> Result<(), Error> {
        fs::write(self.path().join(name), content).map_err(Error::scratch(self.scratch.path()))
    }
}
