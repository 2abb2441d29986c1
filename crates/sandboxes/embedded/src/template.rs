//! The server's handle on the process from which launchers are forked. Everything here blocks.
//!
//! A fork shares the pages that the dynamic loader has written, where an exec would give each sandbox its own.

use std::io::{self, IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use towline_runtime::{During, Error};

use crate::executable::command;
use crate::process::Process;

/// How long set-up, and then the proxy's first answer, may each take. Both take milliseconds on a healthy host.
pub(crate) const START_WAIT: Duration = Duration::from_secs(30);

/// A launcher that waits for its plan, and the server's ends of its sockets.
pub(crate) struct Launcher {
    pub process: Process,
    pub link: UnixStream,
    pub control: UnixStream,
}

pub(crate) struct Template {
    folder: PathBuf,
    running: Mutex<Option<Running>>,
}

struct Running {
    process: Child,
    socket: UnixStream,
}

impl Template {
    /// Its launchers start in `folder`.
    pub fn start(folder: &Path) -> Result<Template, Error> {
        Ok(Template { running: Some(Running::start(folder)?).into(), folder: folder.into() })
    }

    pub fn fork(&self) -> Result<Launcher, Error> {
        let mut running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(Ok(forked)) = running.as_ref().map(Running::fork) {
            return forked;
        }
        // It has been killed, which no sandbox notices.
        *running = None;
        let fresh = running.insert(Running::start(&self.folder)?);
        fresh.fork().unwrap_or_else(|cause| Err(fresh.explain_failure(cause)))
    }

    pub fn end(&self) {
        *self.running.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

impl Running {
    /// The socket goes as a standard stream, which lets `Command` use `posix_spawn`: a fork would copy the server's
    /// page tables.
    fn start(folder: &Path) -> Result<Running, Error> {
        let (socket, theirs) = pair_with_timeouts().during("make the launchers' socket")?;
        let mut command = command("sandbox")?;
        command.current_dir(folder).stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::piped());
        Ok(Running { process: command.spawn().during_at("start a launcher in", folder)?, socket })
    }

    /// The outer error means that the template has died.
    fn fork(&self) -> io::Result<Result<Launcher, Error>> {
        let (link, their_link) = UnixStream::pair()?;
        let (control, their_control) = pair_with_timeouts()?;
        let theirs = [their_link.as_fd(), their_control.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut passed = SendAncillaryBuffer::new(&mut space);
        passed.push(SendAncillaryMessage::ScmRights(&theirs));
        sendmsg(&self.socket, &[IoSlice::new(&[0])], &mut passed, SendFlags::NOSIGNAL)?;
        let mut answer = [0; size_of::<i32>()];
        (&self.socket).read_exact(&mut answer)?;
        Ok(match i32::from_ne_bytes(answer) {
            errno @ ..0 => Err(io::Error::from_raw_os_error(-errno)).during("fork a launcher"),
            pid => Process::adopt(pid).map(|process| Launcher { process, link, control }),
        })
    }

    /// Adds the template's standard error: a message of the dynamic loader, or a panic.
    fn explain_failure(&mut self, cause: io::Error) -> Error {
        let _ = self.process.kill();
        let said = self.process.stderr.take().and_then(|stderr| io::read_to_string(stderr).ok());
        Error::NotUp(format!("no launcher could be had: {cause} {}", said.unwrap_or_default()).trim().into())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The first socket has timeouts, in case its peer hangs.
fn pair_with_timeouts() -> io::Result<(UnixStream, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(START_WAIT))?;
    ours.set_write_timeout(Some(START_WAIT))?;
    Ok((ours, theirs))
}
