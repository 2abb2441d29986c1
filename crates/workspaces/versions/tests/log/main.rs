//! The version log and the content store beneath it, with no sandbox.

mod bucket;
mod contents;
mod damage;
mod freeing;
mod random;
mod replicas;
mod rig;
mod rules;
