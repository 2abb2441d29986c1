//! Turns filetree events into the changes under one folder. Repeated events and snapshots yield no change.

use std::collections::BTreeMap;

use serde::Serialize;
use towline_client::wire::tree::{Event, Node};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    /// It was there when the watch began.
    Present,
    Added,
    Changed,
    Removed,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Entry {
    File { size: Option<u64>, modified: Option<u64> },
    Directory { watched: bool },
    Symlink { target: String },
}

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    pub event: Verb,
    pub path: String,
    #[serde(flatten)]
    pub entry: Entry,
}

type Entries = BTreeMap<Vec<String>, Entry>;

pub struct TreeDiff {
    root: Vec<String>,
    with_git: bool,
    /// None before the first snapshot.
    entries: Option<Entries>,
}

impl TreeDiff {
    pub fn new(root: Vec<String>, with_git: bool) -> Self {
        Self { root, with_git, entries: None }
    }

    pub fn has_root(&self) -> bool {
        self.root.is_empty() || self.entries.as_ref().is_some_and(|entries| entries.contains_key(&self.root))
    }

    pub fn apply(&mut self, event: Event) -> Vec<Change> {
        let mut new = Entries::new();
        // Times are whole seconds, so a file that was written again can look the same.
        let written = matches!(event, Event::Modified { node: Node::File { .. }, .. });
        let at = match event {
            Event::Snapshot { children } => {
                children.iter().for_each(|child| self.collect(vec![child.name().into()], child, &mut new));
                Vec::new()
            }
            Event::Inserted { path, node } | Event::Modified { path, node } => {
                self.collect(path.clone(), &node, &mut new);
                path
            }
            Event::Removed { path } => path,
        };
        let added = if self.entries.is_some() { Verb::Added } else { Verb::Present };
        let entries = self.entries.get_or_insert_default();
        let mut changes = Vec::new();
        let mut note = |event, path: &[String], entry: &Entry| {
            changes.push(Change { event, path: format!("/{}", path.join("/")), entry: entry.clone() });
        };
        let under = entries.range(at.clone()..).map(|(path, _)| path).take_while(|path| path.starts_with(&at));
        for path in under.filter(|path| !new.contains_key(*path)).cloned().collect::<Vec<_>>() {
            entries.remove(&path).inspect(|entry| note(Verb::Removed, &path, entry));
        }
        for (path, entry) in new {
            match entries.get(&path) {
                None => note(added, &path, &entry),
                Some(old) if written || *old != entry => note(Verb::Changed, &path, &entry),
                Some(_) => {}
            }
            entries.insert(path, entry);
        }
        changes
    }

    fn collect(&self, path: Vec<String>, node: &Node, into: &mut Entries) {
        let below = path.strip_prefix(self.root.as_slice());
        let wanted =
            below.map_or(self.root.starts_with(&path), |below| self.with_git || !below.contains(&".git".into()));
        if !wanted {
            return;
        }
        let entry = match node {
            Node::File { size, modified_at, .. } => Entry::File { size: *size, modified: *modified_at },
            Node::Symlink { path, .. } => Entry::Symlink { target: format!("/{}", path.join("/")) },
            Node::Directory { changes, children, .. } => {
                for child in children {
                    self.collect([path.as_slice(), &[child.name().into()]].concat(), child, into);
                }
                Entry::Directory { watched: *changes }
            }
        };
        if below.is_some() {
            into.insert(path, entry);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(name: &str, size: u64) -> Node {
        Node::File { name: name.into(), size: Some(size), created_at: None, modified_at: None }
    }

    fn folder(name: &str, children: Vec<Node>) -> Node {
        Node::Directory { name: name.into(), created_at: None, modified_at: None, changes: true, children }
    }

    #[test]
    fn only_real_changes_under_the_root_show() {
        let mut tree_diff = TreeDiff::new(vec!["w".into()], false);
        let mut check = |event, expected: &[&str]| {
            let changes =
                tree_diff.apply(event).into_iter().map(|change| format!("{:?} {}", change.event, change.path));
            assert_eq!(changes.collect::<Vec<_>>(), expected);
        };
        let snapshot = |children| Event::Snapshot { children: vec![file("outside", 1), folder("w", children)] };
        check(snapshot(vec![file("a", 1), folder(".git", vec![file("HEAD", 1)])]), &["Present /w", "Present /w/a"]);
        let inserted = Event::Inserted { path: vec!["w".into(), "d".into()], node: folder("d", vec![file("b", 1)]) };
        check(inserted.clone(), &["Added /w/d", "Added /w/d/b"]);
        check(inserted, &[]);
        check(snapshot(vec![file("a", 2)]), &["Removed /w/d", "Removed /w/d/b", "Changed /w/a"]);
    }
}
