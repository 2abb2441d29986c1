//! The flags for what a new agent finds around it: its image, its network, and the folders that it is lent or given.

use std::path::{Path, PathBuf};

use towline_client::wire::api::Mount;
use towline_client::wire::endpoint::Network;

#[derive(Clone, clap::Args)]
pub struct SandboxFlags {
    /// One of `towline image ls`, or else a reference to pull, such as node:22 [default: host, this machine's tools]
    #[arg(long, value_name = "NAME", help_heading = "Sandbox")]
    pub image: Option<String>,
    /// What it may reach: public, none, or a list such as example.com,*.example.org [default: public]
    #[arg(long, value_name = "HOSTS", value_parser = towline_project::network, help_heading = "Sandbox")]
    pub network: Option<Network>,
    /// Lend a folder of the server's machine, read-only, at DST or at the same path. For the owner
    #[arg(long = "mount", value_name = "SRC[:DST]", value_parser = mount, help_heading = "Sandbox")]
    pub mounts: Vec<Mount>,
    /// Give it a copy of this ignored file or folder too, besides node_modules, .venv, venv and vendor
    #[arg(long, value_name = "PATH", conflicts_with_all = ["empty", "repository"], help_heading = "Sandbox")]
    pub bring: Vec<PathBuf>,
    /// Bring no ignored path but those of --bring
    #[arg(long, help_heading = "Sandbox")]
    pub no_bring: bool,
}

fn mount(text: &str) -> Result<Mount, String> {
    mount_from(Path::new(""), text)
}

/// Parses `--mount`, as if it were given in `folder`.
pub fn mount_from(folder: &Path, text: &str) -> Result<Mount, String> {
    let text = text.trim();
    if text.ends_with(":rw") {
        return Err("a mount is read-only: leave out :rw, and fetch results with `towline cp`".into());
    }
    let text = text.strip_suffix(":ro").unwrap_or(text);
    let (source, target) = text.split_once(':').map_or((text, None), |(source, target)| (source, Some(target)));
    let source = Path::new(source.trim());
    let at_home = source.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    let source = at_home.as_deref().unwrap_or(source);
    let target = target.map(|target| Path::new(target.trim()));
    if target.is_some_and(Path::is_relative) {
        return Err("DST must be an absolute path, such as /data".into());
    }
    // The server has another working directory. An absolute path may be on another machine, so it is left to the server.
    let source = if source.is_relative() {
        folder.join(source).canonicalize().map_err(|error| error.to_string())?
    } else {
        source.into()
    };
    let tidy = |path: &Path| path.components().collect::<PathBuf>().to_string_lossy().into_owned();
    Ok(Mount { source: tidy(&source), target: target.map(tidy) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_taken_as_people_write_it() {
        assert_eq!(
            mount(" /srv//data/:/data/:ro "),
            Ok(Mount { source: "/srv/data".into(), target: Some("/data".into()) })
        );
        assert_eq!(Path::new(&mount("./").unwrap().source), std::env::current_dir().unwrap());
        assert!(["/a:b", "/a:", "/a:/b:rw", "", "missing"].iter().all(|text| mount(text).is_err()));
    }
}
