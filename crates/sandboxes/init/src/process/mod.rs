//! The sandbox's processes: starting, reaping, listing and killing them.

mod breach;
mod children;
mod family;
mod output;

pub use breach::Breach;
pub use children::{Child, Exit, Processes, Role, clear_inheritance, reap};
pub use family::{Process, family, kill_all, kill_family, signal, table};
