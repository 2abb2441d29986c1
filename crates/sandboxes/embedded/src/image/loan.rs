//! A file or folder of the host that a sandbox is lent.

use std::path::{Path, PathBuf};

/// What pyenv and rbenv need of their roots. Users keep other things there too, such as rbenv's `vars`.
const VERSION_MANAGER_PARTS: &[&str] =
    &["bin", "libexec", "shims", "versions", "version", "plugins", "pyenv.d", "rbenv.d"];

/// One file or folder to lend. It need not exist.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Loan {
    pub source: PathBuf,
    /// Its place in the sandbox's home, if it is a cache that does not keep its own path.
    pub in_home: Option<PathBuf>,
    /// The entries of it that are lent, if not all.
    pub parts: Option<&'static [&'static str]>,
    /// How many levels beneath it the installations lie, whose settings may hold secrets.
    pub levels: u32,
    /// An entry of `PATH` that has a link to its program, and the folder to take that entry's place.
    pub linked_from: Option<(PathBuf, PathBuf)>,
    pub variables: Vec<(&'static str, String)>,
}

impl Loan {
    pub fn of(source: impl Into<PathBuf>) -> Loan {
        Loan { source: source.into(), ..Loan::default() }
    }

    pub fn in_home(self, place: PathBuf) -> Loan {
        Loan { in_home: Some(place), ..self }
    }

    pub fn of_version_manager(root: PathBuf) -> Loan {
        Loan { parts: Some(VERSION_MANAGER_PARTS), ..Loan::of(root) }
    }

    pub fn with(mut self, name: &'static str, value: impl AsRef<Path>) -> Loan {
        self.variables.push((name, value.as_ref().display().to_string()));
        self
    }

    pub fn named_by(self, variable: &'static str) -> Loan {
        let source = self.source.clone();
        self.with(variable, source)
    }
}
