//! A sandbox whose root lies over an image's layers.

use std::path::{Path, PathBuf};

use towline_runtime::{
    Files, GITCONFIG, HOSTNAME, IMAGE_HOME, ImageRoot, PROXY_STATE, WORKSPACE, image_variables, is_reserved,
};

use super::hosts;
use crate::plan::{Action, Step};

pub(super) fn own_files(image: &ImageRoot, files: Files) -> Vec<Step> {
    let mut steps = vec![
        Action::Folder { mode: 0o755 }.at(WORKSPACE),
        Action::Folder { mode: 0o1777 }.through_links("/tmp"),
        Action::Folder { mode: 0o755 }.at(PROXY_STATE),
    ];
    if files == Files::Fresh {
        let home = image_variables(&image.env).remove("HOME").map(PathBuf::from);
        let home = home.filter(|home| home.is_absolute()).unwrap_or(IMAGE_HOME.into());
        // Git reads this place too, and lets a `~/.gitconfig` of the image's override it.
        let gitconfig = home.join(".config/git/config");
        steps.extend(
            (!is_reserved(&gitconfig)).then(|| Action::Seed { text: GITCONFIG.into() }.through_links(gitconfig)),
        );
        steps.push(Action::Replace { text: hosts() }.at("/etc/hosts"));
        steps.push(Action::Replace { text: format!("{HOSTNAME}\n") }.at("/etc/hostname"));
    }
    steps
}

/// The layers as a launcher reaches them from `roots`. Inside a user namespace it may not get there from `/`.
pub(crate) fn layers_from(layers: &[PathBuf], roots: &Path) -> Vec<PathBuf> {
    let relative = |layer: &PathBuf| {
        let shared = roots.iter().zip(layer).take_while(|(one, other)| one == other).count();
        roots.iter().skip(shared).map(|_| "..".as_ref()).chain(layer.iter().skip(shared)).collect()
    };
    layers.iter().map(relative).collect()
}
