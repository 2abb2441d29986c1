//! The result of a `prepare` command: what it changed in one workspace, kept so that others can have the same.
//!
//! It is the one version of a workspace of its own. That has each changed path but those of the source files, and under
//! [`SOURCES`] each source file without its content.

use std::time::UNIX_EPOCH;

use towline_link::snapshot::{Entry, Kind, Source};
use towline_wire::api::AccountId;

use crate::brought::Brought;
use crate::log::{self, Listing};
use crate::work::{Pathspec, WORKSPACE, working_path};
use crate::{ContentId, Error, Result, Stored, Version, Versions};

/// No checkpoint has a path that begins so.
const SOURCES: &[u8] = b".towline/";

/// It is shared with the workspaces in which it begins the same, since tools such as Husky install their hooks there.
const GIT_CONFIG: &[u8] = b"workspace/.git/config";

fn is_source(path: &[u8], stored: &Stored, brought: &Brought) -> bool {
    working_path(path).is_some() && stored.entry.source == Source::Written && !brought.holds(path)
}

/// The git folders of the workspace's own repositories, each ending in `/`.
fn git_folders(files: &Listing, brought: &Brought) -> Vec<Vec<u8>> {
    let is_own = |path: &&Vec<u8>| path.starts_with(WORKSPACE) && path.ends_with(b"/.git") && !brought.holds(path);
    files.keys().filter(is_own).map(|path| [&path[..], b"/"].concat()).collect()
}

/// Of those folders only the hooks are, since the rest is each agent's own history.
fn is_shared(path: &[u8], git_folders: &[Vec<u8>]) -> bool {
    git_folders.iter().all(|folder| path.strip_prefix(&folder[..]).is_none_or(|inside| inside.starts_with(b"hooks")))
}

fn unstamped(Stored { entry, content }: Stored) -> Stored {
    Stored { entry: Entry { stamp: None, ..entry }, content }
}

impl Versions {
    /// Bytes that differ whenever the names or the contents of the files that `inputs` match do. Each must match one.
    pub async fn describe_inputs(
        &self,
        account: AccountId,
        workspace: &str,
        version: Version,
        inputs: &[String],
    ) -> Result<Vec<u8>> {
        let brought = self.brought(workspace).await?;
        let mut files = self.beneath(account, workspace, version, WORKSPACE).await?;
        files.retain(|path, stored| stored.entry.kind != Kind::Folder && is_source(path, stored, &brought));
        let mut matched = Vec::new();
        for input in inputs {
            let pathspec = Pathspec::parse(&[input.clone().into()])
                .map_err(|cause| Error::BadPaths(format!("in `prepare.inputs`, {cause}")))?;
            let before = matched.len();
            let found = files.iter().filter(|(path, _)| pathspec.matches(&path[WORKSPACE.len()..]));
            matched.extend(found.map(|(path, Stored { entry, content })| (path, &entry.kind, content)));
            if matched.len() == before {
                return Err(Error::BadPaths(format!(
                    "`prepare.inputs` names {input:?}, which matches none of the files that git tracks or would track: \
                     mend that and start a new agent"
                )));
            }
        }
        Ok(postcard::to_stdvec(&matched).expect("a vector has room"))
    }

    /// Keeps how `after` differs from `before` as the new workspace `result`, and gives the size of those files.
    pub async fn keep_prepared(
        &self,
        account: AccountId,
        workspace: &str,
        [before, after]: [Version; 2],
        result: &str,
    ) -> Result<u64> {
        let brought = self.brought(workspace).await?;
        let mut writer = self.writer(account, result, 0);
        let mut bytes = 0_u64;
        let mut files = self.beneath(account, workspace, before, WORKSPACE).await?;
        let git_folders = git_folders(&files, &brought);
        let is_shared = |path: &[u8]| is_shared(path, &git_folders) || path == GIT_CONFIG;
        for (path, old, new) in self.compare(account, workspace, before, after, is_shared).await? {
            if !old.is_some_and(|old| is_source(&path, &old, &brought)) {
                bytes = bytes.saturating_add(new.as_ref().map_or(0, |new| new.entry.size));
                writer.push(path, new.map(unstamped)).await?;
            }
        }
        files.retain(|path, it| it.entry.kind == Kind::File && (is_source(path, it, &brought) || path == GIT_CONFIG));
        for (path, stored) in files {
            writer.push([SOURCES, &path].concat(), Some(Stored { content: ContentId::None, ..stored })).await?;
        }
        // So that there is a version even if there is nothing else.
        writer.push(SOURCES.into(), None).await?;
        writer.commit(0).await.map(|_| bytes)
    }

    /// Appends a version that has `result` over the files of `latest`. The workspace's own source files stay.
    pub async fn append_prepared(
        &self,
        account: AccountId,
        workspace: &str,
        fence: u64,
        latest: Version,
        result: &str,
    ) -> Result<Version> {
        let log = self.store.version_log(account, result, 1).await??;
        let changes = log::sum(&mut self.reader(account), &log.manifests, |_, _| true, |_| true).await?;
        let brought = self.brought(workspace).await?;
        let mut files = self.listing(account, workspace, latest, |_| true).await?;
        let mut writer = self.writer(account, workspace, fence);

        // A build would take output that was made from another version of a file for newer than this one.
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        for (path, own) in
            files.iter().filter(|(path, it)| it.entry.kind == Kind::File && is_source(path, it, &brought))
        {
            let then = changes.get(&[SOURCES, path].concat()).and_then(Option::as_ref);
            let facts = |Stored { entry, .. }: &Stored| (entry.size, entry.modified, entry.checksum);
            if then.map(facts) != Some(facts(own)) {
                let entry =
                    Entry { modified: (now.as_secs() as i64, now.subsec_nanos()), stamp: None, ..own.entry.clone() };
                writer.push(path.clone(), Some(Stored { entry, content: own.content })).await?;
            }
        }
        let git_folders = git_folders(&files, &brought);
        let then = changes.get(&[SOURCES, GIT_CONFIG].concat()).and_then(Option::as_ref);
        let has_same_config = then.map(|it| it.entry.checksum) == files.get(GIT_CONFIG).map(|it| it.entry.checksum);
        let is_taken = |path: &[u8]| is_shared(path, &git_folders) || (path == GIT_CONFIG && has_same_config);
        for (path, new) in changes.into_iter().filter(|(path, _)| !path.starts_with(SOURCES) && is_taken(path)) {
            let parent = memchr::memrchr(b'/', &path).map(|slash| files.get(&path[..slash]));
            let has_folder = parent.is_none_or(|it| it.is_some_and(|it| it.entry.kind == Kind::Folder));
            let is_own = files.get(&path).is_some_and(|own| is_source(&path, own, &brought));
            match new {
                _ if is_own => {}
                None if files.remove(&path).is_some() => writer.push(path, None).await?,
                Some(new) if has_folder => {
                    files.insert(path.clone(), new.clone());
                    writer.push(path, Some(new)).await?;
                }
                _ => {}
            }
        }
        writer.commit(latest).await
    }
}
