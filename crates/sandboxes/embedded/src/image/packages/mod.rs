//! The user's package caches, which hold public packages and private ones side by side.
//!
//! A sandbox may read those that are known to be public. Any other is copied into it, once, if the project's lock
//! files give its checksum. Nothing here walks a cache.

mod cargo;
mod go;
mod locked;

use std::path::PathBuf;

pub(super) use self::cargo::CargoHome;
pub(super) use self::go::GoModules;

#[derive(Clone, Debug, Default)]
pub(super) struct Caches {
    pub cargo: Option<CargoHome>,
    pub go: Option<GoModules>,
}

/// A file of a cache, and where the tool looks for it in a sandbox's home.
struct CachedFile {
    source: PathBuf,
    in_home: PathBuf,
}
