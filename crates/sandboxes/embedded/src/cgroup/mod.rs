//! Hard limits on memory and processes, and shares of the processors.
//!
//! In each hierarchy the server makes `towline-PID-N` beneath its own cgroup, and in that one group per sandbox.

mod delegation;
mod hierarchy;
mod logout;
mod parent_group;
mod systemd;

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use towline_runtime::{During, Error, TASKS_MAX};

use self::hierarchy::Hierarchy;
pub(crate) use self::hierarchy::Version;
pub use self::logout::outlive_logout;
use self::parent_group::ParentGroup;
use crate::plan::Membership;

/// What all of a server's sandboxes weigh together, on v1 and on v2: half of what the server does. Each sandbox has
/// the default weight beneath that, so they divide it equally, however many processes each runs.
const PARENT_CPU_SHARES: u64 = 512;
const PARENT_CPU_WEIGHT: u64 = 50;

/// The hierarchies that the server can write to. There may be none.
pub(crate) struct Cgroups {
    parents: Vec<(Hierarchy, ParentGroup)>,
    obstacles: Vec<String>,
}

impl Cgroups {
    pub fn open() -> Cgroups {
        let mut cgroups = Cgroups { parents: Vec::new(), obstacles: Vec::new() };
        for hierarchy in hierarchy::of_this_process() {
            match settle(hierarchy) {
                Ok(parent) => cgroups.parents.push(parent),
                Err(Error::Failed { step, cause }) => cgroups.obstacles.push(format!("could not {step}: {cause}")),
                Err(error) => cgroups.obstacles.push(error.to_string()),
            }
        }
        if cgroups.memory().is_none() {
            tracing::info!(reason = cgroups.obstacle(), "no cgroup limits memory, so it is sampled");
        }
        cgroups
    }

    /// What limits memory, if anything does.
    pub fn memory(&self) -> Option<Version> {
        self.parents.iter().find(|(hierarchy, _)| hierarchy.memory).map(|(hierarchy, _)| hierarchy.version)
    }

    /// What limits processes, if anything does.
    pub fn pids(&self) -> Option<Version> {
        self.parents.iter().find(|(hierarchy, _)| hierarchy.pids).map(|(hierarchy, _)| hierarchy.version)
    }

    /// What weighs sandboxes against each other and the server, if anything does.
    pub fn cpu(&self) -> Option<Version> {
        self.parents.iter().find(|(hierarchy, _)| hierarchy.cpu).map(|(hierarchy, _)| hierarchy.version)
    }

    /// Why memory is not limited.
    pub fn obstacle(&self) -> &str {
        self.obstacles.first().map_or("the server's cgroup has no memory controller", String::as_str)
    }

    pub fn create(&self, name: &str, memory_bytes: u64) -> Result<Group, Error> {
        let mut group = Group(Vec::new());
        for (hierarchy, parent) in &self.parents {
            // The prefix keeps a name clear of the kernel's own files, such as `tasks`.
            let folder = parent.folder().join(format!("sandbox-{name}"));
            let _ = fs::remove_dir(&folder);
            fs::create_dir(&folder).during_at("create the cgroup", &folder)?;
            group.0.push((hierarchy.version, folder.clone()));
            if hierarchy.memory {
                limit_memory(&folder, hierarchy.version, memory_bytes)?;
            }
            if hierarchy.pids {
                set(&folder, "pids.max", TASKS_MAX)?;
            }
        }
        Ok(group)
    }

    pub fn close(&self) {
        self.parents.iter().for_each(|(_, parent)| parent.remove());
    }
}

fn settle(mut hierarchy: Hierarchy) -> Result<(Hierarchy, ParentGroup), Error> {
    if hierarchy.version == Version::V2 {
        hierarchy = delegation::obtain(hierarchy)?;
    }
    let parent = ParentGroup::create(&hierarchy.folder)?;
    if hierarchy.version == Version::V2 {
        delegation::enable_controllers(parent.folder(), &hierarchy)?;
    }
    // It is not worth losing the hard limits for. v2 refuses it while real-time threads are in the wrong cgroups.
    hierarchy.cpu = hierarchy.cpu && weigh(&hierarchy, parent.folder()).is_ok();
    Ok((hierarchy, parent))
}

fn weigh(hierarchy: &Hierarchy, parent: &Path) -> Result<(), Error> {
    if hierarchy.version == Version::V1 {
        return set(parent, "cpu.shares", PARENT_CPU_SHARES);
    }
    set(&hierarchy.folder, "cgroup.subtree_control", "+cpu")?;
    set(parent, "cpu.weight", PARENT_CPU_WEIGHT)?;
    set(parent, "cgroup.subtree_control", "+cpu")
}

fn limit_memory(folder: &Path, version: Version, bytes: u64) -> Result<(), Error> {
    match version {
        Version::V1 => {
            set(folder, "memory.limit_in_bytes", bytes)?;
            set_if_present(folder, "memory.memsw.limit_in_bytes", bytes)?;
            set_if_present(folder, "memory.swappiness", 0)?;
            // A parent's `oom_kill_disable` is inherited, and would freeze the sandbox at its limit.
            set_if_present(folder, "memory.oom_control", 0)
        }
        Version::V2 => {
            set(folder, "memory.max", bytes)?;
            set_if_present(folder, "memory.swap.max", 0)
        }
    }
}

/// One sandbox's cgroups. Dropping it removes them, which needs their processes gone.
pub(crate) struct Group(Vec<(Version, PathBuf)>);

impl Group {
    pub fn membership(&self) -> Membership {
        let of = |wanted| self.0.iter().filter(move |(version, _)| *version == wanted).map(|(_, path)| path.clone());
        Membership { v1: of(Version::V1).collect(), v2: of(Version::V2).next() }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        for (_, folder) in &self.0 {
            if let Err(cause) = fs::remove_dir(folder) {
                tracing::warn!(%cause, folder = %folder.display(), "could not remove a sandbox's cgroup");
            }
        }
    }
}

pub(crate) fn set(folder: &Path, file: &str, value: impl ToString) -> Result<(), Error> {
    let path = folder.join(file);
    write(&path, &value.to_string()).during_at("write to", path)
}

/// For the files that a kernel without swap accounting lacks.
fn set_if_present(folder: &Path, file: &str, value: u64) -> Result<(), Error> {
    match set(folder, file, value) {
        Err(Error::Failed { cause, .. }) if cause.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

/// Without `O_CREAT`, with which a missing file would be reported as a lack of permission.
fn write(path: &Path, text: &str) -> io::Result<()> {
    OpenOptions::new().write(true).open(path)?.write_all(text.as_bytes())
}
