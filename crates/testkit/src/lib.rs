//! Stand-ins and fixtures for Towline's tests.

mod model;

pub use model::{Gate, Heard, Reply, ScriptedModel};
