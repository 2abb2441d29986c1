//! Whether an agent's work has left its sandbox.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Says that all of an agent's work is in a working tree.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Applied {
    /// From the end of the versions that were applied.
    pub digest: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unsaved {
    /// Whether erasing the agent may lose work that was neither applied nor pushed.
    pub unsaved: bool,
    /// Why, as a sentence for the user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}
