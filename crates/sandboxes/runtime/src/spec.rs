//! What a caller asks for, and the checks on it.

use std::collections::HashSet;

use crate::error::Error;
use crate::image::Image;
use crate::mount::Mount;

/// Less than this does not hold the proxy and a shell.
const MEMORY_BYTES_MIN: u64 = 16 << 20;
/// A name is part of a file's name and of a cgroup's.
const NAME_BYTES_MAX: usize = 128;
const MOUNTS_MAX: usize = 64;

/// A sandbox to start.
pub struct Spec {
    /// Names the sandbox's files: letters, digits, `-` and `_`.
    pub name: String,
    pub files: Files,
    /// A fencing token, which grows each time another server takes the name. A shared runtime refuses a stale one.
    pub fence: u64,
    /// For all of its processes together.
    pub memory_bytes: u64,
    /// What may be written to its files.
    pub disk_bytes: u64,
    /// Variables for its commands. They override the image's.
    pub env: Vec<(String, String)>,
    pub image: Image,
    pub mounts: Vec<Mount>,
}

/// The files that a sandbox starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Files {
    /// None. Any that the name had are removed.
    Fresh,
    /// Those of its earlier instance, or [`Error::FilesGone`].
    Kept,
}

impl Spec {
    /// Finds what would make every start fail.
    pub fn check(&self) -> Result<(), Error> {
        check_name(&self.name)?;
        if self.memory_bytes < MEMORY_BYTES_MIN {
            let asked = self.memory_bytes;
            let least = MEMORY_BYTES_MIN >> 20;
            return Err(Error::Invalid(format!("{asked} bytes of memory are too few: a sandbox needs {least} MiB")));
        }
        for (name, value) in &self.env {
            if name.is_empty() || name.contains(['=', '\0']) {
                return Err(Error::Invalid(format!("{name:?} cannot name a variable: it is empty, or holds = or NUL")));
            }
            if value.contains('\0') {
                return Err(Error::Invalid(format!("the value of the variable {name} holds NUL")));
            }
        }
        if self.mounts.len() > MOUNTS_MAX {
            return Err(Error::Invalid(format!("a sandbox may have up to {MOUNTS_MAX} mounts")));
        }
        let mut targets = HashSet::new();
        if let Some(Mount { target, .. }) = self.mounts.iter().find(|mount| !targets.insert(&mount.target)) {
            return Err(Error::Invalid(format!("two things are mounted at {target:?}: give each a path of its own")));
        }
        Ok(())
    }
}

pub fn check_name(name: &str) -> Result<(), Error> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if plain && (1..=NAME_BYTES_MAX).contains(&name.len()) {
        return Ok(());
    }
    Err(Error::Invalid(format!("{name:?} cannot name a sandbox: use up to {NAME_BYTES_MAX} letters, digits, - and _")))
}
