//! The sandbox's processes: starting, reaping, listing and killing them.

mod capture;
mod children;
mod command;
mod family;
mod output;

pub use children::{Child, Exit, Processes, Role, clear_inheritance, reap};
pub use command::exec;
pub use family::{Process, family, kill_family, signal, table};
