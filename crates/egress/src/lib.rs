//! Which addresses the server may reach on an account's behalf. Knows nothing of agents or of who asks.

mod address;
mod policy;

pub use policy::{Policy, Refused};
