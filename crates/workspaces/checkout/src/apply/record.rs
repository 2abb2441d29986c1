//! What has been applied of one agent in one working tree: `applied.json`, and the contents that it refers to.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::blobs::{Blobs, Version};
use super::step::Step;
use super::{Error, Versions, cannot};
use crate::git::as_path;

const INDEX_NAME: &str = "applied.json";
/// What is percent-encoded in the index's paths, besides the bytes that are not ASCII.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
/// How many earlier states of one file are remembered.
const STATES_MAX: usize = 16;

pub struct Record {
    blobs: Blobs,
    files: BTreeMap<PathBuf, Entry>,
}

/// A version of `None` means that there is no file.
#[derive(Serialize, Deserialize)]
struct Entry {
    start: Option<Version>,
    /// The agent's version that was applied last.
    applied: Option<Version>,
    /// Oldest first. They keep a merge right after a crash, and after the user has gone back to an earlier state.
    states: Vec<State>,
    /// The agent's newest checkpoint when `applied` was first applied.
    #[serde(default)]
    checkpoint: Option<u64>,
}

/// A working file that an apply found or left, and the agent's version that it includes.
#[derive(Serialize, Deserialize)]
struct State {
    file: Option<Version>,
    includes: Option<Version>,
}

impl Entry {
    /// The versions whose contents a later merge may need.
    fn contents(&self) -> impl Iterator<Item = &Version> {
        let bases = self.states.iter().flat_map(|state| &state.includes).chain(&self.applied);
        bases.filter(|base| base.is_text).chain(&self.start)
    }
}

/// After a sync the agent starts from the tree with all that was applied, so the record starts anew.
pub fn folder_of(records: &Path, agent: &str, versions: &Versions) -> PathBuf {
    records.join(versions.sync.map_or(agent.into(), |sync| format!("{agent}.{sync}")))
}

impl Record {
    /// What has been applied of `agent`, and of its ancestors before it was forked. `records` has a folder for each.
    pub fn open(records: &Path, agent: &str, versions: &Versions) -> Result<Self, Error> {
        let mut record = Self::load(&folder_of(records, agent, versions))?;
        for (ancestor, forked_at) in &versions.lineage.ancestors {
            let Self { blobs, files } = Self::load(&folder_of(records, ancestor, versions))?;
            for (path, entry) in files {
                if entry.checkpoint.is_some_and(|it| it <= *forked_at) && !record.files.contains_key(&path) {
                    let copied = entry.contents().try_for_each(|version| versions.blobs().take_from(&blobs, version));
                    copied.map_err(cannot("read", blobs.folder()))?;
                    record.files.insert(path, entry);
                }
            }
        }
        // A file's start changes when the agent stashes the user's changes to it, or brings them back.
        for (path, change) in &versions.changes {
            let Some(entry) = record.files.get_mut(path).filter(|entry| entry.start != change.start) else { continue };
            entry.start = change.start.clone();
            if versions.stashed.contains(path) {
                // What was applied has those changes, and a merge from it would take them out of the working file.
                record.files.remove(path);
            }
        }
        Ok(record)
    }

    fn load(folder: &Path) -> Result<Self, Error> {
        let index = folder.join(INDEX_NAME);
        let files: BTreeMap<String, Entry> = match fs::read(&index) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => BTreeMap::new(),
            read => {
                let damaged = |_| io::Error::other("it is damaged: remove it to merge from the agent's start");
                read.and_then(|text| serde_json::from_slice(&text).map_err(damaged)).map_err(cannot("read", &index))?
            }
        };
        let decode = |path: String| as_path(&percent_decode_str(&path).collect::<Vec<_>>()).to_owned();
        let files = files.into_iter().map(|(path, entry)| (decode(path), entry)).collect();
        Ok(Self { blobs: Blobs(folder.into()), files })
    }

    pub fn blobs(&self) -> &Blobs {
        &self.blobs
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.keys().map(PathBuf::as_path)
    }

    pub fn start(&self, path: &Path) -> Option<&Version> {
        self.files.get(path)?.start.as_ref()
    }

    /// The merge base: the last of the agent's versions that was merged into the working file.
    pub fn base(&self, step: &Step) -> Option<Version> {
        let Some(entry) = self.files.get(&step.path) else { return step.start.clone() };
        let is_ours = |state: &&State| [&state.file, &state.includes].iter().any(|known| known.as_ref() == step.ours());
        entry.states.iter().rfind(is_ours).map_or(&entry.applied, |state| &state.includes).clone()
    }

    /// Whether every file has been applied as the agent now has it.
    pub fn holds(&self, versions: &Versions) -> bool {
        let is_applied = |path, now| self.files.get(path).is_some_and(|entry| entry.applied == now);
        versions.too_large.is_empty()
            && versions.changes.iter().all(|(path, change)| is_applied(path, change.now.clone()))
    }

    pub fn insert(&mut self, path: PathBuf, start: Option<Version>, applied: Option<Version>) {
        self.files.entry(path).or_insert(Entry { start, applied, states: Vec::new(), checkpoint: None });
    }

    /// Notes both states that the file may be in if the step is cut short.
    pub fn expect(&mut self, step: &Step) {
        if !step.delivers() {
            return;
        }
        self.insert(step.path.clone(), step.start.clone(), step.start.clone());
        let states = &mut self.files.get_mut(&step.path).expect("it was just inserted").states;
        for (file, includes) in [(step.ours().cloned(), &step.base), (step.result.clone(), &step.theirs)] {
            states.retain(|state| state.file != file);
            states.push(State { file, includes: includes.clone() });
        }
        states.drain(..states.len().saturating_sub(STATES_MAX));
    }

    pub fn confirm(&mut self, step: &Step, checkpoint: Option<u64>) {
        let Some(entry) = self.files.get_mut(&step.path).filter(|_| step.delivers()) else { return };
        if entry.applied != step.theirs {
            entry.checkpoint = checkpoint;
        }
        entry.applied = step.theirs.clone();
        if step.conflict.is_some() && step.writes() {
            // Going back to the old content is one way to resolve a conflict, which must then stay resolved.
            entry.states.retain(|state| state.file.as_ref() != step.ours());
        }
    }

    /// Takes the contents that a later merge may need from `source`, and drops all others.
    pub fn save(&self, source: &Blobs) -> Result<(), Error> {
        let folder = self.blobs.folder();
        let save = || {
            fs::create_dir_all(folder)?;
            let mut kept = HashSet::from([INDEX_NAME]);
            for version in self.files.values().flat_map(Entry::contents) {
                self.blobs.take_from(source, version)?;
                kept.insert(&version.hash);
            }
            let encode = |path: &Path| percent_encode(path.as_os_str().as_bytes(), ESCAPED).to_string();
            let files: BTreeMap<_, _> = self.files.iter().map(|(path, entry)| (encode(path), entry)).collect();
            let mut index = NamedTempFile::new_in(folder)?;
            index.write_all(&serde_json::to_vec(&files)?)?;
            index.as_file().sync_data()?;
            index.persist(folder.join(INDEX_NAME))?;
            for entry in fs::read_dir(folder)? {
                let entry = entry?;
                if !entry.file_name().to_str().is_some_and(|name| kept.contains(name)) {
                    fs::remove_file(entry.path())?;
                }
            }
            io::Result::Ok(())
        };
        if self.files.is_empty() { Ok(()) } else { save().map_err(cannot("write in", folder)) }
    }
}
