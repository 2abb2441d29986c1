//! A working tree that comes as an archive and goes straight into the log, not by way of a sandbox.
//!
//! So an archive can build on one that is stored already, and can be merged with an agent's files.

mod archive;
mod merge;

use std::collections::BTreeSet;

use tokio::io::AsyncRead;
use towline_checkout::apply::sync::{MERGED_PATH, Outcome, decode_merged};
use towline_checkout::manifest::{DELTA_PATH, Totals, decode_delta};
use towline_link::snapshot::{Kind, LISTING_BYTES_MAX, Source, listed_bytes};
use towline_wire::api::AccountId;

pub use self::merge::Merge;
use crate::log::Listing;
use crate::work::WORKSPACE;
use crate::{Error, Result, Stored, Version, VersionWriter, Versions};

/// What an entry is assumed to take on disk beyond its content.
const ENTRY_OVERHEAD_BYTES: u64 = 4096;

/// A tree whose contents have been received. Nothing of it is kept unless it is appended.
pub struct Upload {
    versions: Versions,
    account: AccountId,
    workspace: String,
    fence: u64,
    /// It has the contents that are new.
    writer: Option<VersionWriter>,
    /// By their paths in a version.
    files: Listing,
    /// For a sync: what each path that the agent has changed is to become.
    merged: Vec<(Outcome, Vec<u8>, Option<Stored>)>,
}

fn bad(cause: impl std::fmt::Display) -> Error {
    Error::BadArchive(cause.to_string())
}

fn in_version(path: impl AsRef<[u8]>) -> Vec<u8> {
    [WORKSPACE, path.as_ref()].concat()
}

/// `None` for what is directly in `/workspace`.
fn parent(path: &[u8]) -> Option<&[u8]> {
    Some(&path[..memchr::memrchr(b'/', path).filter(|&slash| slash >= WORKSPACE.len())?])
}

impl Versions {
    /// Reads a plain tar for `workspace`. With `base`, the tar has only what differs from the first files of that
    /// workspace. The whole tree must fit in `disk_bytes`.
    pub async fn receive(
        &self,
        account: AccountId,
        workspace: &str,
        fence: u64,
        base: Option<&str>,
        disk_bytes: u64,
        archive: impl AsyncRead + Unpin,
    ) -> Result<Upload> {
        let mut writer = self.writer(account, workspace, fence);
        let earlier = async {
            let Some(base) = base else { return Ok(Listing::new()) };
            let unpacked = self.record(base).await?.and_then(|record| record.unpacked);
            self.uploaded(account, base, unpacked.ok_or(Error::NoVersion)?).await
        };
        // All of the archive is read in any case, so that its sender is there to hear a refusal.
        let (earlier, sent) = tokio::join!(earlier, archive::read(archive, &mut writer, disk_bytes));
        let archive::Contents { files: mut sent, mut lists } = sent?;
        let mut files = earlier.map_err(|_| bad("the first files of the agent that it builds on are not stored"))?;

        let mut merged = Vec::new();
        let list = lists.remove(MERGED_PATH).unwrap_or_default();
        for (number, (outcome, path)) in
            decode_merged(&list).ok_or_else(|| bad("its merges make no sense"))?.into_iter().enumerate()
        {
            let result = sent.remove(&in_version(format!("{MERGED_PATH}-{number}")));
            merged.push((outcome, archive::checked_path(path)?, result));
        }
        let delta = lists.remove(DELTA_PATH);
        let expected = match (base, delta.as_deref().and_then(decode_delta)) {
            (Some(_), Some((totals, gone))) => {
                gone.for_each(|path| drop(files.remove(&in_version(path))));
                Some(totals)
            }
            (None, _) if delta.is_none() => None,
            _ => return Err(bad(format!("`base` and a valid {DELTA_PATH} go together"))),
        };
        files.extend(sent);
        check(&mut files, expected, disk_bytes)?;
        Ok(Upload {
            versions: self.clone(),
            account,
            workspace: workspace.into(),
            fence,
            writer: Some(writer),
            files,
            merged,
        })
    }

    /// What a version has in `/workspace`, without what was brought.
    pub(crate) async fn uploaded(&self, account: AccountId, workspace: &str, version: Version) -> Result<Listing> {
        let mut listing = self.beneath(account, workspace, version, WORKSPACE).await?;
        self.brought(workspace).await?.remove_from(&mut listing);
        Ok(listing)
    }
}

/// Also drops what tied the entries to another sandbox.
fn check(files: &mut Listing, expected: Option<Totals>, disk_bytes: u64) -> Result<()> {
    let mut totals = Totals::default();
    let mut listed = 0;
    let mut folders = BTreeSet::new();
    for (path, Stored { entry, .. }) in files {
        let shown = || String::from_utf8_lossy(&path[WORKSPACE.len()..]);
        if entry.source != Source::Written || !parent(path).is_none_or(|parent| folders.contains(parent)) {
            return Err(bad(format!("it lacks {}, or the folder of that", shown())));
        }
        folders.extend((entry.kind == Kind::Folder).then_some(&path[..]));
        (entry.stamp, entry.link) = (None, None);
        listed += listed_bytes(path, Some(entry));
        let is_file = u64::from(entry.kind == Kind::File);
        totals = totals.add(is_file * entry.size, is_file * entry.modified.0 as u64);
    }
    if expected.is_some_and(|expected| expected != totals) {
        return Err(bad("it does not fit the first files of the agent that it builds on: send all of them"));
    }
    if listed > LISTING_BYTES_MAX || totals.bytes.saturating_add(totals.entries * ENTRY_OVERHEAD_BYTES) > disk_bytes {
        return Err(archive::too_large(disk_bytes));
    }
    Ok(())
}

impl Upload {
    /// Whether a file of one of these names is anywhere in it.
    pub fn has_any(&self, names: &[&str]) -> bool {
        let is_named =
            |path: &[u8], name: &str| path.strip_suffix(name.as_bytes()).is_some_and(|it| it.ends_with(b"/"));
        !names.is_empty() && self.files.keys().any(|path| names.iter().any(|name| is_named(path, name)))
    }

    /// Appends a version that has these files in place of all that `latest` has in `/workspace`, but for what was brought.
    pub async fn append(mut self, latest: Version) -> Result<Version> {
        self.take_owner(latest).await?;
        let before = self.listing(latest).await?;
        let files = std::mem::take(&mut self.files);
        self.append_change(latest, &before, &files, 0).await
    }

    async fn listing(&self, version: Version) -> Result<Listing> {
        self.versions.uploaded(self.account, &self.workspace, version).await
    }

    /// Gives all to the user whom the sandbox runs as, who owns `/workspace` in `version`.
    async fn take_owner(&mut self, version: Version) -> Result<()> {
        let folder = WORKSPACE[..WORKSPACE.len() - 1].to_vec();
        let found = self.versions.lookup(self.account, &self.workspace, version, [folder].into()).await?;
        let owner = found.values().next().map_or((0, 0), |folder| (folder.entry.uid, folder.entry.gid));
        for Stored { entry, .. } in self.files.values_mut().chain(self.merged.iter_mut().flat_map(|it| &mut it.2)) {
            (entry.uid, entry.gid) = owner;
        }
        Ok(())
    }

    /// Appends the version that turns `before`, which `latest` has, into `after`.
    async fn append_change(
        &mut self,
        latest: Version,
        before: &Listing,
        after: &Listing,
        changed_files: u64,
    ) -> Result<Version> {
        let new_writer = || self.versions.writer(self.account, &self.workspace, self.fence);
        let mut writer = self.writer.take().unwrap_or_else(new_writer);
        let brought = self.versions.brought(&self.workspace).await?;
        for gone in before.keys().filter(|path| !after.contains_key(*path) && !brought.needs(path)) {
            writer.push(gone.clone(), None).await?;
        }
        for (path, stored) in after.iter().filter(|(path, stored)| before.get(*path) != Some(stored)) {
            writer.push(path.clone(), Some(stored.clone())).await?;
        }
        writer.set_tally(crate::Tally { changed_files, left_out_bytes: 0 });
        writer.commit(latest).await
    }
}
