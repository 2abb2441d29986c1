//! Collects what a sandbox sees of the host and what it must not, and settles where they overlap.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::plan::{Action, Step};

/// Paths that do not exist on the host are passed over. Both collections sort a folder just before its contents.
#[derive(Default)]
pub(super) struct View {
    /// By path in the sandbox.
    shown: BTreeMap<PathBuf, Shown>,
    /// Canonical paths on the host.
    hidden: BTreeSet<PathBuf>,
}

enum Shown {
    Mount { canonical: PathBuf },
    Link { to: PathBuf },
}

impl View {
    pub fn show(&mut self, source: &Path, at: &Path) {
        if let Ok(canonical) = fs::canonicalize(source) {
            self.shown.insert(at.to_owned(), Shown::Mount { canonical });
        }
    }

    pub fn link(&mut self, at: &Path, to: PathBuf) {
        self.shown.insert(at.to_owned(), Shown::Link { to });
    }

    pub fn hide(&mut self, path: &Path) {
        // Most candidates are absent, which one call finds out where resolving them takes several.
        if path.exists() {
            self.hidden.extend(fs::canonicalize(path));
        }
    }

    pub fn into_steps(self) -> Vec<Step> {
        let mut steps = Vec::new();
        let mut outer: Option<PathBuf> = None;
        for (at, shown) in self.shown {
            // It shows through the outer one, in which no mount point could be made.
            if outer.as_ref().is_some_and(|outer| at.starts_with(outer)) {
                continue;
            }
            match shown {
                Shown::Link { to } => steps.push(Action::Link { to }.at(&at)),
                Shown::Mount { canonical } if self.hidden.iter().any(|hidden| canonical.starts_with(hidden)) => {
                    continue;
                }
                Shown::Mount { canonical } => {
                    steps.push(Action::Bind { source: canonical.clone() }.at(&at));
                    let within = self.hidden.iter().filter_map(|hidden| hidden.strip_prefix(&canonical).ok());
                    steps.extend(within.map(|below| Action::Hide.at(at.join(below))));
                }
            }
            outer = Some(at);
        }
        steps
    }
}
