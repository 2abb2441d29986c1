//! What the server and a launcher say to each other.
//!
//! A launcher starts in the folder of the roots. Its standard input is the link. Its standard output and error are one
//! socket, on which it reads a [`Plan`] and writes [`Report`]s, one to a line. The socket closes when set-up is over.

use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use towline_runtime::Error;

use crate::ids::Ids;

/// In the folder of a root that lies over an image: what the sandbox has written.
pub(crate) const UPPER: &str = "upper";

#[derive(Serialize, Deserialize)]
pub(crate) struct Plan {
    /// The root's name in the launcher's working folder.
    pub root: String,
    /// The image's, from the launcher's working folder, the topmost first. The image `host` has none, or one with dependency folders.
    pub layers: Vec<PathBuf>,
    pub program_folder: Option<PathBuf>,
    pub ids: Ids,
    pub cgroups: Membership,
    pub steps: Vec<Step>,
    pub env: Vec<(String, String)>,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    pub sample_memory: bool,
    /// Whether one of its cgroups has the cpu controller.
    pub weighs_processor: bool,
}

/// The folders of the cgroups that PID 1 starts in.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Membership {
    pub v1: Vec<PathBuf>,
    pub v2: Option<PathBuf>,
}

/// One thing to do at an absolute path inside the root. Missing parents are made.
#[derive(Serialize, Deserialize)]
pub(crate) struct Step {
    pub path: PathBuf,
    pub action: Action,
    /// Whether links on the way are followed, within the root, instead of being moved aside.
    pub through_links: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Action {
    /// Makes a folder, or keeps the one that is there.
    Folder {
        mode: u32,
    },
    /// Writes a file, unless something has its name.
    Seed {
        text: String,
    },
    /// Writes a file, in place of any that has its name.
    Replace {
        text: String,
    },
    Link {
        to: PathBuf,
    },
    /// Mounts a file or folder of the host, read-only, and covers the `hidden` paths within it.
    Bind {
        source: PathBuf,
        hidden: Vec<PathBuf>,
    },
    /// Mounts a folder of the host so that what is written goes to `scratch` in the root. Where that cannot be done,
    /// the sandbox has a plain folder of its own there.
    Cache {
        source: PathBuf,
        scratch: PathBuf,
    },
    /// Mounts the folder `inside` of a volume, writable.
    Volume {
        source: PathBuf,
        inside: Vec<String>,
        bytes: u64,
    },
    /// Mounts a device of the host.
    Device {
        source: PathBuf,
    },
    Tmpfs {
        bytes: u64,
        mode: u32,
    },
    Proc,
    Terminals {
        count: u32,
    },
    /// Makes the mount that is there read-only, but not those beneath it.
    Seal,
    /// Makes part of a mount read-only, if it exists.
    Protect,
    /// Covers a file or folder with an empty one, if it exists.
    Hide,
    /// Covers a folder with the workspace, if it exists.
    CoverWithWorkspace,
}

impl Action {
    pub fn at(self, path: impl Into<PathBuf>) -> Step {
        Step { path: path.into(), action: self, through_links: false }
    }

    pub fn through_links(self, path: impl Into<PathBuf>) -> Step {
        Step { through_links: true, ..self.at(path) }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    /// PID 1 exists, and is the server's child.
    Started {
        pid: i32,
    },
    Failed {
        step: String,
        errno: i32,
        forbidden: bool,
    },
    Crashed {
        reason: String,
    },
}

impl From<Error> for Report {
    fn from(error: Error) -> Report {
        if let Error::Failed { step, cause } | Error::Forbidden { step, cause } = &error
            && let Some(errno) = cause.raw_os_error()
        {
            return Report::Failed { step: step.clone(), errno, forbidden: matches!(error, Error::Forbidden { .. }) };
        }
        Report::Crashed { reason: error.to_string() }
    }
}

impl Report {
    /// The process id of PID 1, or the failure.
    pub fn into_result(self) -> Result<i32, Error> {
        match self {
            Report::Started { pid } => Ok(pid),
            Report::Failed { step, errno, forbidden } => {
                let cause = io::Error::from_raw_os_error(errno);
                Err(if forbidden { Error::Forbidden { step, cause } } else { Error::Failed { step, cause } })
            }
            Report::Crashed { reason } => Err(Error::NotUp(reason)),
        }
    }
}
