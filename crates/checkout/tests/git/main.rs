//! Packs and fetches with the real git, and has git judge what comes out.

mod files;
mod folder;
mod history;
mod origin;
mod remote;
