//! A sync: the paths that the user has changed move, in the agent's files and in those that its work is counted from.
//!
//! The files that both have changed came merged, with the upload.

use std::collections::{BTreeMap, BTreeSet};
use std::time::UNIX_EPOCH;

use towline_checkout::apply::sync::Outcome;
use towline_checkout::description::Description;
use towline_link::snapshot::{Entry, Kind};

use super::{Upload, in_version, parent};
use crate::log::{Listing, inside};
use crate::work::{WORKSPACE, working_path};
use crate::{ContentId, Result, Stored, Synced, Version};

/// Of a git folder that the agent has already, only these parts are the user's to add to or replace.
const REFRESHED: [&[u8]; 4] = [b"objects/pack/", b"lfs/", b"towline/", b"info/"];

pub struct Merge {
    pub synced: Synced,
    /// The agent's files, with the user's changes.
    pub version: Version,
    /// How many files the user has changed.
    pub changed_files: u64,
    /// From `/workspace`. Each has the name under which the agent's version lies beside it, if it cannot hold markers.
    pub conflicts: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

/// What git would record of an entry. `None` for a folder.
fn recorded(stored: Option<&Stored>) -> Option<(&Kind, bool, ContentId)> {
    let Stored { entry, content } = stored.filter(|stored| stored.entry.kind != Kind::Folder)?;
    Some((&entry.kind, entry.mode & 0o100 != 0, *content))
}

/// The working files that differ, with what `new` has for each.
fn differences(old: &Listing, new: &Listing) -> BTreeMap<Vec<u8>, Option<Stored>> {
    let paths = old.keys().chain(new.keys()).filter(|path| working_path(path).is_some());
    let changed = paths.filter(|path| recorded(old.get(*path)) != recorded(new.get(*path)));
    changed.map(|path| (path.clone(), new.get(path).filter(|it| it.entry.kind != Kind::Folder).cloned())).collect()
}

/// For a path in a git folder: that folder, ending in `/`, and the rest.
fn in_git_folder(path: &[u8]) -> Option<(&[u8], &[u8])> {
    Some(path.split_at(memchr::memmem::find(path, b"/.git/")? + b"/.git/".len()))
}

impl Upload {
    /// Whether it has the files, commits and settings that `unpacked` has. What is staged is not compared.
    pub async fn is_same_as(&self, unpacked: Version) -> Result<bool> {
        let old = self.listing(unpacked).await?;
        let is_setting = |path: &[u8]| {
            in_git_folder(path).is_some_and(|(_, name)| {
                name == b"packed-refs" || name == b"towline/config" || name.starts_with(b"info/")
            })
        };
        let mut settings = old.keys().chain(self.files.keys()).filter(|path| is_setting(path));
        Ok(differences(&old, &self.files).is_empty()
            && settings.all(|path| recorded(old.get(path)) == recorded(self.files.get(path))))
    }

    /// Appends three versions to `latest`, which has the agent's files: the two of [`Merge::synced`], and the merged files.
    pub async fn merge(mut self, latest: Version, start: Synced) -> Result<(Merge, Description)> {
        self.take_owner(latest).await?;
        let now = self.listing(latest).await?;
        let old = self.listing(start.unpacked).await?;
        let mut users = std::mem::take(&mut self.files);
        let mut changes = differences(&old, &users);
        let changed_files = changes.len() as u64;

        let mut base = self.listing(start.base).await?;
        put_all(&mut base, changes.clone(), &old, &users);

        let mut conflicts = Vec::new();
        let mut beside = None;
        for (outcome, path, result) in std::mem::take(&mut self.merged) {
            if outcome == Outcome::Beside {
                beside = Some((path, result));
                continue;
            }
            let beside = beside.take();
            // The user has not changed it, or ignores it.
            let Some(change) = changes.get_mut(&path) else { continue };
            *change = result;
            if outcome == Outcome::Conflict {
                let shown = |path: &[u8]| path[WORKSPACE.len()..].to_vec();
                conflicts.push((shown(&path), beside.as_ref().map(|(path, _)| shown(path))));
                changes.extend(beside);
            }
        }
        changes.retain(|path, new| recorded(new.as_ref()) != recorded(now.get(path)));
        let rewritten = changes.len() as u64;
        // Or a build would take its output for newer.
        let time = UNIX_EPOCH.elapsed().unwrap_or_default();
        changes.values_mut().flatten().for_each(|it| it.entry.modified = (time.as_secs() as i64, time.subsec_nanos()));
        // The first version has to name all new contents, for them to be kept until the last.
        for (number, stored) in changes.values().flatten().enumerate() {
            users.insert(in_version(format!(".git/towline-merged-{number}")), stored.clone());
        }
        let unpacked = self.append_change(latest, &now, &users, 0).await?;
        let base_version = self.append_change(unpacked, &users, &base, 0).await?;
        let description = self.versions.description(self.account, &self.workspace, unpacked).await?;

        changes.extend(git_changes(&now, &old, &users));
        let mut merged = now;
        put_all(&mut merged, changes, &old, &users);
        let version = self.append_change(base_version, &base, &merged, rewritten).await?;
        let synced = Synced { unpacked, base: base_version };
        Ok((Merge { synced, version, changed_files, conflicts }, description))
    }
}

/// What the agent's git folders get of the user's. Its refs and its index are moved afterwards, by git.
fn git_changes(now: &Listing, old: &Listing, users: &Listing) -> Vec<(Vec<u8>, Option<Stored>)> {
    let has = |listing: &Listing, git_folder: &[u8]| listing.contains_key(&[git_folder, b"HEAD"].concat());
    let mut changes = Vec::new();
    for (path, stored) in users.iter().filter(|(path, _)| working_path(path).is_none()) {
        let Some((git_folder, name)) = in_git_folder(path).filter(|it| !it.1.starts_with(b"towline-merged-")) else {
            continue;
        };
        let is_new = !has(now, git_folder) && !has(old, git_folder);
        if !is_new && name == b"shallow" {
            changes.push(([git_folder, b"towline/shallow"].concat(), Some(stored.clone())));
        } else if is_new || (has(now, git_folder) && REFRESHED.iter().any(|part| name.starts_with(part))) {
            // What the user has not changed stays as the agent has it.
            let is_changed = recorded(old.get(path)) != recorded(Some(stored)) || !now.contains_key(path);
            changes.extend(is_changed.then(|| (path.clone(), Some(stored.clone()))));
        }
    }
    let is_dropped = |path: &&Vec<u8>| in_git_folder(path).is_some_and(|(it, _)| has(old, it) && !has(users, it));
    changes.extend(now.keys().filter(is_dropped).map(|path| (path.clone(), None)));
    changes
}

/// Makes the changes, and keeps the listing a tree. A folder that the user has removed goes once it is empty.
fn put_all(listing: &mut Listing, changes: BTreeMap<Vec<u8>, Option<Stored>>, old: &Listing, users: &Listing) {
    let is_folder = |stored: &Stored| stored.entry.kind == Kind::Folder;
    let mut emptied = BTreeSet::new();
    for (path, new) in changes {
        match &new {
            Some(new) if !is_folder(new) => {
                let replaced: Vec<_> = inside(listing, &path).cloned().collect();
                replaced.iter().for_each(|path| drop(listing.remove(path)));
            }
            Some(_) => {}
            // The agent may have made a folder where the user has removed a file.
            None if listing.get(&path).is_some_and(is_folder) => drop(emptied.insert(path.clone())),
            None => drop(listing.remove(&path)),
        }
        let above = std::iter::successors(parent(&path), |path| parent(path));
        let Some(new) = new else {
            emptied.extend(above.filter(|it| old.contains_key(*it) && !users.contains_key(*it)).map(Vec::from));
            continue;
        };
        for folder in above {
            if !listing.get(folder).is_some_and(is_folder) {
                let entry = Entry { kind: Kind::Folder, mode: 0o755, size: 0, checksum: 0, ..new.entry.clone() };
                listing.insert(folder.into(), Stored { entry, content: ContentId::None });
            }
        }
        listing.insert(path, new);
    }
    for folder in emptied.iter().rev() {
        if inside(listing, folder).next().is_none() && listing.get(folder).is_some_and(is_folder) {
            listing.remove(folder);
        }
    }
}
