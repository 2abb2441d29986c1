//! Asks a sandbox for its workspace's files, without the ignored ones.

use std::collections::HashSet;

use anyhow::{Result, bail};
use futures_util::TryStreamExt;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use towline_client::Container;
use towline_client::wire::api::{AgentId, ExecRequest};
use towline_client::wire::endpoint::Attach;
use towline_client::wire::tree::{Event, Node};

use super::paths::Paths;
use crate::link::Link;

/// Each record is a letter for the file's state, a space and its path. Only tracked files can be listed in submodules.
const GIT_LISTING: &str =
    "git ls-files -zt --recurse-submodules && git ls-files -zt --others --deleted --exclude-standard";
const LISTING_SECONDS_MAX: u64 = 30;
/// How much of a `.gitignore` is read, and how many of them, where git cannot be asked.
const RULES_BYTES_MAX: usize = 64 << 10;
const RULE_FILES_MAX: usize = 1000;

pub async fn list(link: Link, id: AgentId) -> Result<Paths> {
    let request = &ExecRequest::script(GIT_LISTING).within_seconds(LISTING_SECONDS_MAX);
    match link.retry(|client| async move { client.exec(id, request).await }).await {
        Ok(listed) if listed.exit_code == 0 => {
            let parse = move || from_git(&listed.stdout, listed.left_out_bytes.is_some());
            Ok(tokio::task::spawn_blocking(parse).await?)
        }
        // The image has no git, or the workspace is no repository. Any other cause fails this too.
        _ => from_filetree(&link.attach(&Attach::new(id)).await?).await,
    }
}

fn from_git(listing: &str, is_cut: bool) -> Paths {
    let records = || listing.split_inclusive('\0').filter_map(|record| record.strip_suffix('\0')?.split_once(' '));
    // Deleted, or outside a sparse checkout.
    let absent: HashSet<_> = records().filter(|(state, _)| matches!(*state, "R" | "S")).map(|(_, path)| path).collect();
    Paths::new(records().map(|(_, path)| path).filter(|path| !absent.contains(path)), is_cut)
}

async fn from_filetree(container: &Container) -> Result<Paths> {
    let Some(Event::Snapshot { children }) = container.filetree().try_next().await? else {
        bail!("the sandbox sent no list of its files")
    };
    let workspace = children.iter().find(|node| node.name() == "workspace");
    // Each folder that is still to be read, with the indices of the rules that hold in it.
    let mut folders: Vec<_> = workspace.map(|node| (String::new(), node, Vec::new())).into_iter().collect();
    let mut rules = Vec::new();
    let mut files = Vec::new();
    while let Some((folder, node, mut holding)) = folders.pop() {
        let Node::Directory { children, .. } = node else { continue };
        if rules.len() < RULE_FILES_MAX && children.iter().any(|child| child.name() == ".gitignore") {
            holding.push(rules.len());
            rules.push(ignore_rules(container, &folder).await);
        }
        for child in children.iter().filter(|child| child.name() != ".git") {
            let path = format!("{folder}{}", child.name());
            let is_folder = matches!(child, Node::Directory { .. });
            let mut verdicts =
                holding.iter().rev().map(|&index| rules[index].matched(format!("/workspace/{path}"), is_folder));
            match verdicts.find(|verdict| !verdict.is_none()) {
                Some(verdict) if verdict.is_ignore() => {}
                _ if is_folder => folders.push((path + "/", child, holding.clone())),
                _ => files.push(path),
            }
        }
    }
    Ok(Paths::new(files.iter().map(String::as_str), false))
}

/// As for git, a file that cannot be read and a line that is no pattern ignore nothing.
async fn ignore_rules(container: &Container, folder: &str) -> Gitignore {
    let mut content = container.read(format!("/workspace/{folder}.gitignore").as_str());
    let mut text = Vec::new();
    while text.len() < RULES_BYTES_MAX
        && let Ok(Some(bytes)) = content.try_next().await
    {
        text.extend(bytes.iter().take(RULES_BYTES_MAX - text.len()));
    }
    let mut rules = GitignoreBuilder::new(format!("/workspace/{folder}"));
    for line in crate::typed::clean(&String::from_utf8_lossy(&text)).lines() {
        let _ = rules.add_line(None, line);
    }
    rules.build().unwrap_or_else(|_| Gitignore::empty())
}
