//! The protocol's `PATH`.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Failure;

/// Components from the container's root. Any list decodes: a bad one is an error of the channel that uses it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ContainerPath(pub Vec<String>);

impl ContainerPath {
    /// The absolute path, if every component is a plain name.
    pub fn checked(&self) -> Result<PathBuf, Failure> {
        if self.0.is_empty() {
            return Err(Failure::new("path", "the path is empty: list its components from the container's root"));
        }
        match self.0.iter().find(|name| matches!(name.as_str(), "" | "." | "..") || name.contains(['/', '\0'])) {
            Some(name) => Err(Failure::new(
                "path",
                format!("{name:?} cannot be part of a path: give each name by itself, with no `/`, `.`, `..` or NUL"),
            )),
            None => Ok(self.to_string().into()),
        }
    }
}

/// Splits at `/`, leaving out empty and `.` components.
impl From<&str> for ContainerPath {
    fn from(path: &str) -> Self {
        Self(path.split('/').filter(|name| !matches!(*name, "" | ".")).map(str::to_owned).collect())
    }
}

impl fmt::Display for ContainerPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "/{}", self.0.join("/"))
    }
}
