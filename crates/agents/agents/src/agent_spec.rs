//! What an agent was started with.

mod of_start;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use towline_cluster::Cluster;
use towline_refusal::{Result, invalid, no_such_agent, unavailable};
use towline_store::Store;
use towline_wire::api::{AgentId, Attachment, Author, Prepare, Start};
use towline_workspaces::{Baseline, Container, Repository, WorkspaceId};

use crate::harness_config::HarnessConfig;
use crate::variables::StoredVariables;

const KEY_CHARS_MAX: usize = 128;

/// It is stored, so a change of shape needs a migration.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AgentSpec {
    pub title: String,
    pub container: Container,
    #[serde(rename = "plan")]
    pub harness_config: HarnessConfig,
    pub repository: Option<Repository>,
    pub uploaded_from: Option<String>,
    pub reference: Option<String>,
    /// The branch that was cloned, once that is known.
    pub base: Option<String>,
    pub author: Option<Author>,
    /// Why the account could not push to the repository, if that was known at the start.
    pub cannot_push: Option<String>,
    pub setup: Option<String>,
    /// `None` for an agent that an earlier release stored, until its next turn.
    #[serde(default)]
    pub variables: Option<StoredVariables>,
    #[serde(default)]
    pub baseline: Baseline,
    #[serde(default)]
    pub is_fork: bool,
    pub check: Option<String>,
    /// For the first of several attempts.
    pub other_attempts: Option<OtherAttempts>,
    pub preparation: Option<Preparation>,
    /// Kept if the project file of its repository may add to it.
    pub request: Option<Box<Start>>,
    /// Those of its request.
    pub personal_files: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Preparation {
    pub prepare: Prepare,
    pub is_fresh: bool,
    pub stage: PreparationStage,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PreparationStage {
    Due,
    /// The command has run in this sandbox without success. What a later run leaves there is not shared.
    Tried,
    /// With the digest of the stored result that the agent has, if any.
    Done(Option<String>),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct OtherAttempts {
    pub task: String,
    #[serde(default)]
    pub attachments: Vec<Attachment>,
    /// One for each.
    pub harness_configs: Vec<HarnessConfig>,
}

impl AgentSpec {
    pub fn new(title: String, container: Container, harness_config: HarnessConfig) -> Self {
        Self {
            title,
            container,
            harness_config,
            repository: None,
            uploaded_from: None,
            reference: None,
            base: None,
            author: None,
            cannot_push: None,
            setup: None,
            variables: None,
            baseline: Baseline::Present,
            is_fork: false,
            check: None,
            other_attempts: None,
            preparation: None,
            request: None,
            personal_files: None,
        }
    }

    pub async fn load(store: &Store, id: AgentId) -> Result<Self> {
        serde_json::from_str(&store.agent_spec(id).await?.ok_or_else(no_such_agent)?).map_err(unavailable)
    }

    pub async fn save(&self, store: &Store, cluster: &Cluster, id: AgentId) -> Result<()> {
        let json = serde_json::to_string(self).map_err(unavailable)?;
        Ok(store.amend_agent_spec(id, cluster.fence(id).await?, &json).await?)
    }
}

/// An agent's workspace has the agent's UUID, so that files which outlive the store still say whose they were.
pub(crate) fn workspace_of(agent: AgentId) -> WorkspaceId {
    WorkspaceId::Lasting(agent.0)
}

pub(crate) fn check_length(name: &str, text: Option<&str>, chars_max: usize) -> Result<()> {
    match text {
        Some(text) if !(1..=chars_max).contains(&text.chars().count()) => {
            Err(invalid(format!("{name} must be 1 to {chars_max} characters long")))
        }
        _ => Ok(()),
    }
}

/// For the keys by which a client repeats a request safely.
pub(crate) fn check_key(name: &str, key: Option<&str>) -> Result<()> {
    check_length(name, key, KEY_CHARS_MAX)
}
