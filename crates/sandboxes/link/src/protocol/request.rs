//! The calls, and the values that answer them.

use std::borrow::Cow;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use towline_wire::ContainerPath;
use towline_wire::channel::Exec;

use crate::snapshot::{CaptureOptions, RestoreOptions};

/// The first message of every stream. Any answer may be a refusal instead, which ends the stream.
///
/// Where content follows, the proxy first sends an empty message to say that it has accepted the call.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request<'a> {
    Ready,
    Tree,
    Read {
        path: ContainerPath,
    },
    Write {
        path: ContainerPath,
    },
    /// Accepted when the container next connects. Bytes then flow both ways. Inward, an empty message is a
    /// half-close, and the stream's end says that nobody reads any more either.
    Accept {
        port: Port,
    },
    /// Accepted once connected, and from then on like [`Self::Accept`].
    Dial {
        port: u16,
    },
    /// Answered with an id for [`Self::Input`]. The wire's `Control`s then go in, and its `ExecOutput`s come back.
    Spawn(Cow<'a, Exec>),
    /// A program's standard input, up to an empty message. It has its own stream so that it holds no control back.
    Input {
        id: u64,
    },
    /// [`Control`] messages follow, and [`Report`]s come back.
    Exec {
        command: Cow<'a, str>,
        timeout: Duration,
        text_bytes_max: usize,
        /// The shell may start, but runs nothing before [`Control::Go`].
        is_held: bool,
    },
    ProcessCount,
    EndProcesses,
    /// Answered with the text, or with `null` for a picture, which then follows as for [`Self::Read`].
    ReadFile {
        path: String,
        offset: Option<u64>,
        limit: Option<u64>,
    },
    ForgetReads,
    ReadText {
        path: String,
        bytes_max: usize,
    },
    WriteFile {
        path: String,
        content: Cow<'a, str>,
        /// Whether to keep a copy of old content that the model has not seen.
        keeps_unseen: bool,
    },
    EditFile {
        path: String,
        old: Cow<'a, str>,
        new: Cow<'a, str>,
        all: bool,
    },
    ApplyPatch {
        patch: Cow<'a, str>,
    },
    Grep(Grep),
    Glob {
        pattern: String,
        path: Option<String>,
    },
    /// Answered once all that the sandbox has written is on the disk.
    Sync,
    /// Replaces the tracker's index with the batches of `Change`s that follow, and names it by `token`.
    LoadIndex {
        token: u64,
    },
    /// Batches of `Item`s come back.
    Capture(CaptureOptions),
    /// Batches of `Change`s follow, up to an empty message. `Item`s then say which files are needed, batches of
    /// `Piece`s follow, and further `Item`s say how the index has changed.
    Restore(RestoreOptions),
    /// The workspace is emptied first, but for the paths in `kept`, which are from there.
    Unpack {
        kept: Vec<String>,
    },
    AgentRegister {
        command: Vec<String>,
        agent: Box<RawValue>,
    },
    AgentRun {
        prompt: Cow<'a, str>,
    },
    AgentSchema,
    /// Accepted once the program has been sent the message. Its [`EnqueueOutcome`] follows.
    AgentEnqueue {
        prompt: Cow<'a, str>,
    },
    AgentDequeue,
}

impl Request<'_> {
    pub fn route(&self) -> &'static str {
        match self {
            Self::Ready => "/ready",
            Self::Tree => "/filesystem/tree",
            Self::Read { .. } => "/filesystem/read",
            Self::Write { .. } => "/filesystem/write",
            Self::Accept { .. } => "/ports/accept",
            Self::Dial { .. } => "/ports/dial",
            Self::Spawn(_) => "/spawn",
            Self::Input { .. } => "/spawn/input",
            Self::Exec { .. } => "/exec",
            Self::ProcessCount => "/processes",
            Self::EndProcesses => "/processes/end",
            Self::ReadFile { .. } => "/tools/read",
            Self::ReadText { .. } => "/tools/text",
            Self::WriteFile { .. } => "/tools/write",
            Self::EditFile { .. } => "/tools/edit",
            Self::ApplyPatch { .. } => "/tools/patch",
            Self::ForgetReads => "/tools/forget",
            Self::Grep(_) => "/tools/grep",
            Self::Glob { .. } => "/tools/glob",
            Self::Sync => "/filesystem/sync",
            Self::LoadIndex { .. } => "/snapshot/index",
            Self::Capture(_) => "/snapshot/capture",
            Self::Restore(_) => "/snapshot/restore",
            Self::Unpack { .. } => "/checkout/unpack",
            Self::AgentRegister { .. } => "/agent/register",
            Self::AgentRun { .. } => "/agent/run",
            Self::AgentSchema => "/agent/schema",
            Self::AgentEnqueue { .. } => "/agent/enqueue",
            Self::AgentDequeue => "/agent/dequeue",
        }
    }

    /// Whether the handle has more to send after the request.
    pub fn continues(&self) -> bool {
        matches!(
            self,
            Self::Write { .. }
                | Self::Accept { .. }
                | Self::Dial { .. }
                | Self::Spawn(_)
                | Self::Input { .. }
                | Self::Exec { .. }
                | Self::LoadIndex { .. }
                | Self::Restore(_)
                | Self::Unpack { .. }
        )
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Grep {
    pub pattern: String,
    pub path: Option<String>,
    pub glob: Option<String>,
    pub ignore_case: bool,
    /// Lines to show before and after each match.
    pub context: u64,
    pub files_only: bool,
}

impl Grep {
    pub fn new(pattern: &str) -> Self {
        Self { pattern: pattern.into(), ..Self::default() }
    }
}

/// What the proxy listens for on the container's loopback.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Port {
    /// HTTP services for the container.
    Services,
    Postgres,
    /// The HTTP proxy that leads to the network.
    Gateway,
}

impl Port {
    /// In the order of their discriminants, which index tables.
    pub const ALL: [Port; 3] = [Port::Services, Port::Postgres, Port::Gateway];

    pub const fn number(self) -> u16 {
        match self {
            Self::Services => 80,
            Self::Postgres => 81,
            Self::Gateway => 82,
        }
    }
}

/// A request about a running command. It shares the command's stream, so a kill needs no new one and cannot overtake the start.
#[derive(Debug, Serialize, Deserialize)]
pub enum Control {
    Output,
    /// Only the end of the output.
    Tail,
    Kill,
    /// The first for a held command, and for no other.
    Go,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Output(String),
    Ended(Outcome),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub end: End,
    /// Standard output and error as they were interleaved, cut to head and tail past the call's limit.
    pub output: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    Exited(i32),
    Signalled(i32),
    TimedOut,
    /// On request, or for printing too much, which the output then says.
    Killed,
    /// The sampler killed one of its processes. Under a cgroup the same shows as signal 9 or status 137.
    OutOfMemory,
    OutOfDisk,
}

/// What became of an enqueued message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum EnqueueOutcome {
    Delivered,
    Dequeued,
    Missed,
}
