//! Workspaces: files that last, and the sandboxes that run on them. [`Workspaces::open`] is the one way to a sandbox.
//!
//! Nothing here knows of turns, messages or models.

mod checkpointer;
mod container;
mod dependencies;
mod descriptors;
mod gateways;
mod git;
mod id;
mod images;
mod lfs;
mod names;
mod origin;
mod repository;
mod sandbox;
pub mod setup;
mod source;
mod start;
pub mod sync;
mod volumes;
mod workspaces;

pub use checkpointer::{Baseline, Checkpointer, Recovery};
pub use container::{Brought, Container, ContainerRequest, DATABASE_URL};
pub use dependencies::Dependencies;
pub use gateways::{Gateways, Question, services_url};
pub use id::WorkspaceId;
pub use images::{Image, Images};
pub use names::{name_files, name_some};
pub use origin::{Origin, Pushes, branch};
pub use repository::{Cloning, Repositories, Repository};
pub use sandbox::{Occupant, SandboxGuard, Use};
pub use source::Source;
pub use start::OpenRequest;
pub use towline_embedded::machine_name;
pub use towline_runtime::Error;
pub use volumes::Volumes;
pub use workspaces::Workspaces;

/// Refuses what only the embedded runtime serves, on any other.
fn require_embedded(runtime: &dyn towline_runtime::Runtime, what: &str, remedy: &str) -> towline_refusal::Result<()> {
    let Some(engine) = runtime.engine().map(|engine| engine.describe()) else { return Ok(()) };
    Err(towline_refusal::invalid(format!("this server runs sandboxes on {engine}, where it {what}: {remedy}")))
}
