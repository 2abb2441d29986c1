//! The embedded container runtime: starts the proxy in a sandbox, limits it, and removes it. It also keeps volumes.
//!
//! The server decides everything and writes it down as a plan. The `launcher` module, which runs in a process of its
//! own, only carries the plan out. Nothing here knows of agents.

mod cgroup;
mod chore;
mod doctor;
mod executable;
mod ids;
mod image;
mod launch;
mod launcher;
mod ownership;
mod plan;
mod process;
mod roots;
mod runtime;
mod subordinate;
mod template;
mod trash;
mod volumes;

pub use cgroup::outlive_logout;
pub use doctor::diagnose;
pub use image::Lent;
pub use launcher::enter_if_launcher;
pub use ownership::{Attributes, Ownership, open_in_root};
pub use roots::{keeps_files, private_folder};
pub use runtime::EmbeddedRuntime;
pub use trash::Trash;
pub use volumes::{VolumeInfo, Volumes};
