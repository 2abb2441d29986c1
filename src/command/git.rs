//! Applying and measuring a patch with the user's own git.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use towline_client::wire::api::AgentId;

use crate::lookup::short;

/// How many of git's complaints an error repeats.
const COMPLAINTS_MAX: usize = 10;

#[derive(Debug, PartialEq, Eq)]
pub enum Applied {
    Now,
    Already,
}

/// Applies all of an agent's patch to the working tree at `root`, or none of it.
///
/// A patch holds all the agent's work, so it clashes with an earlier one of the same agent. The one that was applied
/// last is therefore kept in the git folder, and taken out first.
pub fn apply(root: &Path, id: AgentId, patch: &Path) -> Result<Applied> {
    let kept = git_path(root, &format!("towline/{id}.patch"))?;
    let is_applied = |patch| git_apply(root, &["--reverse", "--check"], patch).is_ok();
    let earlier = Some(kept.as_path()).filter(|&kept| kept.exists() && is_applied(kept));
    if let Some(earlier) = earlier {
        if fs::read(earlier)? == fs::read(patch)? {
            return Ok(Applied::Already);
        }
        git_apply(root, &["--reverse"], earlier)?;
    }
    if let Err(complaints) = git_apply(root, &[], patch) {
        if let Some(earlier) = earlier {
            let lost = || format!("the agent's earlier changes were taken out: put them back from {}", kept.display());
            git_apply(root, &[], earlier).with_context(lost)?;
        }
        if is_applied(patch) {
            return Ok(Applied::Already);
        }
        bail!(
            "the changes do not fit this working tree, so nothing was applied\n{complaints}\n\
             Undo your own changes to those files, or commit them and merge: towline diff {} | git apply --3way",
            short(id)
        );
    }
    // Without the copy, only a later apply of the same agent is harder.
    let _ = fs::create_dir_all(kept.parent().unwrap_or(root)).and_then(|()| fs::copy(patch, &kept));
    Ok(Applied::Now)
}

/// A line for each file, then the totals.
pub fn stat(patch: &Path) -> Result<String> {
    // Inside a repository, git would leave out the files that are not under the current folder.
    Ok(String::from_utf8_lossy(&git_apply(Path::new("/"), &["--stat"], patch)?).into())
}

fn git_path(root: &Path, name: &str) -> Result<PathBuf> {
    let path = run(git(root).args(["rev-parse", "--git-path", name]))?;
    Ok(root.join(OsStr::from_bytes(path.trim_ascii_end())))
}

fn git_apply(folder: &Path, flags: &[&str], patch: &Path) -> Result<Vec<u8>> {
    // The user's settings could refuse the agent's white space, or quietly change it.
    let apply = ["-c", "core.quotePath=false", "apply", "--whitespace=nowarn", "--no-ignore-whitespace"];
    run(git(folder).args(apply).args(flags).arg(patch))
}

fn git(folder: &Path) -> Command {
    let mut git = Command::new("git");
    // In a process group of its own, Ctrl-C cannot end it half-way through the files.
    git.current_dir(folder).stdin(Stdio::null()).process_group(0);
    git
}

fn run(git: &mut Command) -> Result<Vec<u8>> {
    let output = git.output().context("cannot run git: install it")?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let complaints = String::from_utf8_lossy(&output.stderr);
    let complaints =
        complaints.lines().take(COMPLAINTS_MAX).map(|line| format!("  {}", line.trim_start_matches("error: ")));
    Err(anyhow!(complaints.collect::<Vec<_>>().join("\n")))
}
