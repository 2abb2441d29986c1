//! Versions are filled from real folders, and the results are checked with real git.

mod adoption;
mod git_state;
mod limits;
mod patches;
mod rig;
mod selection;
