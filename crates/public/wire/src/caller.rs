//! What a container may ask of its caller: its vault, and its MCP servers.

use bytes::Bytes;
use serde_json::Value;

use crate::DecodeError;
use crate::payload::{tagged, tagged_json, unknown_tag};

/// A request to the caller's vault. Its body is kept as it is on the wire, and its responses pass unread.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Vault {
    tag: u8,
    body: Bytes,
}

/// By their tags, from 8 on.
const VAULT_VERBS: [&str; 5] = ["get", "set", "delete", "lock", "unlock"];

impl Vault {
    /// `verb` is `get`, `set`, `delete`, `lock` or `unlock`.
    pub fn new(verb: &str, body: Bytes) -> Result<Self, DecodeError> {
        let known = VAULT_VERBS.iter().zip(8..).find(|(name, _)| **name == verb);
        let (_, tag) = known.ok_or_else(|| DecodeError::new(format!("the vault has no verb {verb:?}")))?;
        let whole = match verb {
            "set" => body.split_first_chunk().is_some_and(|(key, rest)| rest.len() >= u16::from_be_bytes(*key).into()),
            "lock" => body.len() >= size_of::<u32>(),
            _ => true,
        };
        whole.then_some(Self { tag, body }).ok_or_else(|| DecodeError::new(format!("the body is too short for {verb}")))
    }

    pub fn verb(&self) -> &'static str {
        VAULT_VERBS[usize::from(self.tag - 8)]
    }

    pub fn body(&self) -> &Bytes {
        &self.body
    }

    pub(crate) fn from_tag(tag: u8, body: &[u8]) -> Result<Self, DecodeError> {
        Self::new(VAULT_VERBS[usize::from(tag - 8)], Bytes::copy_from_slice(body))
    }

    pub(crate) fn encode(&self) -> Bytes {
        tagged(self.tag, &self.body)
    }
}

/// A request to the caller's MCP servers: bare params, with no JSON-RPC envelope. Each response is an
/// [`Answer`](crate::Answer) that holds a bare result, or `{"code","message","data"?}`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mcp {
    ListTools(Value),
    ListResources(Value),
    CallTool(Value),
    ReadResource(Value),
    /// Has many responses, each `{"method","params"?}`.
    Notifications,
}

impl Mcp {
    pub(crate) fn from_tag(tag: u8, body: &[u8]) -> Result<Self, DecodeError> {
        let params = || serde_json::from_slice(body).map_err(DecodeError::new);
        match tag {
            13 => params().map(Self::ListTools),
            14 => params().map(Self::ListResources),
            15 => params().map(Self::CallTool),
            16 => params().map(Self::ReadResource),
            17 => Ok(Self::Notifications),
            _ => Err(unknown_tag(tag)),
        }
    }

    pub(crate) fn encode(&self) -> Bytes {
        match self {
            Self::ListTools(params) => tagged_json(13, params),
            Self::ListResources(params) => tagged_json(14, params),
            Self::CallTool(params) => tagged_json(15, params),
            Self::ReadResource(params) => tagged_json(16, params),
            Self::Notifications => tagged(17, &[]),
        }
    }
}
