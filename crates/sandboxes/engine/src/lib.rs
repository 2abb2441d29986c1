//! Where sandboxes run: on the embedded runtime, on Docker or Podman, or on Kubernetes. [`Runtime`] is the way in.
//!
//! An engine only makes, finds and removes things. The order of those steps, and fencing, are the same for all
//! engines, and are in `tenancy`. Nothing here knows of agents or accounts.

#![cfg_attr(not(all(feature = "docker", feature = "kubernetes")), allow(dead_code, reason = "an engine is left out"))]

mod bundle;
#[cfg(feature = "docker")]
mod docker;
mod doctor;
mod engine;
mod handshake;
mod inside;
mod isolation;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod labels;
mod pull_failure;
mod rootfs;
mod runtime;
mod settings;
mod supervisor;
mod tls;

pub use doctor::diagnose;
pub use engine::{Image, Progress};
pub use inside::enter_if_proxy;
pub use labels::Identity;
pub use runtime::{Runtime, Sandbox, Survey};
pub use settings::{Kind, Settings, Table};
