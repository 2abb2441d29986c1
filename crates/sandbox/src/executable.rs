//! The copy of this program that launchers run.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::OnceLock;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::io::Errno;

use crate::error::{During, Error};
use crate::plan::PROCESS_NAME;

const OWN: &str = "/proc/self/exe";

/// A path, good in this process and in a child until it execs, to a copy that nothing can change.
pub(crate) fn path() -> Result<PathBuf, Error> {
    static COPY: OnceLock<File> = OnceLock::new();
    let copy = match COPY.get() {
        Some(copy) => copy,
        None => {
            let copy = sealed_copy().during_at("copy", OWN)?;
            COPY.get_or_init(|| copy)
        }
    };
    Ok(format!("/proc/self/fd/{}", copy.as_raw_fd()).into())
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
    File::open(format!("/proc/self/fd/{}", copy.as_raw_fd()))
}
