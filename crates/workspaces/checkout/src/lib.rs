//! Packs a git working tree as the archive that a sandbox unpacks, and merges the work that comes back into it.
//!
//! [`Checkout::find`] takes a tree on this disk, and [`Remote::fetch`] clones one first. Both run the `git` program.

pub mod apply;
mod archive;
mod checkout;
mod error;
mod git;
mod history;
mod listing;
mod remote;
mod scratch;
mod worktree;

pub use checkout::{Checkout, Packed};
pub use error::Error;
pub use remote::{Remote, RemoteError};
