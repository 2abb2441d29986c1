//! Which branches and tags come along: the current branch, the default one, and the tags in their histories.

use std::collections::BTreeMap;

use crate::Error;
use crate::description::{first_word, id};
use crate::git;
use crate::repository::Repository;

pub const ORIGIN_HEAD: &str = "refs/remotes/origin/HEAD";
const LOCAL: &[u8] = b"refs/heads/";
const REMOTE: &[u8] = b"refs/remotes/origin/";

/// Tried in order where `origin` does not say which branch is the default.
const USUAL_DEFAULTS: [&[u8]; 4] = [b"main", b"master", b"trunk", b"develop"];

pub struct Refs {
    /// HEAD's. `None` before the first commit.
    pub commit: Option<String>,
    /// The default branch's commit, or else HEAD's. Its history is the least likely to be rewritten.
    pub trunk: Option<String>,
    /// Full names and ids.
    pub users: Vec<(Vec<u8>, String)>,
    /// The full name of the branch that HEAD is on in the archive.
    head: Option<Vec<u8>>,
    /// The full name of the default branch of `origin`.
    remote_default: Option<Vec<u8>>,
}

impl Refs {
    /// With `branch`, HEAD is on a new branch of that full name.
    pub fn read(repository: &Repository, branch: Option<&String>) -> Result<Self, Error> {
        let target_of = |name| git::ask(repository.git("symbolic-ref").args(["--quiet", name]));
        let commit = repository.resolve("HEAD")?;
        let current = target_of("HEAD")?;
        let mut branches = list(repository, &["refs/heads".into(), "refs/remotes/origin".into()])?;
        let remote_default = target_of(ORIGIN_HEAD)?.filter(|name| branches.contains_key(name));
        let preferred = git::ask(repository.git("config").args(["--get", "init.defaultBranch"]))?;
        let candidates = remote_default.iter().filter_map(|name| name.strip_prefix(REMOTE));
        let default = candidates.chain(preferred.as_deref()).chain(USUAL_DEFAULTS).find_map(|name| {
            let id = [LOCAL, REMOTE].into_iter().find_map(|folder| branches.get(&[folder, name].concat()))?;
            Some((name, id.clone()))
        });
        if let Some((name, id)) = &default {
            // One who has never checked it out still compares with it.
            branches.insert([LOCAL, name].concat(), id.clone());
        }

        let names = [current.as_deref().and_then(|name| name.strip_prefix(LOCAL)), default.as_ref().map(|it| it.0)];
        let names = names.into_iter().flatten().flat_map(|name| [LOCAL, REMOTE].map(|folder| [folder, name].concat()));
        let mut users: Vec<(Vec<u8>, String)> = Vec::new();
        for (name, id) in names.filter_map(|name| branches.remove_entry(&name)) {
            let mut taken = users.iter().map(|(name, _)| &name[..]).chain(branch.map(String::as_bytes));
            if !taken.any(|other| is_within(other, &name) || is_within(&name, other)) {
                users.push((name, id));
            }
        }
        let tips = commit.iter().chain(users.iter().map(|(_, id)| id));
        let mut merged: Vec<_> = tips.map(|id| format!("--merged={id}")).collect();
        if !merged.is_empty() {
            merged.push("refs/tags".into());
            users.extend(list(repository, &merged)?);
        }
        let trunk = default.map(|(_, id)| id).filter(|id| users.iter().any(|it| it.1 == *id)).or(commit.clone());
        let head = branch.map(|name| name.as_bytes().into()).or(current);
        Ok(Self { commit, trunk, users, head, remote_default })
    }

    pub fn head_file(&self) -> Vec<u8> {
        match (&self.head, &self.commit) {
            (Some(name), _) => [b"ref: ", &name[..], b"\n"].concat(),
            (None, commit) => format!("{}\n", commit.as_deref().unwrap_or_default()).into(),
        }
    }

    /// The content of [`ORIGIN_HEAD`].
    pub fn origin_head(&self) -> Option<Vec<u8>> {
        let name = self.remote_default.as_ref().filter(|name| self.users.iter().any(|(other, _)| other == *name))?;
        Some([b"ref: ", &name[..], b"\n"].concat())
    }

    /// The content of `packed-refs`.
    pub fn packed(&self) -> Vec<u8> {
        let users = self.users.iter().map(|(name, id)| (name, id));
        let all: BTreeMap<_, _> = users.chain(self.head.as_ref().zip(self.commit.as_ref())).collect();
        all.into_iter().flat_map(|(name, id)| [id.as_bytes(), b" ", name, b"\n"].concat()).collect()
    }

    /// The ids from which the history is reached.
    pub fn tips(&self) -> impl Iterator<Item = String> {
        self.commit.iter().chain(self.users.iter().map(|(_, id)| id)).cloned()
    }
}

/// Git cannot have both `a` and `a/b`.
fn is_within(outer: &[u8], inner: &[u8]) -> bool {
    matches!(inner.strip_prefix(outer), Some([] | [b'/', ..]))
}

/// Ids by full name.
fn list(repository: &Repository, arguments: &[String]) -> Result<BTreeMap<Vec<u8>, String>, Error> {
    let output = git::read(repository.git("for-each-ref").arg("--format=%(objectname) %(refname)").args(arguments))?;
    let lines = output.split(|&byte| byte == b'\n').map(first_word);
    Ok(lines.filter_map(|(target, name)| Some((name.into(), id(target)?))).collect())
}
