//! Stand-ins and fixtures for Towline's tests.

mod github;
mod model;
mod postgres;
mod server;
mod watch;

pub use github::GitHub;
pub use model::{Gate, Heard, Reply, ScriptedModel};
pub use postgres::Postgres;
pub use server::Server;
pub use watch::{Sleeper, until};
