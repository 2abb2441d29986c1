//! Work on files that belong to subordinate ids, which their user can do only inside a user namespace.
//!
//! A launcher does it. It enters a new namespace and writes one byte; the server maps its ids, and writes the task.

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::Stdio;

use serde::{Deserialize, Serialize};
use towline_runtime::{During, Error};

use crate::executable;

/// The value of the launcher's variable that asks for a task.
pub(crate) const USERNS_TASK: &str = "task";

#[derive(Serialize, Deserialize)]
pub(crate) enum UsernsTask {
    /// Shows only whether the ids can be mapped.
    Nothing,
    EmptyTrash(PathBuf),
    Assign(PathBuf, Vec<Attributes>),
}

/// One file's owner and mode, as a sandbox is to see them.
#[derive(Serialize, Deserialize)]
pub struct Attributes {
    pub path: Vec<u8>,
    pub uid: u64,
    pub gid: u64,
    pub mode: u32,
}

impl UsernsTask {
    /// Blocks until it is done. `map_ids` is given the launcher's process id.
    pub fn run(&self, map_ids: impl Fn(i32) -> Result<(), Error>) -> Result<(), Error> {
        let mut command = executable::command(USERNS_TASK)?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().during("start a launcher")?;
        let pid = child.id() as i32;
        let mut instruct = || {
            let (Some(input), Some(output)) = (&mut child.stdin, &mut child.stdout) else { return Ok(()) };
            output.read_exact(&mut [0]).during("create a user namespace")?;
            let text = serde_json::to_vec(self).during("write a launcher's task")?;
            map_ids(pid)?;
            input.write_all(&text).during("write a launcher's task")
        };
        let instructed = instruct();
        let output = child.wait_with_output().during("wait for a launcher")?;
        instructed?;
        let complaint = || io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned());
        output.status.success().then_some(()).ok_or_else(complaint).during("work on files of subordinate ids")
    }
}
