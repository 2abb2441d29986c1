//! Finds an agent that the owner has installed, and the least that a sandbox must be lent to run it.

use std::path::{Path, PathBuf};

#[derive(Debug, PartialEq)]
pub(crate) struct Installed {
    pub command: Vec<String>,
    pub lend: Vec<PathBuf>,
}

impl Installed {
    pub fn in_sandbox(command: &[&str]) -> Self {
        Self { command: command.iter().map(|word| word.to_string()).collect(), lend: Vec::new() }
    }

    /// The program is run by its real path, so the folder of `PATH` that links to it, with whatever else is there, stays
    /// out of the sandbox.
    pub fn find(command: &[&str], variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let path = variable("PATH")?;
        let which = |name: &str| {
            let folders = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
            folders.filter_map(|folder| folder.join(name).canonicalize().ok()).find(|program| program.is_file())
        };
        let program = which(command[0])?;
        let packages = program.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
        let mut found = Self::in_sandbox(command);
        let mut lend = vec![packages.unwrap_or(&program).to_owned()];
        found.command[0] = program.to_str()?.into();
        if program.extension().is_some_and(|extension| ["js", "mjs", "cjs"].iter().any(|script| extension == *script))
            && let Some(node) = which("node")
        {
            found.command.insert(0, node.to_str()?.into());
            // Its whole prefix, for its libraries and npm, unless the user's own files are there too.
            let private = variable("HOME").map(|home| Path::new(&home).join(".local"));
            let is_its_own = |prefix: &&Path| {
                prefix.join("include/node").is_dir()
                    && private.as_ref().is_some_and(|private| !private.starts_with(prefix))
            };
            lend.push(node.ancestors().nth(2).filter(is_its_own).unwrap_or(&node).to_owned());
        }
        let is_seen_anyway = |path: &PathBuf| {
            path.starts_with("/usr") || lend.iter().any(|other| other != path && path.starts_with(other))
        };
        found.lend = lend.iter().filter(|path| !is_seen_anyway(path)).cloned().collect();
        Some(found)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_package_is_lent_without_the_folder_that_links_to_it() {
        let home = tempfile::tempdir().unwrap();
        let at = |path: &str| home.path().canonicalize().unwrap().join(path);
        for file in [
            ".local/lib/node_modules/a/node_modules/b/cli.js",
            ".local/bin/node",
            ".local/include/node/v8.h",
            ".local/bin/plain",
        ] {
            fs::create_dir_all(at(file).parent().unwrap()).unwrap();
            fs::write(at(file), "").unwrap();
        }
        std::os::unix::fs::symlink("../lib/node_modules/a/node_modules/b/cli.js", at(".local/bin/agent")).unwrap();
        let text = |path| at(path).to_str().unwrap().to_owned();
        let find =
            |command| Installed::find(command, |name| Some(text(if name == "PATH" { ".local/bin" } else { "" })));

        let command =
            vec![text(".local/bin/node"), text(".local/lib/node_modules/a/node_modules/b/cli.js"), "acp".into()];
        let lend = vec![at(".local/lib/node_modules"), at(".local/bin/node")];
        assert_eq!(find(&["agent", "acp"]), Some(Installed { command, lend }));
        assert_eq!(find(&["plain"]).unwrap().lend, [at(".local/bin/plain")]);
        assert_eq!(find(&["absent"]), None);
    }
}
