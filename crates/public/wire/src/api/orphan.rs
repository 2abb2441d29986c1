//! Workspaces whose agents the store does not have, as after a restore from an older backup.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::AgentId;
use crate::endpoint::Image;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Orphan {
    /// The id that its agent had.
    pub id: AgentId,
    /// Whether it was made on an image, so that its adoption must name one.
    pub needs_image: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OrphanList {
    pub orphans: Vec<Orphan>,
}

/// The settings of the agent that an orphan becomes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Adoption {
    /// Left out: `shell`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<Image>,
}
