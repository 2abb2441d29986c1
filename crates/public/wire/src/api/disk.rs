//! What an account takes of the server's disk.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::AgentId;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct DiskUsage {
    /// What their sandboxes hold. An engine's volumes, and those on another replica's disk, are not measured.
    pub agents: Share,
    /// The ten largest of them, the largest first.
    pub largest_agents: Vec<AgentSize>,
    /// The compressed contents of all checkpoints and prepared environments, each stored once.
    pub checkpoint_bytes: u64,
    /// The copies of dependency folders, which agents share. They are the owner's.
    pub dependencies: Share,
    /// The results of `prepare`, with the size of their files. One is in use while an agent that started from it exists.
    pub prepared: Share,
    /// The server's own, for the owner. An imported one counts as in use, since it cannot be pulled again.
    pub images: Share,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Share {
    pub count: u64,
    pub bytes: u64,
    /// What a prune frees of them.
    pub unused_count: u64,
    pub unused_bytes: u64,
}

impl Share {
    /// From each thing's size, and whether it is in use.
    pub fn of(things: impl IntoIterator<Item = (u64, bool)>) -> Self {
        things.into_iter().fold(Self::default(), |sum, (bytes, is_used)| Self {
            count: sum.count + 1,
            bytes: sum.bytes.saturating_add(bytes),
            unused_count: sum.unused_count + u64::from(!is_used),
            unused_bytes: sum.unused_bytes.saturating_add(if is_used { 0 } else { bytes }),
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AgentSize {
    pub id: AgentId,
    pub title: String,
    pub bytes: u64,
}
