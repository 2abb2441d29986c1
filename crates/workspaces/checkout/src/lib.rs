//! Packs a git working tree as the archive that a sandbox unpacks, and brings the work that comes back into it.
//!
//! [`Checkout::find`] takes a tree on this disk, and [`Remote::fetch`] clones one first. Both run the `git` program.

pub mod apply;
mod archive;
mod checkout;
pub mod description;
mod error;
pub mod fetch;
mod git;
mod git_folder;
pub mod ignored;
pub mod lfs;
mod listing;
pub mod manifest;
mod pack;
mod records;
mod remote;
mod repository;
mod scratch;
mod status;
mod submodules;
mod worktree;

pub use checkout::{Author, Checkout};
pub use error::Error;
pub use pack::Packed;
pub use remote::{Progress, Remote, RemoteError};
pub use submodules::Submodule;
