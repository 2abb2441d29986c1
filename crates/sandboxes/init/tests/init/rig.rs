//! A sandbox in a temporary folder, and short ways to use its link.

use std::ops::Deref;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use bytes::Bytes;
use tempfile::TempDir;
use towline_embedded::EmbeddedRuntime;
use towline_link::{End, Link, LinkError, Outcome, Pieces, Result, Upload};
use towline_runtime::{Files, HostView, Image, Runtime, Sandbox, Spec};
use towline_wire::Failure;

/// Only a broken test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub struct Rig {
    sandbox: Sandbox,
    runtime: EmbeddedRuntime,
    name: String,
    disk_bytes: u64,
    _data: TempDir,
}

impl Rig {
    pub async fn new() -> Rig {
        Rig::with_disk(4 << 30).await
    }

    pub async fn with_disk(disk_bytes: u64) -> Rig {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("proxy-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let data = tempfile::tempdir().unwrap();
        let runtime = EmbeddedRuntime::open(&data.path().join("sandboxes")).unwrap();
        let sandbox = runtime.start(spec(&name, Files::Fresh, disk_bytes)).await.unwrap();
        Rig { sandbox, runtime, name, disk_bytes, _data: data }
    }

    pub async fn restart(&mut self) {
        self.sandbox = self.runtime.start(spec(&self.name, Files::Kept, self.disk_bytes)).await.unwrap();
    }
}

fn spec(name: &str, files: Files, disk_bytes: u64) -> Spec {
    Spec {
        name: name.into(),
        files,
        fence: 0,
        memory_bytes: 1 << 30,
        disk_bytes,
        env: vec![],
        image: Image::Host(HostView::default()),
        mounts: Vec::new(),
    }
}

impl Deref for Rig {
    type Target = Link;

    fn deref(&self) -> &Link {
        self.sandbox.link()
    }
}

/// Needs the multi-threaded runtime.
impl Drop for Rig {
    fn drop(&mut self) {
        tokio::task::block_in_place(|| {
            tokio::runtime::Handle::current().block_on(async {
                let _ = self.runtime.remove_files(&self.name).await;
                self.runtime.dispose().await;
            })
        });
    }
}

pub async fn patiently<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("what the test waits for never happened")
}

pub async fn run(link: &Link, command: &str) -> Outcome {
    patiently(link.exec(command, PATIENCE).await.unwrap().wait()).await.unwrap()
}

/// The trimmed output of a command that must succeed.
pub async fn sh(link: &Link, command: &str) -> String {
    let outcome = run(link, command).await;
    assert_eq!(outcome.end, End::Exited(0), "{}", outcome.output);
    outcome.output.trim().into()
}

/// Compiles a C program to `/tmp/program`.
pub async fn compile(link: &Link, source: &str) {
    link.write_file("/tmp/program.c", source).await.unwrap();
    sh(link, "cc -pthread -o /tmp/program /tmp/program.c").await;
}

pub async fn collect(mut pieces: Pieces) -> Vec<u8> {
    let mut all = Vec::new();
    while let Some(piece) = patiently(pieces.next()).await {
        all.extend_from_slice(&piece.unwrap());
    }
    all
}

pub async fn contents(link: &Link, path: &str) -> Vec<u8> {
    collect(link.read(&path.into()).await.unwrap()).await
}

pub async fn upload(mut upload: Upload, bytes: &[u8]) -> Result<()> {
    for piece in bytes.chunks(2 << 20) {
        upload.send(Bytes::copy_from_slice(piece)).await?;
    }
    upload.finish().await
}

pub async fn put(link: &Link, path: &str, bytes: &[u8]) {
    upload(link.write(&path.into()).await.unwrap(), bytes).await.unwrap();
}

#[track_caller]
pub fn refusal<T>(result: Result<T>) -> Failure {
    match result {
        Err(LinkError::Refused(failure)) => failure,
        Err(lost) => panic!("{lost}"),
        Ok(_) => panic!("it was not refused"),
    }
}

#[track_caller]
pub fn assert_says(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
