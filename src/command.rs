//! One module for each command or family of commands, and the steps that several of them share.

pub mod account;
pub mod apply;
pub mod attach;
pub mod bisect;
pub mod checkpoint;
pub mod console;
pub mod copy;
pub mod erase;
pub mod exec;
pub mod forward;
pub mod image;
pub mod list;
pub mod log;
pub mod message;
pub mod orphans;
pub mod patch;
pub mod pull_request;
pub mod run;
pub mod turn;
pub mod watch;

mod attempts;
mod download;
pub mod fetch;
mod launch;
mod lending;
mod pager;
mod results;
mod sandbox_flags;
mod settings;
mod stdio;
pub mod sync;
mod tree_diff;
mod upload;
