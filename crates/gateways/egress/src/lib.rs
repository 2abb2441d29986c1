//! Which addresses the server may reach on an account's behalf, and the HTTP proxy that enforces this.
//!
//! Knows nothing of agents, of who asks, or of how a client's connection gets here.

mod address;
mod dial;
mod failure;
mod forward;
mod gateway;
mod idle;
mod local;
mod policy;
mod reach;
mod relay;
mod route;
mod target;
mod upstream;

pub use gateway::Gateway;
pub use local::LocalProxy;
pub use policy::Policy;
pub use reach::{HostList, Reach};

#[cfg(fuzzing)]
pub fn spelled_target(text: &str) -> Option<String> {
    target::Target::parse(text, Some(80)).map(|target| target.to_string())
}
