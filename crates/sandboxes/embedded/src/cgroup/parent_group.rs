//! The cgroup that holds one server's sandboxes.
//!
//! Its server keeps it locked with `flock`, which ends with the process. So any server can tell which such groups are
//! abandoned, even those whose data folder is gone.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use towline_runtime::{During, Error};

const PREFIX: &str = "towline-";
/// A name is lost only to a server with the same id in another PID namespace, or to a sweep at the wrong moment.
const NAME_TRIES_MAX: usize = 64;

pub(super) struct ParentGroup {
    folder: PathBuf,
    _lock: File,
}

impl ParentGroup {
    pub fn create(parent: &Path) -> Result<ParentGroup, Error> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        sweep(parent);
        for _ in 0..NAME_TRIES_MAX {
            let folder =
                parent.join(format!("{PREFIX}{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed)));
            match fs::create_dir(&folder) {
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => continue,
                other => other.during_at("create a cgroup in", parent)?,
            }
            // Until it is locked, another server may take it for abandoned.
            if let Some(_lock) = lock(&folder).filter(|_| folder.exists()) {
                return Ok(ParentGroup { folder, _lock });
            }
        }
        Err(io::Error::from(ErrorKind::AlreadyExists)).during_at("create a cgroup in", parent)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn remove(&self) {
        remove_if_empty(&self.folder);
    }
}

impl Drop for ParentGroup {
    fn drop(&mut self) {
        self.remove();
    }
}

fn sweep(parent: &Path) {
    for folder in subgroups(parent).filter(|folder| is_parent_group(folder)) {
        if let Some(_lock) = lock(&folder) {
            remove_if_empty(&folder);
        }
    }
}

fn is_parent_group(folder: &Path) -> bool {
    let numbers = folder.file_name().and_then(|name| name.to_str()?.strip_prefix(PREFIX)?.split_once('-'));
    numbers.is_some_and(|(pid, count)| pid.parse::<u32>().is_ok() && count.parse::<u32>().is_ok())
}

fn lock(folder: &Path) -> Option<File> {
    File::open(folder).ok().filter(|file| file.try_lock().is_ok())
}

/// The kernel refuses to remove a cgroup that has processes.
fn remove_if_empty(parent: &Path) {
    for folder in subgroups(parent).chain([parent.to_owned()]) {
        let _ = fs::remove_dir(folder);
    }
}

fn subgroups(parent: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}
