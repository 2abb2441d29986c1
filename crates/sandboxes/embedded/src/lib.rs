//! The embedded container runtime: starts the proxy in a sandbox, limits it, and removes it. It also keeps volumes.
//!
//! The server decides everything and writes it down as a plan. The `launcher` module, which runs in a process of its
//! own, only carries the plan out. Nothing here knows of agents.

mod cgroup;
mod dependencies;
mod doctor;
mod executable;
mod ids;
mod image;
mod launch;
mod launcher;
mod loss;
mod machine;
mod mount_tree;
mod ownership;
mod plan;
mod private_folder;
mod process;
mod roots;
mod runtime;
mod subordinate;
mod template;
mod trash;
mod userns_task;
mod volumes;

pub use cgroup::outlive_logout;
use std::io;

use towline_runtime::Error;

pub use dependencies::{Copied, DependencyCopies};
pub use doctor::diagnose;
pub use image::Lent;
pub use launcher::enter_if_launcher;
pub use machine::machine_name;
pub use ownership::{Ownership, open_in_root};
pub use private_folder::private_folder;
pub use roots::keeps_files;
pub use runtime::EmbeddedRuntime;
pub use trash::Trash;
pub use userns_task::Attributes;
pub use volumes::{VolumeInfo, Volumes};

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => Error::Closed,
    })
}

/// The result of a system call that rustix does not wrap.
fn checked(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
