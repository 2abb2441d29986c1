//! Packs and fetches with the real git, and has git judge what comes out.

mod apply;
mod apply_random;
mod files;
mod folder;
mod history;
mod origin;
mod remote;
