//! What the Docker and Kubernetes runtimes share.
//!
//! An [`Engine`] only makes, finds and removes containers and volumes. [`open`] turns one into a runtime, which orders
//! those steps and fences servers off from each other. `inside` is this program as PID 1 of such a container.

pub mod bundle;
mod doctor;
mod engine;
pub mod handshake;
pub mod inside;
pub mod isolation;
pub mod labels;
pub mod pull_failure;
mod rootfs;
mod runtime;
mod settings;
mod supervisor;
pub mod tls;

pub use doctor::diagnose;
pub use engine::{
    BYTES_MAX, CAPABILITIES, Duplex, Engine, KEPT, MEMORY_MARGIN_BYTES, Resource, Result, STOP_GRACE_SECONDS, pause,
    until_gone,
};
pub use inside::enter_if_proxy;
pub use runtime::{not_built, open};
pub use settings::{Kind, Settings, Table};
