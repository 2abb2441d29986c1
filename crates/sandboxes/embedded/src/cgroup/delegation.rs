//! Obtains a v2 cgroup that may have children with limits.
//!
//! Only the root cgroup can hold processes and also hand controllers to its children. So the server needs a writable
//! cgroup to itself, and must step down into a leaf of it.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use towline_runtime::{During, Error};

use super::hierarchy::{self, Hierarchy, Version};
use super::systemd::{self, Systemd};
use super::{logout, set};

const LEAF: &str = "server";

pub(super) fn obtain(own: Hierarchy) -> Result<Hierarchy, Error> {
    // The move changes what this process's own cgroup is, so a second runtime must not look again.
    static OBTAINED: Mutex<Option<Hierarchy>> = Mutex::new(None);
    let mut obtained = OBTAINED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(hierarchy) = &*obtained {
        return Ok(hierarchy.clone());
    }
    let hierarchy = match take_over(own.clone()) {
        // Leaving the cgroup that the server was started in is worth it only for memory: an rlimit caps processes.
        Err(_) if own.memory && systemd::is_running() => take_over(ask_systemd()?)?,
        other => other?,
    };
    Ok(obtained.insert(hierarchy).clone())
}

fn take_over(mut own: Hierarchy) -> Result<Hierarchy, Error> {
    let folder = &own.folder;
    let read = |file| fs::read_to_string(folder.join(file)).during_at("read", folder.join(file));
    let refuse = |reason| Err(io::Error::other(reason)).during_at("use the cgroup", folder);

    let controllers = read("cgroup.controllers")?;
    let has = |wanted| controllers.split_whitespace().any(|controller| controller == wanted);
    if !has(if own.memory {
        "memory"
    } else if own.pids {
        "pids"
    } else {
        "cpu"
    }) {
        return refuse("its parent does not pass it the controller");
    }
    own.pids &= has("pids");
    own.cpu &= has("cpu");

    // Of all cgroups, only the root lacks this file.
    if !folder.join("cgroup.type").exists() {
        return enable_controllers(folder, &own).map(|()| own);
    }
    let pid = std::process::id().to_string();
    if read("cgroup.procs")?.lines().any(|member| member != pid) {
        return refuse("other processes share it");
    }
    let leaf = folder.join(LEAF);
    match fs::create_dir(&leaf) {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {}
        other => other.during_at("create a cgroup in", folder)?,
    }
    if let Err(error) = set(&leaf, "cgroup.procs", &pid).and_then(|()| enable_controllers(folder, &own)) {
        let _ = set(folder, "cgroup.procs", &pid);
        let _ = fs::remove_dir(&leaf);
        return Err(error);
    }
    Ok(own)
}

pub(super) fn enable_controllers(folder: &Path, hierarchy: &Hierarchy) -> Result<(), Error> {
    let wanted = [hierarchy.memory.then_some("+memory"), hierarchy.pids.then_some("+pids")];
    set(folder, "cgroup.subtree_control", wanted.into_iter().flatten().collect::<Vec<_>>().join(" "))
}

/// Moves this process into a delegated scope, unless a logout would end it there and not where it is.
fn ask_systemd() -> Result<Hierarchy, Error> {
    const STEP: &str = "get a delegated scope from systemd";
    let systemd = Systemd::of_this_process();
    if !logout::may_move(&systemd) {
        let reason = "it would end at your last logout, unless you run `loginctl enable-linger`";
        return Err(io::Error::other(reason)).during(STEP);
    }
    systemd.enter_scope().during(STEP)?;
    let moved = hierarchy::of_this_process().into_iter().find(|own| own.version == Version::V2);
    moved.ok_or(ErrorKind::NotFound).map_err(io::Error::from).during(STEP)
}
