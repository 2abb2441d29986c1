//! Which agent each session has. An editor needs a session's id before there is a task to start an agent with.

use std::collections::HashMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use towline_checkout::Checkout;
use towline_client::wire::api::AgentId;
use uuid::Uuid;

use crate::place::Place;

/// In the data folder. It has a record on each line and is only appended to, so several editors can share it.
const FILE: &str = "editor-sessions.jsonl";

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub session: Uuid,
    pub agent: Option<AgentId>,
    /// What the agent was started from, or last synced with by command.
    pub source: Option<Source>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Source {
    root: PathBuf,
    branch: Option<String>,
}

impl Source {
    pub fn of(checkout: &Checkout) -> Self {
        Self { root: checkout.root().into(), branch: checkout.branch() }
    }
}

impl Record {
    /// It replaces the session's earlier records.
    pub fn save(&self, place: &Place) -> Result<()> {
        let folder = place.folder()?;
        folder.create()?;
        // The line break comes first, to end a line that a full disk has cut short.
        let line = format!("\n{}", serde_json::to_string(self)?);
        let written = folder.private_file(FILE)?.write_all(line.as_bytes());
        written.with_context(|| format!("cannot write {}", folder.path().join(FILE).display()))
    }
}

pub fn read(place: &Place) -> Result<HashMap<Uuid, Record>> {
    let text = place.folder()?.read(FILE)?.unwrap_or_default();
    let records = text.lines().filter_map(|line| serde_json::from_str::<Record>(line).ok());
    Ok(records.map(|record| (record.session, record)).collect())
}
