//! This program, in a form that no sandbox can change. A command can make PID 1's child run `/proc/self/exe`, and so
//! get a descriptor of whatever PID 1 was started from.

use std::ffi::{CString, OsStr};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use rustix::fs::{CWD, MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::io::{Errno, retry_on_intr};
use rustix::mount::{MountAttrFlags, OpenTreeFlags, open_tree};
use rustix::process::{Pid, WaitOptions, waitpid};
use towline_runtime::{During, Error};

use crate::mount_tree::restrict;

/// Set in a launcher's environment, which holds nothing else.
pub(crate) const LAUNCHER_VARIABLE: &str = "TOWLINE_SANDBOX_LAUNCHER";
/// What `ps` shows for a sandbox.
pub(crate) const PROCESS_NAME: &std::ffi::CStr = c"towline-sandbox";
const OWN: &str = "/proc/self/exe";

/// Starts this program as a launcher.
pub(crate) fn command(role: &str) -> Result<Command, Error> {
    let mut command = Command::new(path()?);
    command.arg0(OsStr::from_bytes(PROCESS_NAME.to_bytes())).env_clear().env(LAUNCHER_VARIABLE, role);
    // Ctrl-C at the server's terminal is for the server.
    command.process_group(0);
    Ok(command)
}

/// A path that is good in this process, and in a child until it execs.
fn path() -> Result<PathBuf, Error> {
    static GUARDED: OnceLock<File> = OnceLock::new();
    let guarded = match GUARDED.get() {
        Some(guarded) => guarded,
        None => {
            let guarded = read_only_mount().map_or_else(sealed_copy, Ok).during_at("copy", OWN)?;
            GUARDED.get_or_init(|| guarded)
        }
    };
    Ok(path_of(guarded))
}

fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Takes none of a copy's time and memory. `None` if the program has been replaced, or a user namespace cannot reach it.
fn read_only_mount() -> Option<File> {
    let path = CString::new(fs::read_link(OWN).ok()?.as_os_str().as_bytes()).ok()?;
    let mount = || {
        let tree = open_tree(CWD, &*path, OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC).ok()?;
        restrict(tree.as_fd(), MountAttrFlags::MOUNT_ATTR_RDONLY, 0).ok()?;
        u8::try_from(tree.as_raw_fd()).ok().map(|_| tree.into_raw_fd())
    };
    // Only a child can have the namespaces that this takes. It shares the descriptors, and exits with the new one's number.
    let flags = (libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_FILES | libc::SIGCHLD) as u64;
    // SAFETY: with no stack and no shared memory this is a fork, whose child neither allocates nor locks.
    let child = match unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) } {
        // SAFETY: `_exit` has no preconditions.
        0 => unsafe { libc::_exit(mount().unwrap_or(0)) },
        ..0 => return None,
        pid => Pid::from_raw(pid as i32)?,
    };
    let (_, ended) = retry_on_intr(|| waitpid(Some(child), WaitOptions::empty())).ok()??;
    // SAFETY: the child opened it and gave it up.
    let mounted = unsafe { File::from_raw_fd(ended.exit_status().filter(|number| *number > 0)?) };
    let identity = |file: fs::Metadata| (file.dev(), file.ino());
    (identity(mounted.metadata().ok()?) == identity(fs::metadata(OWN).ok()?)).then_some(mounted)
}

fn sealed_copy() -> io::Result<File> {
    let mut original = File::open(OWN)?;
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut copy = File::from(match memfd_create(PROCESS_NAME, flags | MemfdFlags::EXEC) {
        // Before Linux 6.3 the flag is unknown, and every memfd can be run.
        Err(Errno::INVAL) => memfd_create(PROCESS_NAME, flags)?,
        // `vm.memfd_noexec` is 2. The open original outlives an upgrade too, and cannot be written while it runs.
        Err(Errno::ACCESS) => return Ok(original),
        other => other?,
    });
    io::copy(&mut original, &mut copy)?;
    fcntl_add_seals(&copy, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL)?;
    // Some kernels refuse to run a file that is open for writing.
    File::open(path_of(&copy))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn neither_form_can_be_changed() {
        let mounted = read_only_mount().unwrap();
        let copy = sealed_copy().unwrap();
        let same = mounted.metadata().unwrap().permissions();
        assert_eq!(fs::set_permissions(path_of(&mounted), same).unwrap_err().kind(), io::ErrorKind::ReadOnlyFilesystem);
        let written = File::options().write(true).open(path_of(&copy)).and_then(|mut copy| copy.write_all(b"\x7f"));
        assert_eq!(written.unwrap_err().kind(), io::ErrorKind::PermissionDenied);
        assert_eq!(copy.metadata().unwrap().len(), mounted.metadata().unwrap().len());
    }
}
