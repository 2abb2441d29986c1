//! The version log and the content store beneath it, with no sandbox.

mod contents;
mod freeing;
mod random;
mod rig;
mod rules;
