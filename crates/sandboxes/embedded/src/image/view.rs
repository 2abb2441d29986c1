//! Collects what a sandbox sees of the host and what it must not, and settles where they overlap.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use towline_runtime::{HOME, PROXY_STATE};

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
    Cache { canonical: PathBuf },
    Link { to: PathBuf },
}

impl View {
    pub fn show(&mut self, source: &Path, at: &Path) {
        if let Ok(canonical) = fs::canonicalize(source) {
            self.shown.insert(at.to_owned(), Shown::Mount { canonical });
        }
    }

    /// Shows a folder that the sandbox can add to, with no effect on the host.
    pub fn show_cache(&mut self, source: &Path, at: &Path) {
        if let Ok(canonical) = fs::canonicalize(source) {
            self.shown.insert(at.to_owned(), Shown::Cache { canonical });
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

    pub fn into_hidden(self) -> Vec<PathBuf> {
        self.hidden.into_iter().collect()
    }

    pub fn into_steps(self) -> Vec<Step> {
        let mut steps = Vec::new();
        let mut outer: Option<PathBuf> = None;
        let within = |folder: &Path| -> Vec<PathBuf> {
            self.hidden.iter().filter_map(|hidden| hidden.strip_prefix(folder).ok()).map(Path::to_owned).collect()
        };
        for (at, shown) in self.shown {
            // It shows through the outer one, in which no mount point could be made.
            if outer.as_ref().is_some_and(|outer| at.starts_with(outer)) {
                continue;
            }
            match shown {
                Shown::Link { to } => steps.push(Action::Link { to }.at(&at)),
                Shown::Mount { canonical } | Shown::Cache { canonical }
                    if self.hidden.iter().any(|hidden| canonical.starts_with(hidden)) =>
                {
                    continue;
                }
                Shown::Mount { canonical } => {
                    steps.push(Action::Bind { hidden: within(&canonical), source: canonical }.at(&at));
                }
                Shown::Cache { canonical } => {
                    let hidden = within(&canonical);
                    steps.push(cache(canonical, &at));
                    steps.extend(hidden.into_iter().map(|below| Action::Hide.at(at.join(below))));
                }
            }
            outer = Some(at);
        }
        steps
    }
}

fn cache(source: PathBuf, at: &Path) -> Step {
    let scratch = Path::new(PROXY_STATE).join("caches").join(at.strip_prefix(HOME).unwrap_or(at));
    Action::Cache { source, scratch }.at(at)
}
