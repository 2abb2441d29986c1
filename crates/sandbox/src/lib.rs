//! The embedded container runtime: starts the proxy in a sandbox of the image `host`, limits it, and removes it.
//!
//! The server decides everything and writes it down as a plan. The `launcher` module, which runs in a process of its
//! own, only carries the plan out. Nothing here knows of agents.

mod cgroup;
mod doctor;
mod error;
mod executable;
mod ids;
mod image;
mod launch;
mod launcher;
mod lives;
mod plan;
mod process;
mod roots;
mod runtime;
mod spec;
mod trash;

pub use doctor::{Finding, Verdict, diagnose};
pub use error::Error;
pub use image::Lent;
pub use launcher::enter_if_launcher;
pub use runtime::{Runtime, Sandbox};
pub use spec::{Files, Spec};
