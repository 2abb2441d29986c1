//! The paths that were brought from the user's disk. Versions have them, but they belong to no upload and are not tracked.

use std::collections::{BTreeMap, BTreeSet};

use crate::log::{Listing, inside};
use crate::work::WORKSPACE;
use crate::{Result, Versions};

/// Each as a version has it.
#[derive(Clone, Default)]
pub(crate) struct Brought(BTreeMap<Vec<u8>, ()>);

impl Versions {
    pub(crate) async fn brought(&self, workspace: &str) -> Result<Brought> {
        let paths = self.record(workspace).await?.unwrap_or_default().brought;
        Ok(Brought(paths.iter().map(|path| ([WORKSPACE, path.as_bytes()].concat(), ())).collect()))
    }
}

fn folders_above(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    memchr::memchr_iter(b'/', path).map(|slash| &path[..slash])
}

impl Brought {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `path` is one of them, or lies in one.
    pub fn holds(&self, path: &[u8]) -> bool {
        !self.is_empty() && folders_above(path).chain([path]).any(|path| self.0.contains_key(path))
    }

    /// Whether one of them lies in `folder`.
    pub fn needs(&self, folder: &[u8]) -> bool {
        inside(&self.0, folder).next().is_some()
    }

    /// Also removes the folders that are there only to hold them.
    pub fn remove_from(&self, listing: &mut Listing) {
        listing.retain(|path, _| !self.holds(path));
        for folder in BTreeSet::from_iter(self.0.keys().flat_map(|path| folders_above(path))).into_iter().rev() {
            if inside(listing, folder).next().is_none() {
                listing.remove(folder);
            }
        }
    }
}
