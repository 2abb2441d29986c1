//! Work on files that belong to subordinate ids, which their user can do only inside a user namespace.
//!
//! A launcher does it. It enters a new namespace and writes one byte; the server maps its ids, and writes the chore.

use std::io::{self, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::Stdio;

use rustix::thread::UnshareFlags;
use serde::{Deserialize, Serialize};
use towline_runtime::{During, Error};

use crate::ids::Ids;
use crate::ownership::{self, Attributes};
use crate::{launch, trash};

/// The value of the launcher's variable that asks for a chore.
pub(crate) const CHORE: &str = "chore";

#[derive(Serialize, Deserialize)]
pub(crate) enum Chore {
    /// Shows only whether the ids can be mapped.
    Nothing,
    EmptyTrash(PathBuf),
    Assign(PathBuf, Vec<Attributes>),
}

impl Chore {
    /// Blocks until it is done.
    pub fn run(&self, ids: Ids) -> Result<(), Error> {
        let mut command = launch::command(CHORE)?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().during("start a launcher")?;
        let pid = child.id() as i32;
        let mut instruct = || {
            let (Some(input), Some(output)) = (&mut child.stdin, &mut child.stdout) else { return Ok(()) };
            output.read_exact(&mut [0]).during("create a user namespace")?;
            let text = serde_json::to_vec(self).during("write a launcher's chore")?;
            ids.map(pid)?;
            input.write_all(&text).during("write a launcher's chore")
        };
        let instructed = instruct();
        let output = child.wait_with_output().during("wait for a launcher")?;
        instructed?;
        let complaint = || io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned());
        output.status.success().then_some(()).ok_or_else(complaint).during("work on files of subordinate ids")
    }

    /// The launcher's side.
    pub fn serve() -> Result<(), Error> {
        // SAFETY: the table of descriptors stays shared.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER) }.during("create a user namespace")?;
        rustix::io::write(rustix::stdio::stdout(), &[0]).during("report to the server")?;
        match serde_json::from_reader(BufReader::new(io::stdin())).during("read the chore")? {
            Chore::Nothing => Ok(()),
            Chore::EmptyTrash(folder) => trash::empty_from_inside(&folder),
            Chore::Assign(folder, files) => ownership::apply(&folder, &files, Some),
        }
    }
}
