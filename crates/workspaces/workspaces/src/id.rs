//! A workspace's id, which also names its files on the runtime.

use std::fmt;

use uuid::Uuid;

const TEMPORARY_PREFIX: &str = "transient-";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum WorkspaceId {
    /// Its files stay until they are removed. Its sandbox is parked when idle.
    Lasting(Uuid),
    /// Its files go with its sandbox, or with the next sweep if the server is killed.
    Temporary(Uuid),
}

impl WorkspaceId {
    pub fn is_temporary(self) -> bool {
        matches!(self, Self::Temporary(_))
    }

    pub(crate) fn names_temporary(name: &str) -> bool {
        name.starts_with(TEMPORARY_PREFIX)
    }
}

impl fmt::Display for WorkspaceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lasting(id) => id.fmt(f),
            Self::Temporary(id) => write!(f, "{TEMPORARY_PREFIX}{id}"),
        }
    }
}
