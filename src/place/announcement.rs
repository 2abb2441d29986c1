//! The file by which a running server tells commands where it listens.

use std::fs::{File, TryLockError};
use std::io::Write;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use towline_settings::DataFolder;

const FILE: &str = "server.json";

#[derive(Serialize, Deserialize)]
pub struct Announcement {
    pub url: String,
    pub pid: u32,
    /// Whether a command started it, and not a person.
    pub background: bool,
}

impl Announcement {
    /// It holds for as long as the returned file is open. So one that a killed server left never leads a command, and
    /// its token, to whoever has that port now.
    pub fn post(&self, folder: &DataFolder) -> Result<File> {
        let post = || {
            let mut file = tempfile::NamedTempFile::new_in(folder.path())?;
            file.write_all(&serde_json::to_vec(self)?)?;
            file.as_file().lock()?;
            anyhow::Ok(file.persist(folder.path().join(FILE))?)
        };
        post().with_context(|| format!("could not write {FILE} in {}", folder.path().display()))
    }

    pub fn read(folder: &DataFolder) -> Option<Self> {
        let file = File::open(folder.path().join(FILE)).ok()?;
        let held = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        held.then(|| serde_json::from_reader(std::io::BufReader::new(file)).ok())?
    }
}
