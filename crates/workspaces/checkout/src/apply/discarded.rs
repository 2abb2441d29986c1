//! Keeps a copy of the user's uncommitted work that the agent has thrown away, since nothing else may have it.

use std::fs;
use std::path::{Path, PathBuf};

use super::blobs::{Mode, Version};
use super::step::Step;
use super::{Error, Versions, cannot, write};

/// Copies into `folder` the working files that `steps` are about to replace, and returns their paths.
pub fn keep(folder: &Path, versions: &Versions, steps: &[Step]) -> Result<Vec<PathBuf>, Error> {
    let mut kept = Vec::new();
    for step in steps.iter().filter(|step| step.writes() && versions.discarded.contains(&step.path)) {
        let Some(ours) = step.ours() else { continue };
        let copy = folder.join(&step.path);
        // After a follow-up the working file is the agent's, and must not take the place of the user's.
        if copy.exists() && step.start.as_ref() != Some(ours) {
            continue;
        }
        // A link is kept as its target's name, so that no later copy is written through it.
        let version =
            Version { mode: if ours.mode == Mode::Symlink { Mode::Plain } else { ours.mode }, ..ours.clone() };
        let save = || {
            fs::create_dir_all(copy.parent().unwrap_or(folder))?;
            let scratch = tempfile::tempdir_in(folder)?;
            let whole = scratch.path().join("copy");
            write::make(&whole, versions.blobs(), &version, step.permissions())?;
            fs::rename(whole, &copy)
        };
        save().map_err(cannot("write", &copy))?;
        kept.push(step.path.clone());
    }
    Ok(kept)
}
