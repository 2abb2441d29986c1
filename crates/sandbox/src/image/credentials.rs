//! The files in which tools keep secrets, to be covered wherever a lent folder has them.

use std::fs;
use std::path::Path;

use super::view::View;

/// Relative to a lent folder. They are those of a toolchain's prefix, and those of a home, in case one is lent.
const PLACES: &[&str] = &[
    "credentials",
    "credentials.toml",
    "etc/npmrc",
    "pip.conf",
    ".env",
    ".git/config",
    ".aws",
    ".azure",
    ".cargo/config",
    ".cargo/config.toml",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".config",
    ".docker",
    ".git-credentials",
    ".gnupg",
    ".gradle/gradle.properties",
    ".kube",
    ".m2/settings.xml",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".ssh",
];
/// Relative to one installed version of Python or Node.
const VERSION_PLACES: [&str; 2] = ["pip.conf", "etc/npmrc"];
/// Where version managers keep those, relative to the folder that is lent.
const VERSION_FOLDERS: [&str; 4] = ["versions", "versions/node", "node", "python"];

pub(super) fn hide(view: &mut View, lent: &Path) {
    PLACES.iter().for_each(|place| view.hide(&lent.join(place)));
    for version in VERSION_FOLDERS.iter().flat_map(|folder| fs::read_dir(lent.join(folder))).flatten().flatten() {
        VERSION_PLACES.iter().for_each(|place| view.hide(&version.path().join(place)));
    }
}
