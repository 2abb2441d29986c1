//! Builds the `.git` folder of an archive.
//!
//! It is a real repository in a temporary folder, which borrows the user's objects while it is being built. The
//! commands that write run there, so they see none of the user's settings, hooks or remotes, and leave nothing behind.

mod origin;
mod source;

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use crate::archive::Archive;
use crate::git::{self, Config};
use crate::scratch::Scratch;
use crate::{Error, worktree};
use source::Source;

const FOLDERS: [&str; 5] = ["info/", "objects/info/", "objects/pack/", "refs/heads/", "refs/tags/"];

/// The files that are sent if they exist, besides the pack.
const FILES: [&str; 7] = ["HEAD", "config", "index", "info/exclude", "packed-refs", origin::HEAD, "shallow"];

pub struct History {
    source: Source,
    /// `git pack-objects`, unless there is no commit.
    packer: Option<(Command, Child)>,
    scratch: Scratch,
}

impl History {
    pub fn start(
        config: Config,
        root: &Path,
        branch: &str,
        origin: Option<&str>,
        scratch: &Path,
    ) -> Result<Self, Error> {
        let branch = full_name(branch)?;
        let source = Source::read(config, root)?;
        let scratch = Scratch::inside(scratch).map_err(Error::scratch(scratch))?;
        let mut history = Self { source, packer: None, scratch };
        history.lay_out(&branch, origin)?;
        if history.source.head.is_some() {
            history.packer = Some(history.start_packer()?);
        }
        Ok(history)
    }

    pub fn git_dir(&self) -> PathBuf {
        self.scratch.path().join(".git")
    }

    /// Completes the repository and adds it. The `sparse` paths are marked so that they do not read as deleted.
    pub fn append(mut self, sparse: &HashSet<Vec<u8>>, archive: &mut Archive<impl Write>) -> Result<(), Error> {
        let mut names: Vec<String> = FOLDERS.into_iter().chain(FILES).map(String::from).collect();
        if self.source.head.is_some() {
            self.write_index(sparse)?;
            let pack = format!("objects/pack/pack-{}", self.finish_packer()?);
            if self.source.partial {
                self.write(&format!("{pack}.promisor"), b"")?;
            }
            names.extend(["idx", "pack", "promisor"].map(|extension| format!("{pack}.{extension}")));
        }
        let mut paths: Vec<_> = names.iter().map(|name| format!(".git/{name}").into_bytes()).collect();
        paths.sort_unstable();
        worktree::append(self.scratch.path(), &paths, archive).map(drop)
    }

    fn lay_out(&self, branch: &str, origin: Option<&str>) -> Result<(), Error> {
        for folder in FOLDERS {
            fs::create_dir_all(self.git_dir().join(folder)).map_err(Error::scratch(self.scratch.path()))?;
        }
        self.write("HEAD", format!("ref: {branch}\n").as_bytes())?;
        self.write("config", (self.source.config() + &origin.map(origin::config).unwrap_or_default()).as_bytes())?;
        let mut refs = self.source.refs(branch.as_bytes());
        if let (Some(_), Some(head), Some(start)) = (origin, &self.source.head, self.source.branch_name()) {
            let tracking = origin::tracking(start);
            refs.extend([head, &b" "[..], &tracking, b"\n"].concat());
            fs::create_dir_all(self.git_dir().join(origin::FOLDER)).map_err(Error::scratch(self.scratch.path()))?;
            self.write(origin::HEAD, &[b"ref: ", &tracking[..], b"\n"].concat())?;
        }
        self.write("packed-refs", &refs)?;
        self.write("objects/info/alternates", &self.source.alternate())?;
        for name in ["info/exclude", "shallow"] {
            if let Some(content) = self.source.file(name)? {
                self.write(name, &content)?;
            }
        }
        Ok(())
    }

    fn start_packer(&self) -> Result<(Command, Child), Error> {
        let tips = self.input("tips", &self.source.tips())?;
        let mut packer = self.git("pack-objects");
        // Stored deltas are still reused. A search for new ones would take longer than sending the bytes it saves.
        packer.args(["--quiet", "--delta-base-offset", "--window=0", "--compression=1"]);
        if self.source.partial {
            // The walk in `pack-objects` can pass over an absent file, but not over an absent tree.
            let mut walk = self.git("rev-list");
            git::run(
                walk.args(["--objects", "--missing=allow-any", "--stdin"]).stdin(tips).stdout(self.create("all")?),
            )?;
            packer.stdin(self.open("all")?);
        } else {
            packer.arg("--revs").stdin(tips);
        }
        // Nothing reads while it runs, so its output goes to files, which cannot fill as pipes do.
        packer.arg(".git/objects/pack/pack").stdout(self.create("pack-name")?).stderr(self.create("pack-errors")?);
        let child = packer.spawn().map_err(|cause| git::not_started(&packer, cause))?;
        Ok((packer, child))
    }

    /// Returns the hash that names the pack.
    fn finish_packer(&mut self) -> Result<String, Error> {
        let git_dir = self.git_dir();
        let read = |name| fs::read(git_dir.join(name)).map_err(Error::scratch(&git_dir));
        let (packer, child) = self.packer.as_mut().expect("a history with a commit has a packer");
        let status = child.wait().map_err(|cause| git::not_started(packer, cause))?;
        let output = Output { status, stdout: read("pack-name")?, stderr: read("pack-errors")? };
        if !status.success() {
            return Err(git::failed(packer, &output));
        }
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    fn write_index(&self, sparse: &HashSet<Vec<u8>>) -> Result<(), Error> {
        git::run(self.git("read-tree").arg("HEAD"))?;
        if !sparse.is_empty() {
            // The user's index may have paths that HEAD lacks, which git would refuse to mark.
            let tracked = git::run(self.git("ls-files").arg("-z"))?.stdout;
            let absent = tracked.split(|&byte| byte == 0).filter(|path| sparse.contains(*path));
            let absent = self.input("sparse", &absent.flat_map(|path| [path, b"\0"].concat()).collect::<Vec<_>>())?;
            git::run(self.git("update-index").args(["--skip-worktree", "-z", "--stdin"]).stdin(absent))?;
        }
        Ok(())
    }

    fn git(&self, subcommand: &str) -> Command {
        let mut git = Config::Empty.git(self.scratch.path(), subcommand);
        git.env("GIT_DIR", ".git");
        git
    }

    fn write(&self, name: &str, content: &[u8]) -> Result<(), Error> {
        fs::write(self.git_dir().join(name), content).map_err(Error::scratch(self.scratch.path()))
    }

    fn create(&self, name: &str) -> Result<File, Error> {
        File::create(self.git_dir().join(name)).map_err(Error::scratch(self.scratch.path()))
    }

    fn open(&self, name: &str) -> Result<Stdio, Error> {
        File::open(self.git_dir().join(name)).map(Stdio::from).map_err(Error::scratch(self.scratch.path()))
    }

    fn input(&self, name: &str, content: &[u8]) -> Result<Stdio, Error> {
        self.write(name, content)?;
        self.open(name)
    }
}

impl Drop for History {
    fn drop(&mut self) {
        if let Some((_, child)) = &mut self.packer {
            // Both do nothing to a child that has been waited for.
            let _ = child.kill();
            let _ = child.wait();
        }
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
