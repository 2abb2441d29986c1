//! A folder that stands for a sandbox's root, and a log that it is captured into.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::process::Command;

use bytes::Bytes;
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use rustix::fs::{SeekFrom, seek};
use tempfile::TempDir;
use towline_link::snapshot::{Entry, Kind, Source};
use towline_store::Store;
use towline_wire::api::{Account, AccountId, Grants};

use crate::work::Work;
use crate::{Content, ContentId, Mark, Piece, Result, Stored, Version, VersionWriter, Versions};

pub const WORKSPACE: &str = "w";
pub const FENCE: u64 = 1;

pub struct Rig {
    pub versions: Versions,
    pub account: AccountId,
    folder: TempDir,
}

impl Rig {
    pub async fn new() -> Self {
        let folder = TempDir::new().unwrap();
        fs::create_dir_all(folder.path().join("root/workspace")).unwrap();
        let store = Store::open(&folder.path().join("store")).await.unwrap();
        let account = Account { id: uuid::Uuid::new_v4().to_string().parse().unwrap(), name: "tester".into() };
        store.create_account(&account, &Grants::default(), b"token").await.unwrap();
        let content = Content::open(store.clone(), &folder.path().join("content"), None).await.unwrap();
        Self { versions: Versions::new(store, content), account: account.id, folder }
    }

    pub fn workspace(&self) -> PathBuf {
        self.folder.path().join("root/workspace")
    }

    /// Runs a script in the workspace, with none of the user's settings, and gives what it prints.
    pub fn sh(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("umask 022; {script}")]).current_dir(self.workspace());
        shell.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        shell.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_CEILING_DIRECTORIES", self.folder.path());
        shell.envs(["GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME", "EMAIL"].map(|name| (name, "tester")));
        let ended = shell.output().unwrap();
        let printed = String::from_utf8_lossy(&ended.stdout);
        assert!(ended.status.success(), "{script}\n{printed}{}", String::from_utf8_lossy(&ended.stderr));
        printed.into()
    }

    /// Captures the files as the checkout.
    pub async fn unpack(&mut self) -> Version {
        let version = self.capture().await;
        for mark in [Mark::Unpacked(version), Mark::Base(version)] {
            self.versions.mark(self.account, WORKSPACE, mark).await.unwrap();
        }
        version
    }

    pub async fn capture(&mut self) -> Version {
        self.capture_with(|_, _| {}).await
    }

    /// Captures the workspace, and the file `outside` beside it.
    pub async fn capture_with(&mut self, adjust: impl Fn(&[u8], &mut Entry)) -> Version {
        let root = self.folder.path().join("root");
        let mut writer = self.versions.writer(self.account, WORKSPACE, FENCE);
        let mut files = BTreeMap::new();
        let mut unvisited = vec![self.workspace(), root.join("outside")];
        while let Some(path) = unvisited.pop() {
            let Ok(status) = path.symlink_metadata() else { continue };
            let kind = if status.is_dir() {
                unvisited.extend(fs::read_dir(&path).unwrap().map(|child| child.unwrap().path()));
                Kind::Folder
            } else if let Ok(target) = path.read_link() {
                Kind::Symlink { target: target.into_os_string().into_vec() }
            } else if status.is_file() {
                Kind::File
            } else {
                Kind::Fifo
            };
            let mut entry = Entry {
                kind,
                source: Source::Written,
                mode: status.mode() & 0o7777,
                uid: 0,
                gid: 0,
                modified: (status.mtime(), status.mtime_nsec() as u32),
                size: if status.is_file() { status.size() } else { 0 },
                checksum: 0,
                link: None,
                stamp: None,
            };
            let name = path.strip_prefix(&root).unwrap().as_os_str().as_bytes();
            adjust(name, &mut entry);
            let is_stored = status.is_file() && entry.source == Source::Written;
            let content = if is_stored {
                store(&mut writer, &File::open(&path).unwrap(), entry.size).await
            } else {
                ContentId::None
            };
            files.insert(name.to_vec(), Stored { entry, content });
        }
        self.append(writer, files).await
    }

    /// Appends a version that has what `version` has in the other log.
    pub async fn append_copy(&mut self, other: &Rig, version: Version) {
        let files = other.versions.listing(other.account, WORKSPACE, version, |_| true).await.unwrap();
        let mut reader = other.versions.reader(other.account);
        let mut writer = self.versions.writer(self.account, WORKSPACE, FENCE);
        for stored in files.values() {
            let mut pieces = reader.pieces(stored.content);
            while let Some(Piece::Data(data)) = pieces.next().await.unwrap() {
                writer.write(&data).await.unwrap();
            }
            writer.finish_file().await.unwrap();
        }
        // Never the same as the version before, so that the numbers stay in step.
        writer.push(b"absent".into(), None).await.unwrap();
        self.append(writer, files).await;
    }

    async fn append(&self, mut writer: VersionWriter, files: BTreeMap<Vec<u8>, Stored>) -> Version {
        let latest = self.versions.record(WORKSPACE).await.unwrap().map_or(0, |record| record.latest);
        let mut before = BTreeMap::new();
        if latest > 0 {
            before = self.versions.listing(self.account, WORKSPACE, latest, |_| true).await.unwrap();
        }
        for (path, stored) in files {
            if before.remove(&path).as_ref() != Some(&stored) {
                writer.push(path, Some(stored)).await.unwrap();
            }
        }
        for path in before.into_keys() {
            writer.push(path, None).await.unwrap();
        }
        writer.commit(latest).await.unwrap()
    }

    pub fn between(&self, from: Version, to: Version) -> Work {
        self.limited(from, to, &[])
    }

    pub fn limited(&self, from: Version, to: Version, paths: &[&str]) -> Work {
        self.versions.work(self.account, WORKSPACE, from, to, paths.iter().map(|&path| path.into()).collect())
    }

    /// From the base to the files as they are now.
    pub async fn work(&mut self, paths: &[&str]) -> Work {
        let now = self.capture().await;
        self.limited(self.versions.record(WORKSPACE).await.unwrap().unwrap().base.unwrap(), now, paths)
    }

    pub async fn patch(&mut self, renames: bool) -> String {
        String::from_utf8(collect(self.work(&[]).await.patch(renames).await).await).unwrap()
    }
}

async fn store(writer: &mut VersionWriter, file: &File, size: u64) -> ContentId {
    let mut position = 0;
    while position < size {
        let start = seek(file, SeekFrom::Data(position)).unwrap_or(size);
        let end = seek(file, SeekFrom::Hole(start)).unwrap_or(size);
        if start > position {
            writer.hole(start - position).await.unwrap();
        }
        let mut data = vec![0; (end - start) as usize];
        file.read_exact_at(&mut data, start).unwrap();
        writer.write(&data).await.unwrap();
        position = end;
    }
    writer.finish_file().await.unwrap()
}

pub async fn collect(pieces: Result<BoxStream<'static, Result<Bytes>>>) -> Vec<u8> {
    pieces.unwrap().try_collect::<Vec<_>>().await.unwrap().concat()
}

pub async fn paths(work: Work) -> Vec<String> {
    work.stat().await.unwrap().into_iter().map(|stat| String::from_utf8(stat.path).unwrap()).collect()
}
