//! The requests that open a scope.

use std::collections::BTreeMap;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::payload::{json_object, split, tagged, tagged_json, tagged_postcard, unknown_tag, whole_postcard};
use crate::{ContainerPath, DecodeError};

/// What the version endpoint answers: the revision of the protocol, not of Towline.
pub const PROTOCOL_VERSION: &str = "2.3.0";

#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Endpoint {
    Run(Box<Run>),
    ListVolumes,
    /// The largest volume that could be made.
    VolumeCapacity,
    CreateVolume {
        name: String,
        bytes: u64,
    },
    DeleteVolume {
        name: String,
    },
    CheckImage(ImageName),
    Version,
    Attach(Attach),
}

impl Endpoint {
    pub fn encode(&self) -> Bytes {
        match self {
            Self::Run(run) => tagged_json(0, run),
            Self::ListVolumes => tagged(3, &[]),
            Self::VolumeCapacity => tagged(6, &[]),
            Self::CreateVolume { name, bytes } => tagged_postcard(7, &(name, bytes)),
            Self::DeleteVolume { name } => tagged_postcard(10, name),
            Self::CheckImage(image) => tagged_json(11, image),
            Self::Version => tagged(12, &[]),
            Self::Attach(attach) => tagged_json(128, attach),
        }
    }

    pub fn decode(payload: &[u8]) -> Result<Self, DecodeError> {
        match split(payload)? {
            (0, body) => json_object(body).map(Self::Run),
            (3, _) => Ok(Self::ListVolumes),
            (6, _) => Ok(Self::VolumeCapacity),
            (7, body) => whole_postcard(body).map(|(name, bytes)| Self::CreateVolume { name, bytes }),
            (10, body) => whole_postcard(body).map(|name| Self::DeleteVolume { name }),
            (11, body) => json_object(body).map(Self::CheckImage),
            (12, _) => Ok(Self::Version),
            (128, body) => json_object(body).map(Self::Attach),
            (tag, _) => Err(unknown_tag(tag)),
        }
    }
}

/// Runs an agent container for as long as the scope lasts.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Run {
    pub image: Image,
    /// The memory ceiling, in bytes.
    pub memory: u64,
    /// How many bytes may be written outside mounts.
    pub disk: u64,
    /// The agent's settings, which the harness checks.
    pub agent: Box<RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub harness: Option<Harness>,
    /// What the `program` harness runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<Network>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_mounts: Option<Vec<VolumeMount>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    identity_file_mounts: Option<Vec<Box<RawValue>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    identity_directory_mounts: Option<Vec<Box<RawValue>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fuse_file_mounts: Option<Vec<Box<RawValue>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fuse_directory_mounts: Option<Vec<Box<RawValue>>>,
}

/// Enough for a real build.
pub const DEFAULT_MEMORY_BYTES: u64 = 4 << 30;
pub const DEFAULT_DISK_BYTES: u64 = 20 << 30;

impl Run {
    /// A container of the image `host`, with the default limits.
    pub fn new(agent: &Value) -> Self {
        Self {
            image: Image::host(),
            memory: DEFAULT_MEMORY_BYTES,
            disk: DEFAULT_DISK_BYTES,
            agent: serde_json::value::to_raw_value(agent).expect("a JSON value serializes"),
            harness: None,
            command: None,
            env: None,
            network: None,
            volume_mounts: None,
            identity_file_mounts: None,
            identity_directory_mounts: None,
            fuse_file_mounts: None,
            fuse_directory_mounts: None,
        }
    }

    /// The name of a member that asks for a kind of mount which Towline does not serve.
    pub fn unserved_mounts(&self) -> Option<&'static str> {
        [
            ("identity_file_mounts", &self.identity_file_mounts),
            ("identity_directory_mounts", &self.identity_directory_mounts),
            ("fuse_file_mounts", &self.fuse_file_mounts),
            ("fuse_directory_mounts", &self.fuse_directory_mounts),
        ]
        .into_iter()
        .find_map(|(name, mounts)| mounts.as_ref().is_some_and(|mounts| !mounts.is_empty()).then_some(name))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Image {
    /// One that the server has. The built-in one is named `host`, with an empty digest.
    Server {
        name: String,
        digest: String,
    },
    Registry {
        reference: String,
    },
    Client(Value),
}

impl Image {
    /// The host's system folders, read-only, under a writable root.
    pub fn host() -> Self {
        Self::Server { name: "host".into(), digest: String::new() }
    }
}

/// An image that the server may have. An empty digest matches any.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageName {
    pub name: String,
    pub digest: String,
}

/// The body of the answer to an image check.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Availability {
    Available,
    Unavailable,
}

/// What runs the agent's loop.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Harness {
    Coder,
    Acp,
    Program,
}

/// What a sandbox may reach: `public`, `none`, or a list of hosts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Network {
    Public,
    None,
    #[serde(untagged)]
    Hosts(Vec<String>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeMount {
    pub host_name: String,
    pub host_relative_path: Vec<String>,
    pub container_path: ContainerPath,
}

/// Joins a running container or a hosted agent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attach {
    pub id: String,
    /// Whether this scope takes the container's database connections.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub postgres: Option<bool>,
    /// Whether this scope takes the container's MCP requests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mcp: Option<bool>,
}

impl Attach {
    pub fn new(id: impl ToString) -> Self {
        Self { id: id.to_string(), postgres: None, mcp: None }
    }

    /// A copy of a hosted agent's files at one of its checkpoints, in a container that ends with the scope.
    pub fn at(agent: impl std::fmt::Display, checkpoint: u64) -> Self {
        Self::new(format!("{agent}@{checkpoint}"))
    }

    pub fn with_mcp(self) -> Self {
        Self { mcp: Some(true), ..self }
    }

    pub fn with_postgres(self) -> Self {
        Self { postgres: Some(true), ..self }
    }
}

/// The body of the answer to a run or an attach.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Joined {
    pub id: String,
}
