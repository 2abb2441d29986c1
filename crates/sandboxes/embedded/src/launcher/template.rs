//! The process from which launchers are forked. It never reads a plan, so no sandbox inherits another's variables.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use rustix::io::retry_on_intr;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::stdio;

use crate::checked;

pub(super) enum Returned {
    /// With the standard streams that a launcher expects.
    InLauncher,
    ServerGone,
}

/// For each pair of sockets on standard input, forks a child of the server's and answers with its id, or with a
/// negative error number.
pub(super) fn serve() -> io::Result<Returned> {
    while let Some([link, control]) = receive()? {
        // SAFETY: with no stack and no shared memory this is a fork, and the process has one thread.
        let forked =
            unsafe { libc::syscall(libc::SYS_clone, libc::CLONE_PARENT as u64, 0usize, 0usize, 0usize, 0usize) };
        let answer = match checked(forked) {
            Ok(0) => {
                stdio::dup2_stdin(link)?;
                stdio::dup2_stdout(&control)?;
                stdio::dup2_stderr(control)?;
                return Ok(Returned::InLauncher);
            }
            Ok(pid) => pid as i32,
            Err(error) => -error.raw_os_error().unwrap_or(libc::EIO),
        };
        drop((link, control));
        rustix::io::write(stdio::stdin(), &answer.to_ne_bytes())?;
    }
    Ok(Returned::ServerGone)
}

fn receive() -> io::Result<Option<[OwnedFd; 2]>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut passed = RecvAncillaryBuffer::new(&mut space);
    retry_on_intr(|| recvmsg(stdio::stdin(), &mut [IoSliceMut::new(&mut [0])], &mut passed, RecvFlags::CMSG_CLOEXEC))?;
    let Some(RecvAncillaryMessage::ScmRights(sockets)) = passed.drain().next() else { return Ok(None) };
    Ok(Vec::from_iter(sockets).try_into().ok())
}
