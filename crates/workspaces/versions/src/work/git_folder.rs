//! One repository's `.git` in a version: what its index, its commits and its stash have for a path.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use towline_checkout::lfs::Pointer;

use super::file::{Content, File, Mode, is_text};
use super::index::{self, Index, TREE, Tracked};
use super::objects::Objects;
use super::size::CHANGED_BYTES_MAX;
use super::{WORKSPACE, Work, names};
use crate::{Error, Result, Stored, Version};

const INDEX: &str = "index";
const SPARSE_PATTERNS: &str = "info/sparse-checkout";
const USERS_SETTINGS: &str = "towline/config";
const STASH_LOG: &str = "logs/refs/stash";
/// Of the settings and of the stash's log, which has a line for each stash.
const TEXT_BYTES_MAX: u64 = 1 << 20;

pub struct GitFolder<'a> {
    work: &'a Work,
    version: Version,
    /// From `/workspace`: empty, or ending in `/`. All paths here are from `/workspace` too.
    prefix: Vec<u8>,
    /// Those of the files above that it has.
    files: HashMap<&'static str, Stored>,
    objects: Option<Objects>,
    /// Trees by their ids, each with its entries by name.
    trees: HashMap<Vec<u8>, BTreeMap<Vec<u8>, Tracked>>,
}

#[derive(Default)]
pub struct Commit {
    /// `None` if the commit cannot be read.
    pub tree: Option<Vec<u8>>,
    pub parents: Vec<String>,
}

fn in_version(prefix: &[u8], name: &str) -> Vec<u8> {
    [WORKSPACE, prefix, b".git/", name.as_bytes()].concat()
}

impl<'a> GitFolder<'a> {
    /// One for each of `prefixes`, also where the version has none.
    pub async fn open_all(work: &'a Work, version: Version, prefixes: &[Vec<u8>]) -> Result<Vec<Self>> {
        let wanted = [INDEX, SPARSE_PATTERNS, USERS_SETTINGS, STASH_LOG];
        let paths = prefixes.iter().flat_map(|prefix| wanted.map(|name| in_version(prefix, name))).collect();
        let mut found = work.versions.lookup(work.account, &work.workspace, version, paths).await?;
        let open = |prefix: &Vec<u8>| {
            let files = wanted.into_iter().filter_map(|name| Some((name, found.remove(&in_version(prefix, name))?)));
            Self { work, version, prefix: prefix.clone(), files: files.collect(), objects: None, trees: HashMap::new() }
        };
        Ok(prefixes.iter().map(open).collect())
    }

    pub fn is_sparse(&self) -> bool {
        self.files.contains_key(SPARSE_PATTERNS)
    }

    pub fn has_index_of(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|folder| folder.files.get(INDEX).map(|index| index.content));
        own == other
    }

    /// Whether the user has `core.fileMode` off, so that git takes a file's mode from the index and not from the disk.
    pub async fn ignores_modes(&self) -> Result<bool> {
        let settings = self.text(USERS_SETTINGS).await?.to_ascii_lowercase();
        let value = settings.lines().rev().find_map(|line| line.trim().strip_prefix("filemode = "));
        Ok(value.is_some_and(|value| matches!(value.trim_matches('"'), "false" | "no" | "off" | "0" | "")))
    }

    /// The commits in the stash.
    pub async fn stashes(&self) -> Result<Vec<String>> {
        Ok(self.text(STASH_LOG).await?.lines().filter_map(|line| line.split(' ').nth(1)).map(String::from).collect())
    }

    async fn text(&self, name: &str) -> Result<String> {
        let Some(stored) = self.files.get(name) else { return Ok(String::new()) };
        Ok(String::from_utf8_lossy(&self.work.versions.head(self.work.account, stored, TEXT_BYTES_MAX).await?).into())
    }

    /// With the files of the folders that a sparse index has as one entry. `None` if it cannot be read.
    pub async fn index(&mut self) -> Result<Option<Index>> {
        let Some(stored) = self.files.get(INDEX) else { return Ok(None) };
        let Some(mut index) = index::load(self.work, &self.prefix, stored).await? else { return Ok(None) };
        let mut folders = index.take_folders();
        while let Some((folder, id)) = folders.pop() {
            let entries = self.tree(&id).await?;
            if entries.is_empty() {
                let folder = String::from_utf8_lossy(&folder);
                return Err(Error::Damaged(format!(
                    "the agent's git has no readable tree for {folder}: have it run `git sparse-checkout disable`"
                )));
            }
            for (name, entry) in entries {
                let path = [&folder[..], name].concat();
                if entry.mode == TREE {
                    index.charge(&path)?;
                    folders.push(([&path[..], b"/"].concat(), entry.id.clone()));
                } else {
                    index.insert(path, Tracked { is_skipped: true, ..entry.clone() })?;
                }
            }
        }
        Ok(Some(index))
    }

    pub async fn commit(&mut self, id: &str) -> Result<Commit> {
        let Some(id) = parse_id(id) else { return Ok(Commit::default()) };
        let content = self.object(&id).await?.unwrap_or_default();
        let text = String::from_utf8_lossy(&content);
        let mut lines = text.lines();
        let tree = lines.next().and_then(|line| parse_id(line.strip_prefix("tree ")?));
        Ok(Commit { tree, parents: lines.map_while(|line| line.strip_prefix("parent ")).map(String::from).collect() })
    }

    /// What the commit has at `path`, unless that is a folder.
    pub async fn find(&mut self, commit: &Commit, path: &[u8]) -> Result<Option<Tracked>> {
        let mut found = commit.tree.clone().map(|id| Tracked { mode: TREE, id, is_skipped: false });
        let path = path[self.prefix.len()..].to_vec();
        for name in names(&path).collect::<Vec<_>>() {
            let Some(folder) = found.filter(|it| it.mode == TREE) else { return Ok(None) };
            found = self.tree(&folder.id).await?.get(name).cloned();
        }
        Ok(found.filter(|it| it.mode != TREE))
    }

    /// It is empty if it cannot be read.
    async fn tree(&mut self, id: &[u8]) -> Result<&BTreeMap<Vec<u8>, Tracked>> {
        if !self.trees.contains_key(id) {
            let content = self.object(id).await?.unwrap_or_default();
            let mut rest = &content[..];
            self.trees.insert(id.into(), std::iter::from_fn(|| tree_entry(&mut rest, id.len())).collect());
        }
        Ok(&self.trees[id])
    }

    /// The file that git would check out for an entry. `like` is another version of it, which shows what line ends it
    /// gets. The content is [`Content::LeftOut`] if it cannot be read. `None` for a submodule.
    pub async fn file(&mut self, entry: &Tracked, like: Option<&File>) -> Result<Option<File>> {
        let Some(mode) = entry.file_mode() else { return Ok(None) };
        let Work { versions, account, workspace, .. } = self.work;
        let mut reader = versions.reader(*account);
        let like = like.filter(|like| like.size <= CHANGED_BYTES_MAX && like.content != Content::LeftOut);
        if let Some(like) = like
            && like.object_id(&mut reader).await? == hex::encode(&entry.id)
        {
            return Ok(Some(File { mode, ..like.clone() }));
        }
        let Some(mut content) = self.object(&entry.id).await? else {
            return Ok(Some(File { mode, size: 0, content: Content::LeftOut }));
        };
        if let Some(pointer) = Pointer::parse(&content) {
            let path = in_version(&self.prefix, &format!("lfs/{}", pointer.path()));
            let found = versions.lookup(*account, workspace, self.version, [path].into()).await?;
            if let Some(file) = found.into_values().find_map(File::of) {
                return Ok(Some(File { mode, ..file }));
            }
        }
        if let Some(like) = like.filter(|_| mode != Mode::Symlink)
            && let Some(text) = like.text(&mut reader).await?
        {
            if has_crlf(&text) && is_text(&content) && !content.contains(&b'\r') {
                content = content.split(|&byte| byte == b'\n').collect::<Vec<_>>().join(&b"\r\n"[..]).into();
            }
            if text == content {
                return Ok(Some(File { mode, ..like.clone() }));
            }
        }
        Ok(Some(File::held(mode, content)))
    }

    async fn object(&mut self, id: &[u8]) -> Result<Option<Bytes>> {
        let objects = match self.objects.take() {
            Some(objects) => objects,
            None => Objects::open(self.work, self.version, &in_version(&self.prefix, "")).await?,
        };
        self.objects.insert(objects).read(id).await
    }
}

fn parse_id(text: &str) -> Option<Vec<u8>> {
    hex::decode(text).ok().filter(|id| matches!(id.len(), 20 | 32))
}

/// Takes `MODE NAME`, a NUL and an id from the front of a tree.
fn tree_entry(tree: &mut &[u8], id_bytes: usize) -> Option<(Vec<u8>, Tracked)> {
    let head = tree.split_off(..memchr::memchr(0, tree)?)?;
    let id = tree.split_off(..=id_bytes)?[1..].to_vec();
    let (mode, name) = head.split_at(memchr::memchr(b' ', head)?);
    let mode = u32::from_str_radix(str::from_utf8(mode).ok()?, 8).ok()?;
    Some((name[1..].into(), Tracked { mode, id, is_skipped: false }))
}

/// Whether it has lines, and all of them end in CRLF.
fn has_crlf(text: &[u8]) -> bool {
    text.contains(&b'\n') && memchr::memchr_iter(b'\n', text).all(|end| text[..end].ends_with(b"\r"))
}
