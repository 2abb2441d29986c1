//! The editor's working tree, and the paths of its files here and in the sandbox.

use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use towline_checkout::Checkout;

use super::rpc;
use crate::command::apply::from_root;
use crate::command::launch::checkout_at;

const WORKSPACE: &str = "/workspace";

#[derive(Clone)]
pub struct Tree {
    /// The folder that the editor has open: the root, or one below it.
    pub cwd: PathBuf,
    /// With no symlink in it.
    pub root: PathBuf,
    /// The root as the editor names it. It would take a file by another path for another file.
    named_root: PathBuf,
}

impl Tree {
    pub fn at(cwd: &Path) -> Result<Self> {
        if !cwd.is_absolute() {
            return Err(rpc::invalid(format!("cwd must be an absolute path, and is {cwd:?}")));
        }
        let root = checkout(cwd).map_err(|error| rpc::invalid(format!("{error:#}")))?.root().to_owned();
        let named_root = cwd.ancestors().find(|folder| folder.canonicalize().is_ok_and(|real| real == root));
        Ok(Self { cwd: cwd.into(), named_root: named_root.unwrap_or(&root).into(), root })
    }

    pub fn checkout(&self) -> Result<Checkout> {
        checkout(&self.cwd)
    }

    /// From the root, for a path that is absolute or from the editor's folder.
    pub fn relative(&self, path: &Path) -> Result<PathBuf> {
        from_root(&self.root, &self.cwd.join(path))
    }

    /// Where the agent has its copy of one of the editor's files.
    pub fn in_sandbox(&self, path: &Path) -> Option<PathBuf> {
        Some(Path::new(WORKSPACE).join(self.relative(path).ok()?))
    }

    /// The editor's file for a path that the agent names. `None` outside the workspace.
    pub fn in_editor(&self, path: &str) -> Option<String> {
        let mut whole = PathBuf::new();
        for part in Path::new(WORKSPACE).join(path).components() {
            match part {
                Component::ParentDir => _ = whole.pop(),
                part => whole.push(part),
            }
        }
        // In a sandbox, the tree's own path leads to the workspace too.
        let inside = whole.strip_prefix(&self.root).or_else(|_| whole.strip_prefix(WORKSPACE)).ok()?;
        self.named_root.join(inside).to_str().map(Into::into)
    }
}

fn checkout(cwd: &Path) -> Result<Checkout> {
    checkout_at(cwd, "open one in the editor, or run `git init` there")
}

#[test]
fn only_paths_in_the_workspace_lead_to_the_editors_files() {
    let tree = Tree { cwd: "/link/src".into(), root: "/real".into(), named_root: "/link".into() };
    for inside in ["a", "./b/../a", "/workspace/a", "/real/a"] {
        assert_eq!(tree.in_editor(inside).as_deref(), Some("/link/a"), "{inside}");
    }
    for outside in ["../etc/passwd", "/workspace/../etc", "/workspace2/a", "/tmp/a"] {
        assert_eq!(tree.in_editor(outside), None, "{outside}");
    }
}
