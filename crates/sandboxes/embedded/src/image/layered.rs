//! A sandbox whose root lies over an image's layers.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{GITCONFIG, PROXY_STATE, SYSTEM_PATH, WORKSPACE, hosts, is_walled};
use crate::Files;
use crate::plan::{Action, HOSTNAME, Step};

/// Images keep their tools' settings here.
const HOME: &str = "/root";

/// An unpacked image.
#[derive(Clone, Debug)]
pub struct ImageRoot {
    /// Canonical paths of distinct folders in overlayfs's format with `userxattr`, the topmost first.
    pub layers: Vec<PathBuf>,
    pub env: Vec<(String, String)>,
    /// Where the agent program starts, if not in the workspace.
    pub working_folder: Option<PathBuf>,
}

impl ImageRoot {
    pub(super) fn environment(&self) -> BTreeMap<String, String> {
        let usual = [("HOME", HOME.into()), ("SHELL", "/bin/sh".into()), ("PATH", SYSTEM_PATH.join(":"))];
        usual.map(|(name, value)| (name.to_owned(), value)).into_iter().chain(self.env.iter().cloned()).collect()
    }

    pub(super) fn own_files(&self, files: Files) -> Vec<Step> {
        let mut steps = vec![
            Action::Folder { mode: 0o755 }.at(WORKSPACE),
            Action::Folder { mode: 0o1777 }.through_links("/tmp"),
            Action::Folder { mode: 0o755 }.at(PROXY_STATE),
        ];
        if files == Files::Fresh {
            let home = self.environment().remove("HOME").map(PathBuf::from);
            let home = home.filter(|home| home.is_absolute()).unwrap_or(HOME.into());
            // Git reads this place too, and lets a `~/.gitconfig` of the image's override it.
            let gitconfig = home.join(".config/git/config");
            steps.extend(
                (!is_walled(&gitconfig)).then(|| Action::Seed { text: GITCONFIG.into() }.through_links(gitconfig)),
            );
            steps.push(Action::Replace { text: hosts() }.at("/etc/hosts"));
            steps.push(Action::Replace { text: format!("{HOSTNAME}\n") }.at("/etc/hostname"));
        }
        steps
    }

    /// The layers as a launcher reaches them from `roots`. Inside a user namespace it may not get there from `/`.
    pub(crate) fn layers_from(&self, roots: &Path) -> Vec<PathBuf> {
        let relative = |layer: &PathBuf| {
            let shared = roots.iter().zip(layer).take_while(|(one, other)| one == other).count();
            roots.iter().skip(shared).map(|_| "..".as_ref()).chain(layer.iter().skip(shared)).collect()
        };
        self.layers.iter().map(relative).collect()
    }
}
