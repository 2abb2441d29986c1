//! The submodules that a new clone names.

use std::collections::HashMap;

use crate::git::{self, as_path};
use crate::listing::Listing;
use crate::{Checkout, Error};

#[derive(Debug)]
pub struct Submodule {
    /// From the outermost root, ending in `/`.
    pub prefix: Vec<u8>,
    /// As `.gitmodules` has it, so perhaps relative to its parent's. `None` if that does not name it.
    pub url: Option<String>,
    pub commit: String,
}

impl Checkout {
    /// Those directly inside the repository at `prefix` of a fetched tree, but for any that are marked not to be updated.
    /// This blocks.
    pub fn submodules(&self, prefix: &[u8]) -> Result<Vec<Submodule>, Error> {
        let repository = self.repository(prefix)?;
        if !repository.root.join(".gitmodules").exists() {
            return Ok(Vec::new());
        }
        let listed = git::run(repository.git("config").args(["--blob", "HEAD:.gitmodules", "--list", "-z"]));
        let listed = listed.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
        let settings: HashMap<_, _> = listed.split('\0').filter_map(|record| record.split_once('\n')).collect();
        let sections =
            settings.iter().filter_map(|(key, path)| Some((as_path(path.as_bytes()), key.strip_suffix(".path")?)));
        let sections: HashMap<_, _> = sections.collect();
        let listing = Listing::of(self.root(), &repository, &repository.git_dir)?;
        let submodules = listing.submodules().filter_map(|(path, commit)| {
            let setting = |key| settings.get(&*format!("{}.{key}", sections.get(as_path(path))?)).copied();
            (setting("update") != Some("none")).then(|| Submodule {
                prefix: repository.outer_path([path, b"/"].concat()),
                url: setting("url").map(String::from),
                commit: String::from_utf8_lossy(commit).into(),
            })
        });
        Ok(submodules.collect())
    }
}
