//! A store and a sandbox in a temporary folder, with a recorder between them.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use serde::de::DeserializeOwned;
use tempfile::TempDir;
use towline_embedded::{EmbeddedRuntime, Ownership};
use towline_link::{End, Link, Process};
use towline_runtime::{Files, HostView, Image, ImageRoot, Mount, Runtime, Sandbox, Spec};
use towline_store::{OWNER, Store};
use towline_versions::{Content, Reading, Recorder, Restored, Root, Version, Versions};
use towline_wire::api::AccountId;
use towline_wire::channel::{Exec, ExecOutput};

use crate::actor::{self, Tree};

/// Only a broken test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);
const DISK_BYTES: u64 = 1 << 30;
const ACTOR: &str = "/opt/actor";

/// Where the versions are kept.
pub struct Log {
    pub versions: Versions,
    pub account: AccountId,
    pub data: TempDir,
}

impl Log {
    pub async fn open() -> Log {
        let data = tempfile::tempdir().unwrap();
        let store = Store::open(&data.path().join("towline.db")).await.unwrap();
        let content = Content::open(store.clone(), &data.path().join("content"), None).await.unwrap();
        Log { versions: Versions::new(store, content), account: OWNER, data }
    }
}

pub struct Rig {
    pub log: Log,
    pub recorder: Recorder,
    pub workspace: String,
    sandbox: Sandbox,
    runtime: EmbeddedRuntime,
    image: Option<ImageRoot>,
    actor: Option<Process>,
}

impl Rig {
    pub async fn new(has_image: bool) -> Rig {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let workspace = format!("versions-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let log = Log::open().await;
        let runtime = EmbeddedRuntime::open(&log.data.path().join("sandboxes")).unwrap();
        let image = has_image.then(|| image(&log.data.path().join("layer")));
        let sandbox = start(&runtime, &workspace, Files::Fresh, &image).await;
        let recorder = log.versions.recorder(log.account, &workspace, 0, sandbox.link().clone(), DISK_BYTES);
        Rig { log, recorder, workspace, sandbox, runtime, image, actor: None }
    }

    pub fn link(&self) -> &Link {
        self.sandbox.link()
    }

    pub async fn restart(&mut self, files: Files) {
        self.actor = None;
        self.sandbox = start(&self.runtime, &self.workspace, files, &self.image).await;
        self.recorder = self.recorder_of(&self.workspace);
    }

    pub fn recorder_of(&self, workspace: &str) -> Recorder {
        self.log.versions.recorder(self.log.account, workspace, 0, self.link().clone(), DISK_BYTES)
    }

    pub async fn capture(&self) -> Version {
        self.recorder.capture(Reading::Changed).await.unwrap()
    }

    /// Says whether it took a fresh root.
    pub async fn restore(&mut self, version: Version) -> bool {
        self.actor = None;
        self.link().end_processes().await.unwrap();
        let restored = self.recorder.restore(&self.workspace, version, Root::Kept).await.unwrap();
        if restored == Restored::NeedsFreshRoot {
            self.restore_afresh(version).await;
        }
        restored == Restored::NeedsFreshRoot
    }

    pub async fn restore_afresh(&mut self, version: Version) {
        self.restart(Files::Fresh).await;
        let restored = self.recorder.restore(&self.workspace, version, Root::Fresh).await.unwrap();
        assert_ne!(restored, Restored::NeedsFreshRoot);
    }

    /// The trimmed output of a command that must succeed.
    pub async fn sh(&self, command: &str) -> String {
        let outcome = self.link().exec(command, PATIENCE).await.unwrap().wait().await.unwrap();
        assert_eq!(outcome.end, End::Exited(0), "{}", outcome.output);
        outcome.output.trim().into()
    }

    pub async fn tree(&mut self) -> Tree {
        self.ask("list").await
    }

    pub async fn ask<T: DeserializeOwned>(&mut self, order: &str) -> T {
        if self.actor.is_none() {
            let mut exec = Exec::new([ACTOR]);
            exec.env.insert(actor::VARIABLE.into(), "1".into());
            self.actor = Some(self.link().spawn(&exec).await.unwrap());
        }
        let actor = self.actor.as_mut().unwrap();
        actor.input.send(format!("{order}\n").into()).await.unwrap();
        let mut answer = Vec::new();
        while !answer.ends_with(b"\n") {
            match tokio::time::timeout(PATIENCE, actor.output.next()).await.unwrap() {
                Some(ExecOutput::Stdout(bytes)) => answer.extend_from_slice(&bytes),
                Some(ExecOutput::Stderr(bytes)) => eprint!("{}", String::from_utf8_lossy(&bytes)),
                other => panic!("the actor ended on {order:?}: {other:?}"),
            }
        }
        serde_json::from_slice(&answer).unwrap()
    }
}

/// Needs the multi-threaded runtime.
impl Drop for Rig {
    fn drop(&mut self) {
        tokio::task::block_in_place(|| {
            tokio::runtime::Handle::current().block_on(async {
                let _ = self.runtime.remove_files(&self.workspace).await;
                self.runtime.close().await;
            })
        });
    }
}

/// The image has no programs of its own, so it is lent the host's.
async fn start(runtime: &EmbeddedRuntime, name: &str, files: Files, image: &Option<ImageRoot>) -> Sandbox {
    let lent = ["/usr", "/bin", "/lib", "/lib64"].map(Path::new).into_iter();
    let lent = lent.filter(|path| image.is_some() && path.exists()).map(|path| Mount::folder(path, path));
    let actor = Mount::folder(&std::env::current_exe().unwrap(), Path::new(ACTOR));
    let spec = Spec {
        name: name.into(),
        files,
        fence: 0,
        memory_bytes: 1 << 30,
        disk_bytes: DISK_BYTES,
        env: Vec::new(),
        image: image.clone().map_or_else(|| Image::Host(HostView::default()), Image::Layers),
        mounts: lent.chain([actor]).map(Result::unwrap).collect(),
    };
    runtime.start(spec).await.unwrap()
}

fn image(layer: &Path) -> ImageRoot {
    let (uid, gid) = Ownership::of_this_process().unwrap().root();
    fs::create_dir_all(layer.join("opt/image/folder")).unwrap();
    for name in ["one", "two", "folder/three"] {
        fs::write(layer.join("opt/image").join(name), name).unwrap();
    }
    fs::hard_link(layer.join("opt/image/two"), layer.join("opt/image/also-two")).unwrap();
    std::os::unix::fs::symlink("nowhere", layer.join("opt/image/link")).unwrap();
    let owned = std::process::Command::new("chown").args(["-hR", &format!("{uid}:{gid}")]).arg(layer).status();
    assert!(owned.unwrap().success());
    ImageRoot { layers: vec![layer.canonicalize().unwrap()], env: Vec::new(), working_folder: None }
}

/// The paths that differ, each with both sides.
pub fn differences(expected: &Tree, actual: &Tree) -> Vec<String> {
    let paths = BTreeSet::from_iter(expected.keys().chain(actual.keys()));
    let differing = paths.into_iter().filter(|path| expected.get(*path) != actual.get(*path));
    differing.map(|path| format!("{path}: expected {:?}, found {:?}", expected.get(path), actual.get(path))).collect()
}

#[track_caller]
pub fn assert_same(expected: &Tree, actual: &Tree) {
    let differences = differences(expected, actual);
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
