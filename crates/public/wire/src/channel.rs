//! The requests that open a channel, from either side, and the answers that have tags of their own.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use crate::caller::{Mcp, Vault};
pub use crate::exec::{Control, Exec, ExecOutput, TerminalSize};
use crate::payload::{json_object, number, split, tagged, tagged_json, unknown_tag};
use crate::{ContainerPath, DecodeError, Failure};

/// A channel that the client opens.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum ClientChannel {
    Stop,
    Filetree,
    Read {
        path: ContainerPath,
    },
    Write {
        write_id: u32,
        path: ContainerPath,
    },
    Postgres {
        connection: u32,
    },
    RunLoop {
        prompt: String,
    },
    AgentSchema,
    Enqueue {
        prompt: String,
    },
    Dequeue,
    /// Runs a program. The server asks for its standard input as it does for the content of a write.
    Exec(Exec),
    /// Acts on the program that was started with this id.
    Control {
        write_id: u32,
        control: Control,
    },
    /// Connects to a port on the container's loopback. The first response, an empty one, says that it is connected.
    /// The server asks for what to send there as it does for the content of a write.
    Connect {
        write_id: u32,
        port: u16,
    },
    /// Each response is the number of one of the server's MCP channels whose answer is no longer wanted, as four
    /// big-endian bytes with no tag.
    Cancellations,
}

#[derive(Serialize, Deserialize)]
struct Read<P> {
    path: P,
}

#[derive(Serialize, Deserialize)]
struct Write<P> {
    write_id: u32,
    path: P,
}

#[derive(Serialize, Deserialize)]
struct Controlled {
    write_id: u32,
    #[serde(flatten)]
    control: Control,
}

#[derive(Serialize, Deserialize)]
struct Connect {
    write_id: u32,
    port: u16,
}

#[derive(Serialize, Deserialize)]
struct Prompt<S> {
    prompt: S,
}

impl ClientChannel {
    pub fn encode(&self) -> Bytes {
        match self {
            Self::Stop => tagged(0, &[]),
            Self::Filetree => tagged(1, &[]),
            Self::Read { path } => tagged_json(2, &Read { path }),
            Self::Write { write_id, path } => tagged_json(3, &Write { write_id: *write_id, path }),
            Self::Postgres { connection } => tagged(4, &connection.to_be_bytes()),
            Self::RunLoop { prompt } => tagged_json(5, &Prompt { prompt }),
            Self::AgentSchema => tagged(6, &[]),
            Self::Enqueue { prompt } => tagged_json(7, &Prompt { prompt }),
            Self::Dequeue => tagged(8, &[]),
            Self::Exec(exec) => tagged_json(128, exec),
            Self::Control { write_id, control } => {
                tagged_json(129, &Controlled { write_id: *write_id, control: *control })
            }
            Self::Connect { write_id, port } => tagged_json(130, &Connect { write_id: *write_id, port: *port }),
            Self::Cancellations => tagged(131, &[]),
        }
    }

    pub fn decode(payload: &[u8]) -> Result<Self, DecodeError> {
        match split(payload)? {
            (0, _) => Ok(Self::Stop),
            (1, _) => Ok(Self::Filetree),
            (2, body) => json_object(body).map(|Read { path }| Self::Read { path }),
            (3, body) => json_object(body).map(|Write { write_id, path }| Self::Write { write_id, path }),
            (4, body) => number(body).map(|connection| Self::Postgres { connection }),
            (5, body) => json_object(body).map(|Prompt { prompt }| Self::RunLoop { prompt }),
            (6, _) => Ok(Self::AgentSchema),
            (7, body) => json_object(body).map(|Prompt { prompt }| Self::Enqueue { prompt }),
            (8, _) => Ok(Self::Dequeue),
            (128, body) => json_object(body).map(Self::Exec),
            (129, body) => {
                json_object(body).map(|Controlled { write_id, control }| Self::Control { write_id, control })
            }
            (130, body) => json_object(body).map(|Connect { write_id, port }| Self::Connect { write_id, port }),
            (131, _) => Ok(Self::Cancellations),
            (tag, _) => Err(unknown_tag(tag)),
        }
    }
}

/// A channel that the server opens.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum ServerChannel {
    /// Asks for the content of a write.
    WriteBytes {
        write_id: u32,
    },
    /// Announces a connection that the container made, and asks for what the database sends.
    Postgres {
        connection: u32,
    },
    Vault(Vault),
    Mcp(Mcp),
}

impl ServerChannel {
    pub fn encode(&self) -> Bytes {
        match self {
            Self::WriteBytes { write_id } => tagged(3, &write_id.to_be_bytes()),
            Self::Postgres { connection } => tagged(6, &connection.to_be_bytes()),
            Self::Vault(vault) => vault.encode(),
            Self::Mcp(mcp) => mcp.encode(),
        }
    }

    pub fn decode(payload: &[u8]) -> Result<Self, DecodeError> {
        match split(payload)? {
            (3, body) => number(body).map(|write_id| Self::WriteBytes { write_id }),
            (6, body) => number(body).map(|connection| Self::Postgres { connection }),
            (tag @ 8..=12, body) => Vault::from_tag(tag, body).map(Self::Vault),
            (tag @ 13..=17, body) => Mcp::from_tag(tag, body).map(Self::Mcp),
            (tag, _) => Err(unknown_tag(tag)),
        }
    }
}

/// What became of an enqueued message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// The running loop took it.
    Delivered,
    /// It was withdrawn first.
    Dequeued,
    /// No loop was running, or the loop ended without it.
    Missed,
}

/// The one response of an enqueue.
#[derive(Debug, Clone, PartialEq)]
pub struct Enqueued(pub Result<Fate, Failure>);

impl Enqueued {
    pub fn encode(&self) -> Bytes {
        match &self.0 {
            Ok(Fate::Delivered) => tagged(0, &[]),
            Ok(Fate::Dequeued) => tagged(1, &[]),
            Ok(Fate::Missed) => tagged(2, &[]),
            Err(failure) => tagged_json(3, failure),
        }
    }

    pub fn decode(payload: &[u8]) -> Result<Self, DecodeError> {
        Ok(Self(match split(payload)? {
            (0, _) => Ok(Fate::Delivered),
            (1, _) => Ok(Fate::Dequeued),
            (2, _) => Ok(Fate::Missed),
            (3, body) => Err(Failure::decode(body)?),
            (tag, _) => return Err(unknown_tag(tag)),
        }))
    }
}
