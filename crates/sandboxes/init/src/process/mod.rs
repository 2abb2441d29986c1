//! The sandbox's processes: starting, reaping, listing and killing them.

mod capture;
mod children;
mod command;
mod family;
mod input;
mod output;
mod spawn;
mod stdio;

pub use children::{Child, Exit, Processes, Role, clear_inheritance, reap};
pub use command::exec;
pub use family::{Process, family, kill_family, signal, table};
pub use input::Inputs;
pub use spawn::spawn;
