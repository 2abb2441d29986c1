//! "This repository": the names under which the server knows the one that a command is run in.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Result;
use towline_checkout::Checkout;
use towline_client::Listing;

use crate::print::{self, Line, Tone};

/// The server's limit on the repositories that one list is filtered by.
const NAMES_MAX: usize = 16;
/// The server's limit on `uploadedFrom`.
const FOLDER_BYTES_MAX: usize = 2_048;

pub struct Repository {
    /// This working tree's folder, then the remotes.
    own: Vec<String>,
    /// The folders of the repository's other worktrees.
    worktrees: Vec<String>,
}

/// What a start says of its upload's source. It is the same from any subfolder, and through any symlink.
pub fn uploaded_from(checkout: &Checkout) -> String {
    folder_name(checkout.root())
}

/// A path that is too long keeps its end, which tells it from its neighbours.
fn folder_name(folder: &Path) -> String {
    let name = folder.to_string_lossy();
    match name.len().saturating_sub(FOLDER_BYTES_MAX) {
        0 => name.into(),
        over => format!("/…{}", &name[name.ceil_char_boundary(over + "/…".len())..]),
    }
}

impl Repository {
    /// The one that encloses `folder`, if any does.
    pub fn at(folder: &Path) -> Result<Option<Self>> {
        let checkout = match Checkout::find(folder) {
            Err(towline_checkout::Error::NotARepository(_)) => return Ok(None),
            found => found?,
        };
        let mut own = vec![uploaded_from(&checkout)];
        let remotes = git(checkout.root(), &["remote", "--verbose"]);
        for name in remotes.lines().filter_map(|line| line.split_whitespace().nth(1)).flat_map(remote_names) {
            if !own.contains(&name) {
                own.push(name);
            }
        }
        let listed = git(checkout.root(), &["worktree", "list", "--porcelain"]);
        let folders = listed.lines().filter_map(|line| line.strip_prefix("worktree ")).map(Path::new);
        let names = folders.map(|folder| folder_name(&folder.canonicalize().unwrap_or_else(|_| folder.into())));
        let worktrees = names.filter(|name| *name != own[0]).collect();
        Ok(Some(Self { own, worktrees }))
    }

    /// Every agent of the repository, as far as one list can name its worktrees and remotes.
    pub fn narrow(&self, listing: Listing) -> Listing {
        let names = [&self.own[..], &self.worktrees].concat();
        if let Some(left_out) = names.get(NAMES_MAX..).filter(|rest| !rest.is_empty()) {
            let text = format!(
                "A list takes {NAMES_MAX} worktrees and remotes. Name the others with --repository: {}",
                left_out.join(", ")
            );
            print::note(&Line::of(Tone::Warning, text));
        }
        names.iter().take(NAMES_MAX).fold(listing, |listing, name| listing.repository(name))
    }

    /// The agents of this working tree and of the remotes, and then those of the other worktrees.
    pub fn nearest_first(&self) -> [Vec<Listing>; 2] {
        let listing = |names: &[String]| names.iter().fold(Listing::default(), |all, name| all.repository(name));
        [&self.own, &self.worktrees].map(|names| names.chunks(NAMES_MAX).map(listing).collect())
    }
}

/// What git prints, which is nothing if it fails.
fn git(root: &Path, arguments: &[&str]) -> String {
    let mut git = Command::new("git");
    // In a hook, these would name the hook's repository.
    git.env_remove("GIT_DIR").env_remove("GIT_COMMON_DIR").env_remove("GIT_WORK_TREE");
    let output = git.arg("-C").arg(root).args(arguments).stdin(Stdio::null()).output();
    output.map(|output| String::from_utf8_lossy(&output.stdout).into()).unwrap_or_default()
}

/// How an agent that cloned this remote may name it: by its https URL, with no login, or as `owner/name` on GitHub.
/// A folder gives none, since the agents that were started there belong to another working tree.
pub fn remote_names(remote: &str) -> Vec<String> {
    let (is_https, parts) = match remote.split_once("://") {
        Some((scheme, rest)) => (scheme.eq_ignore_ascii_case("https"), rest.split_once('/')),
        None => (false, remote.split_once(':').filter(|(host, _)| !host.contains('/'))),
    };
    let Some((authority, path)) = parts.filter(|(authority, _)| !authority.is_empty()) else { return Vec::new() };
    let address = authority.rsplit('@').next().unwrap_or_default().to_lowercase();
    // The port of ssh is not that of https.
    let host = if is_https { address.trim_end_matches(":443") } else { address.split(':').next().unwrap_or_default() };
    let path = path.trim_matches('/').trim_end_matches(".git");
    let url = format!("https://{host}/{path}");
    match host {
        "github.com" => vec![path.into()],
        // GitHub Enterprise, or an alias in ssh's configuration.
        _ if host.contains("github") => vec![path.into(), url],
        _ => vec![url],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_is_named_as_an_agent_would_name_it_and_never_with_its_login() {
        for remote in ["git@github.com:o/n.git", "https://me:secret@GitHub.com/o/n/", "ssh://git@github.com:22/o/n"] {
            assert_eq!(remote_names(remote), ["o/n"]);
        }
        assert_eq!(remote_names("github-work:o/n"), ["o/n", "https://github-work/o/n"]);
        assert_eq!(remote_names("git@example.com:o/n.git"), ["https://example.com/o/n"]);
        assert_eq!(remote_names("https://example.com:8443/a/b/c.git"), ["https://example.com:8443/a/b/c"]);
        assert!(["/srv/a:b", "../n", "file:///srv/n"].iter().all(|remote| remote_names(remote).is_empty()));
    }

    #[test]
    fn a_very_long_folder_keeps_its_end() {
        let name = folder_name(Path::new(&format!("{}/end", "/é".repeat(800))));
        assert!(name.len() <= FOLDER_BYTES_MAX && name.starts_with('/') && name.ends_with("/end"));
    }
}
