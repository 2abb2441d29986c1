//! One module for each command or family of commands, and the steps that several of them share.

pub mod account;
pub mod attach;
pub mod copy;
pub mod list;
pub mod log;
pub mod message;
pub mod patch;
pub mod run;
pub mod turn;
pub mod watch;

mod download;
mod git;
mod handback;
mod launch;
mod mirror;
mod settings;
mod tunnel;
