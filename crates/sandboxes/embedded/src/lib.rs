//! The embedded container runtime: starts the proxy in a sandbox, limits it, and removes it. It also keeps volumes.
//!
//! The server decides everything and writes it down as a plan. The `launcher` module, which runs in a process of its
//! own, only carries the plan out. Nothing here knows of agents.

mod cgroup;
mod chore;
mod doctor;
mod error;
mod executable;
mod ids;
mod image;
mod instances;
mod launch;
mod launcher;
mod mount;
mod ownership;
mod plan;
mod process;
mod roots;
mod runtime;
mod spec;
mod subordinate;
mod template;
mod trash;
mod volumes;

pub use cgroup::outlive_logout;
pub use doctor::{Finding, Verdict, diagnose};
pub use error::Error;
pub use image::{GITCONFIG, HOME, ImageRoot, Lent, variables_over};
pub use instances::{Claim, Instance, Instances};
pub use launcher::enter_if_launcher;
pub use mount::Mount;
pub use ownership::{Attributes, Ownership, open_in_root};
pub use plan::{HOSTNAME, TASKS_MAX};
pub use roots::{keeps_files, private_folder};
pub use runtime::{Runtime, Sandbox};
pub use spec::{Files, Spec};
pub use trash::Trash;
pub use volumes::{VolumeInfo, Volumes};
