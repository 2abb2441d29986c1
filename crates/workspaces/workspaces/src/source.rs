//! Which files a workspace opens with.

use towline_versions::Version;

use crate::WorkspaceId;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Source {
    /// None. Any that it had are removed.
    Empty,
    /// Its own. If a rewind is due, or files have been lost, they are first restored from its versions.
    AsItWas,
    /// A copy of a version of another of the account's workspaces.
    Version(WorkspaceId, Version),
}
