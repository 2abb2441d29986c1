//! Stand-ins and fixtures for Towline's tests.

mod github;
mod model;
mod postgres;

pub use github::GitHub;
pub use model::{Gate, Heard, Reply, ScriptedModel};
pub use postgres::Postgres;
