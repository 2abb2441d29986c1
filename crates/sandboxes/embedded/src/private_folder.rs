//! Folders that only the server's user can enter, since they may hold set-user-id programs.

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use towline_runtime::{During, Error};

/// Makes the folder if it is absent, and returns its canonical path.
pub fn private_folder(path: &Path) -> Result<PathBuf, Error> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).during_at("create", path)?;
    fs::set_permissions(path, Permissions::from_mode(0o700)).during_at("set the mode of", path)?;
    fs::canonicalize(path).during_at("resolve", path)
}
