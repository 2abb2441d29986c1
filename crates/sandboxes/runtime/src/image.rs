//! What a sandbox's root starts from.

use std::path::PathBuf;

/// Kept files need the image that they were written over.
#[derive(Clone, Debug)]
pub enum Image {
    /// The image `host`: the server's own system folders. An engine runs its default image instead.
    Host(HostView),
    /// An image that the server has unpacked, for the embedded runtime.
    Layers(ImageRoot),
    /// An image that an engine has, or pulls.
    Reference(ImageReference),
}

/// What a sandbox sees of the host beyond its system folders. The default is nothing.
#[derive(Clone, Debug, Default)]
pub struct HostView {
    /// Files and folders to show read-only: the path on the host, and the path in the sandbox.
    pub shown: Vec<(PathBuf, PathBuf)>,
    /// Likewise, folders that the sandbox can add to, with no effect on the host.
    pub caches: Vec<(PathBuf, PathBuf)>,
    /// Paths on the host that are covered wherever they would show.
    pub hidden: Vec<PathBuf>,
    pub variables: Vec<(String, String)>,
    /// The folder of a copy of the user's dependency folders, which the sandbox's files lie over.
    pub dependencies: Option<PathBuf>,
    /// The path of the user's working tree, which is to lead to the workspace.
    pub working_tree: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct ImageRoot {
    /// Canonical paths of distinct folders in overlayfs's format with `userxattr`, the topmost first.
    pub layers: Vec<PathBuf>,
    pub env: Vec<(String, String)>,
    /// Where the agent program starts, if not in the workspace.
    pub working_folder: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct ImageReference {
    pub reference: String,
    /// Its `Entrypoint`, then its `Cmd`.
    pub entrypoint: Vec<String>,
    /// Whether a pull may use the logins that are stored for the server's user.
    pub stored_logins: bool,
}

impl Image {
    pub fn layers(&self) -> Option<&ImageRoot> {
        match self {
            Image::Layers(root) => Some(root),
            _ => None,
        }
    }
}
