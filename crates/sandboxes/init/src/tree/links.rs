//! The other names of a hard-linked file. inotify reports a write only under the name that it went through.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;

use super::watches::Watch;
use crate::files::Status;

/// Files with one name that are remembered in case they get a second.
const SINGLE_FILES_MAX: usize = 65_536;
/// Files that are remembered in all.
const FILES_MAX: usize = 2 * SINGLE_FILES_MAX;
/// Names that are remembered of one file, the latest seen.
const NAMES_MAX: usize = 16;

pub type Name = (Watch, Box<OsStr>);

#[derive(Default)]
pub struct Links {
    /// By inode. A name that has gone stale costs only a `stat`.
    names: HashMap<u64, Vec<Name>>,
    touched: HashSet<u64>,
}

impl Links {
    pub fn note(&mut self, file: &Status, watch: Watch, name: &OsStr) {
        let files_max = if file.links > 1 { FILES_MAX } else { SINGLE_FILES_MAX };
        if self.names.len() >= files_max && !self.names.contains_key(&file.inode) {
            return;
        }
        let names = self.names.entry(file.inode).or_insert_with(|| Vec::with_capacity(1));
        names.retain(|known| file.links > 1 && (known.0, &*known.1) != (watch, name));
        if names.len() == NAMES_MAX {
            names.remove(0);
        }
        names.push((watch, name.into()));
        if names.len() > 1 {
            self.touched.insert(file.inode);
        }
    }

    /// The names of the linked files that were noted since the last call, but for the one noted last.
    pub fn take_others(&mut self) -> Vec<Name> {
        let touched = self.touched.drain().filter_map(|inode| self.names.get(&inode)?.split_last());
        touched.flat_map(|(_, others)| others.iter().cloned()).collect()
    }
}
