//! The `.gitignore` rules in force at each point of a walk, whether or not there is a repository.

use std::ffi::OsStr;
use std::io::Read;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::{open_folder, open_regular_in};
use crate::WORKSPACE;

/// Rules past this point of one file are not read.
const RULES_BYTES_MAX: u64 = 1 << 20;

/// In any case, since git refuses to write such a path whatever its case.
pub fn is_git(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case(".git")
}

pub struct Ignored {
    start: PathBuf,
    /// Each with its folder's absolute path, outermost first.
    rules: Vec<(PathBuf, Gitignore)>,
}

impl Ignored {
    /// The rules of `start`, and inside the workspace those of the folders above it too.
    pub fn starting_at(start: &Path) -> Self {
        let mut ignored = Self { start: start.into(), rules: Vec::new() };
        let above = start.ancestors().skip(1).take_while(|folder| folder.starts_with(WORKSPACE));
        for path in [start].into_iter().chain(above).collect::<Vec<_>>().into_iter().rev() {
            if let Ok(folder) = open_folder(path) {
                ignored.load(folder, path.into());
            }
        }
        ignored
    }

    /// Adds the rules of the folder at `path` from the start. They lapse when the walk has left it.
    pub fn enter(&mut self, folder: impl AsFd, path: &Path) {
        self.load(folder, self.start.join(path));
    }

    /// Paths come in the order of the walk.
    pub fn matches(&mut self, path: &Path, is_folder: bool) -> bool {
        if self.rules.is_empty() {
            return false;
        }
        let path = self.start.join(path);
        while self.rules.pop_if(|(folder, _)| !path.starts_with(folder)).is_some() {}
        let verdicts = self.rules.iter().rev().filter_map(|(folder, rules)| {
            Some(rules.matched(path.strip_prefix(folder).ok()?, is_folder)).filter(|verdict| !verdict.is_none())
        });
        verdicts.map(|verdict| verdict.is_ignore()).next().unwrap_or(false)
    }

    fn load(&mut self, folder: impl AsFd, path: PathBuf) {
        let mut builder = GitignoreBuilder::new(".");
        let mut found = false;
        // Later rules win.
        for name in [".git/info/exclude", ".gitignore"] {
            let Ok((file, _)) = open_regular_in(&folder, name) else { continue };
            let mut text = Vec::new();
            found |= file.take(RULES_BYTES_MAX).read_to_end(&mut text).is_ok();
            for line in String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').lines() {
                // Git passes over a pattern that it cannot read, too.
                let _ = builder.add_line(None, line);
            }
        }
        if found && let Ok(rules) = builder.build() {
            self.rules.push((path, rules));
        }
    }
}
