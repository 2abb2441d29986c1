//! Turns a walk into encoded nodes, watching each folder on the way.
//!
//! Nodes are encoded as they are met, because a tree of values would take five times the memory.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};
use std::sync::OnceLock;

use rustix::fs::FileType;
use serde::Serialize;
use towline_wire::Failure;
use towline_wire::tree::{DEPTH_MAX, Node};

use super::links::Links;
use super::watches::{Watch, Watches};
use crate::files::{Status, Step, Time, Walk, is_staged_name};
use towline_link::protocol::EVENT_BYTES_MAX;

/// Leaves room in an event for its own path, at the greatest depth and with the longest names.
const NODES_BYTES_MAX: usize = EVENT_BYTES_MAX - (256 << 10);

/// The ids of [`Config::mounts`](crate::Config::mounts), which are part of the tree.
pub static OWN_MOUNTS: OnceLock<Vec<u64>> = OnceLock::new();

#[derive(Default)]
pub struct Nodes {
    pub count: u64,
    pub bytes: Vec<u8>,
}

impl Nodes {
    /// `empty` is the encoding of a value that ends in an empty list, which these nodes then fill.
    pub fn inside(self, mut empty: Vec<u8>) -> Vec<u8> {
        empty.pop();
        empty.extend(encode(&self.count));
        let mut bytes = self.bytes;
        bytes.splice(..0, empty);
        bytes
    }

    fn push(&mut self, node: Vec<u8>) {
        self.count += 1;
        if self.bytes.is_empty() {
            self.bytes = node;
        } else {
            self.bytes.extend(node);
        }
    }
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("events have only sized parts")
}

/// The components of an absolute path, with `..` resolved as text.
pub fn components(path: &Path) -> Vec<String> {
    let mut names = Vec::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => names.push(name.to_string_lossy().into_owned()),
            Component::ParentDir => drop(names.pop()),
            _ => {}
        }
    }
    names
}

fn is_foreign_mount(status: &Status) -> bool {
    status.is_mount && !OWN_MOUNTS.get().is_some_and(|own| own.contains(&status.mount))
}

pub fn is_left_out(depth: usize, name: &OsStr) -> bool {
    is_staged_name(name) || (depth == 1 && matches!(name.as_bytes(), b"proc" | b"sys" | b"dev"))
}

/// The top-level entries of `walk`, which starts in the folder `base` with the watch `watch`.
pub fn scan(
    mut walk: Walk,
    base: &Path,
    mut watch: Option<Watch>,
    watches: &mut Watches,
    links: &mut Links,
) -> Result<Nodes, Failure> {
    let base_depth = base.iter().count() - 1;
    let mut nodes = Nodes::default();
    // For each folder that is being listed: its own node, and the siblings and watch to go back to.
    let mut open = Vec::new();
    let mut total_bytes = 0;
    while let Some(step) = walk.step() {
        let Step::Entry(status) = step else {
            let Some((folder, siblings, parent_watch)) = open.pop() else { break };
            let folder = std::mem::replace(&mut nodes, siblings).inside(folder);
            nodes.push(folder);
            watch = parent_watch;
            continue;
        };
        let depth = base_depth + walk.depth();
        if is_foreign_mount(&status) || is_left_out(depth, walk.name()) {
            continue;
        }
        let node = if status.kind == FileType::Directory {
            let name = walk.name().to_string_lossy().into_owned();
            let path = base.join(walk.path());
            let mut own_watch = None;
            let listed =
                depth < DEPTH_MAX && walk.descend_after(|folder| own_watch = watches.add(folder, &path)).is_ok();
            let (created_at, modified_at) = times(&status);
            let changes = listed && own_watch.is_some();
            let node = encode(&Node::Directory { name, created_at, modified_at, changes, children: Vec::new() });
            total_bytes += node.len() + size_of::<u32>();
            if listed {
                open.push((node, std::mem::take(&mut nodes), std::mem::replace(&mut watch, own_watch)));
                None
            } else {
                Some(node)
            }
        } else {
            if let (FileType::RegularFile, Some(watch)) = (status.kind, watch) {
                links.note(&status, watch, walk.name());
            }
            leaf(&walk, base, &status).map(|node| encode(&node)).inspect(|node| total_bytes += node.len())
        };
        if let Some(node) = node {
            nodes.push(node);
        }
        if total_bytes > NODES_BYTES_MAX {
            let limit = EVENT_BYTES_MAX >> 20;
            let error = format!("the filetree is over {limit} MiB: delete files, or keep them in a mounted volume");
            return Err(Failure::new("limit", error));
        }
    }
    Ok(nodes)
}

/// FIFOs, sockets and devices show as files with no size.
fn leaf(walk: &Walk, base: &Path, status: &Status) -> Option<Node> {
    let name = walk.name().to_string_lossy().into_owned();
    let (created_at, modified_at) = times(status);
    if status.kind != FileType::Symlink {
        let size = (status.kind == FileType::RegularFile).then_some(status.size);
        return Some(Node::File { name, size, created_at, modified_at });
    }
    let target = rustix::fs::readlinkat(walk.folder().ok()?, walk.name(), Vec::new()).ok()?;
    let path = components(&base.join(walk.path().parent()?).join(OsStr::from_bytes(target.as_bytes())));
    Some(Node::Symlink { name, path, created_at, modified_at })
}

fn times(status: &Status) -> (Option<u64>, Option<u64>) {
    let seconds = |(seconds, _): Time| u64::try_from(seconds).ok();
    (status.created.and_then(seconds), seconds(status.modified))
}
