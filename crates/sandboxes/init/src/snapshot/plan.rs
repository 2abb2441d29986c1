//! Decides what a restore does to each path, before anything is changed.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rustix::fs::FileType;
use towline_link::snapshot::{Entry, Kind, Source};

use super::Fallible;
use super::content::{self, Digest, Reader};
use super::index::{Index, is_current, matches_status, parent};
use super::root::{Cursor, Root, cannot};
use super::scan::Scan;
use crate::files::Status;

/// By path, so a folder comes before what is in it.
pub type Plan = BTreeMap<Vec<u8>, Step>;

pub struct Step {
    pub target: Option<Entry>,
    /// Whether what has the name now has to go.
    pub removes: bool,
    pub action: Action,
}

#[derive(PartialEq)]
pub enum Action {
    None,
    /// Makes the folder, file, symlink or FIFO.
    Create,
    /// Gives this path's file another name.
    Link(Vec<u8>),
    /// Sets the attributes of a folder that stays.
    Adjust,
}

/// `wanted` is how the target differs from the index. `None` if it takes a fresh root.
pub fn plan(
    root: &Root,
    index: &Index,
    scan: &Scan,
    mut wanted: BTreeMap<Vec<u8>, Option<Entry>>,
    is_fresh: bool,
) -> Fallible<Option<Plan>> {
    for path in scan.found.keys() {
        wanted.entry(path.clone()).or_insert_with(|| index.get(path).cloned());
    }
    let mut cursor = root.cursor();
    drop_left_out(&mut cursor, index, &mut wanted)?;
    // Their modification times are about to change.
    for folder in BTreeSet::from_iter(wanted.keys().map(|path| parent(path).to_vec())) {
        if let Some(entry) = index.get(&folder) {
            wanted.entry(folder).or_insert_with(|| Some(entry.clone()));
        }
    }

    let mut reader = Reader::default();
    let mut plan = Plan::new();
    for (path, target) in wanted {
        let present = match scan.found.get(&path) {
            Some(found) => found.status,
            None if index.get(&path).is_none() => None,
            None => cursor.status(&path).map_err(cannot("inspect", &path))?,
        };
        let Some(entry) = &target else {
            plan.insert(path, Step { target, removes: present.is_some(), action: Action::None });
            continue;
        };
        let stays = match present {
            Some(status) => is_in_place(&mut cursor, &mut reader, &path, entry, &status)?,
            None => false,
        };
        let action = match (&entry.kind, entry.source) {
            (Kind::Folder, _) if stays => Action::Adjust,
            _ if stays => Action::None,
            (Kind::File, Source::Image) if !is_fresh => return Ok(None),
            // The image itself has changed. The next capture records what it has now.
            (Kind::File, Source::Image) => Action::None,
            _ => Action::Create,
        };
        plan.insert(path, Step { target, removes: present.is_some() && action == Action::Create, action });
    }
    join_links(index, &mut plan);
    Ok(Some(plan))
}

fn is_in_place(
    cursor: &mut Cursor,
    reader: &mut Reader,
    path: &[u8],
    target: &Entry,
    status: &Status,
) -> Fallible<bool> {
    match (&target.kind, target.source) {
        (Kind::Folder, _) => Ok(status.kind == FileType::Directory),
        (_, Source::Image) => Ok(cursor.written_inode(path, status).map_err(cannot("inspect", path))?.is_none()),
        // Otherwise its folder has been dropped.
        (_, Source::LeftOut { .. }) => Ok(true),
        // Reading a file is cheaper than writing it, and it is what a restore that was cut short has left.
        (Kind::File, Source::Written)
            if matches_status(target, status) && status.links == 1 && target.link.is_none() =>
        {
            let Some(folder) = cursor.folder_of(path).map_err(cannot("read", path))? else { return Ok(false) };
            let Some((file, status)) = content::open(folder, path).map_err(cannot("read", path))? else {
                return Ok(false);
            };
            Ok(reader.digest(&file, &status, path)? == Digest { size: target.size, checksum: target.checksum })
        }
        _ => Ok(false),
    }
}

/// Removes from the target each ignored folder that has lost a file which was never stored. Half of a build's output
/// could pass for all of it.
fn drop_left_out(cursor: &mut Cursor, index: &Index, wanted: &mut BTreeMap<Vec<u8>, Option<Entry>>) -> Fallible {
    let mut folders = BTreeSet::new();
    for (path, entry) in wanted.iter() {
        let Some(entry @ Entry { source: Source::LeftOut { depth }, .. }) = entry else { continue };
        let end = memchr::memchr_iter(b'/', path).nth((*depth as usize).saturating_sub(1));
        let folder = &path[..end.unwrap_or(path.len())];
        if !folders.contains(folder)
            && !cursor.status(path).map_err(cannot("inspect", path))?.is_some_and(|status| is_current(entry, &status))
        {
            folders.insert(folder.to_vec());
        }
    }
    for folder in folders {
        let prefix = [&folder[..], b"/"].concat();
        let inside = wanted.range_mut(prefix.clone()..).take_while(|(path, _)| path.starts_with(&prefix));
        inside.for_each(|(_, entry)| *entry = None);
        wanted.extend(index.beneath(&folder).map(|path| (path.to_vec(), None)));
        wanted.insert(folder, None);
    }
    Ok(())
}

/// Of the names of one file, at most one is created. The others are linked to that, or to one that stays.
fn join_links(index: &Index, plan: &mut Plan) {
    let identity = |entry: &Entry| {
        let link = entry.link.filter(|_| entry.source == Source::Written)?;
        Some((link, entry.checksum, entry.size))
    };
    if !plan.values().any(|step| step.target.as_ref().and_then(identity).is_some()) {
        return;
    }
    let untouched = index.iter().filter_map(|(path, entry)| Some((identity(entry)?, path)));
    let untouched = untouched.filter(|(_, path)| !plan.contains_key(&path[..]));
    let mut first_names: HashMap<_, _> = untouched.map(|(identity, path)| (identity, path.to_vec())).collect();
    for (path, step) in plan.iter_mut().filter(|(_, step)| step.action == Action::Create) {
        if let Some(identity) = step.target.as_ref().and_then(identity) {
            let first = first_names.entry(identity).or_insert_with(|| path.clone());
            if first != path {
                step.action = Action::Link(first.clone());
            }
        }
    }
}
