//! The images that a server has.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Refusal;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImageInfo {
    /// The name that it was imported under, or the reference that it was pulled by.
    pub name: String,
    pub digest: String,
    /// Of its layers, unpacked.
    pub bytes: u64,
    /// When the server got it.
    pub created_at: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ImageList {
    pub images: Vec<ImageInfo>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ImageAnswer {
    pub image: ImageInfo,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pull {
    /// Such as `debian:12`, or `ghcr.io/owner/name@sha256:…`.
    pub reference: String,
}

/// One line of the answer to a pull. The last is `done` or `refused`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
#[non_exhaustive]
pub enum PullEvent {
    /// How many of a layer's bytes have come.
    Layer {
        digest: String,
        done: u64,
        total: u64,
    },
    Done {
        image: ImageInfo,
    },
    Refused(Refusal),
}
