//! Tells whether two processes see the same files as the same user.

use std::fs;
use std::os::unix::fs::MetadataExt;

/// It is the same for processes of one user, with one root folder, on one running kernel.
pub fn machine_name() -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let root = fs::metadata("/").ok()?;
    Some(format!("{}-{}-{}-{}", boot.trim(), root.dev(), root.ino(), rustix::process::geteuid().as_raw()))
}
