//! The calls that run something: a shell command whose output is collected, or a program whose streams pass through.

mod capture;
mod command;
mod input;
mod spawn;
mod stdio;

pub use command::run_command;
pub use input::Inputs;
pub use spawn::spawn;
