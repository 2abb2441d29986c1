//! Packs a working tree for a sync: with it goes each file that the agent has changed too, merged as `apply` would.
//!
//! The merge is made on this side because only here is it known what the user has applied already.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use super::record::Record;
use super::step::Step;
use super::{Error, Mode, Versions, cannot, plan};
use crate::archive::{Archive, Attributes};
use crate::description::first_word;
use crate::manifest::Manifest;
use crate::{Checkout, Packed, git};

/// The list of the merged files. The content of the file in its record number N, from 0, is at this path plus `-N`.
/// docs/http.md describes it.
pub const MERGED_PATH: &str = ".git/towline/merged";

/// What a sync makes of a path that the agent has changed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outcome {
    Merged,
    Conflict,
    /// The agent's version of a file that cannot hold markers, beside the user's. It comes just before that conflict.
    Beside,
}

const WORDS: [(&[u8], Outcome); 3] =
    [(b"merged", Outcome::Merged), (b"conflict", Outcome::Conflict), (b"beside", Outcome::Beside)];

/// Reads the entry at [`MERGED_PATH`].
pub fn decode_merged(bytes: &[u8]) -> Option<Vec<(Outcome, &[u8])>> {
    let outcome = |word| WORDS.iter().find(|(known, _)| *known == word).map(|(_, outcome)| *outcome);
    git::records(bytes).map(first_word).map(|(word, path)| Some((outcome(word)?, path))).collect()
}

impl Checkout {
    /// As [`Checkout::pack`]. Nothing is written in the working tree.
    pub fn pack_for_sync(
        &self,
        agent: &str,
        branch: &str,
        versions: &Versions,
        earlier: Option<&Manifest>,
        out: impl Write,
    ) -> Result<Packed, Error> {
        let (mut tree, records) = self.open_for(versions)?;
        tree.label = "user";
        let record = Record::open(&records, agent, versions)?;
        let first = plan::plan(&tree, versions, &record, &[])?;
        let mut archive = Archive::new(out, earlier);
        let packed = self.pack_tree(branch, &mut archive)?;
        // An ignored file stays on this machine, even if the agent has one of its name.
        let present = first.iter().filter(|step| step.ours().is_some()).map(|step| &step.path);
        tree.hidden = present
            .filter(|path| !packed.manifest.entries.contains_key(path.as_os_str().as_bytes()))
            .cloned()
            .collect();
        let second = (!tree.hidden.is_empty()).then(|| plan::plan(&tree, versions, &record, &[])).transpose()?;
        // A merge that lacks a change which the archive has would undo it at the next apply.
        for step in first.iter().filter(|step| !tree.hidden.contains(&step.path) && step.delivers()) {
            let found = tree.read(&step.path, versions.blobs()).map_err(cannot("read", &step.path))?;
            if Step::new(&step.path, found).ours() != step.ours() {
                return Err(Error::SavedMeanwhile(step.path.clone()));
            }
        }
        let steps = second.unwrap_or(first);
        let mut list = Vec::new();
        for (number, step) in steps.iter().enumerate() {
            let outcome = match &step.conflict {
                Some(conflict) if conflict.is_left_out => return Err(Error::Obstructed(conflict.clone())),
                Some(_) => Outcome::Conflict,
                None if step.is_beside => Outcome::Beside,
                None => Outcome::Merged,
            };
            let (word, _) = WORDS.iter().find(|(_, known)| *known == outcome).expect("each has a word");
            list.extend([word, &b" "[..], step.path.as_os_str().as_bytes(), b"\0"].concat());
            let Some(result) = &step.result else { continue };
            let name = format!("{MERGED_PATH}-{number}").into_bytes();
            let blob = versions.blobs().path(result);
            let with = Attributes { executable: result.mode == Mode::Executable, ..Attributes::default() };
            if result.mode == Mode::Symlink {
                archive.symlink(&name, &fs::read(&blob).map_err(cannot("read", &blob))?, with)?;
            } else {
                let opened = File::open(&blob).and_then(|file| Ok((file.metadata()?.len(), file)));
                let (size, file) = opened.map_err(cannot("read", &blob))?;
                archive.file(&blob, &name, file, size, with)?;
            }
        }
        archive.file(self.root(), MERGED_PATH.as_bytes(), &list[..], list.len() as u64, Attributes::default())?;
        archive.finish()?;
        Ok(packed)
    }
}
