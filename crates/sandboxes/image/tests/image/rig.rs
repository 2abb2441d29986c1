//! Images and a runtime in a temporary data folder, with a registry that the real gateway admits.

use std::io::Cursor;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;
use towline_egress::{Gateway, LocalProxy, Policy, Reach};
use towline_embedded::EmbeddedRuntime;
use towline_image::{Access, Error, Image, Images};
use towline_link::Outcome;
use towline_runtime::{Files, Runtime, Sandbox, Spec};
use towline_testkit::{Registry, shell_rootfs, until};

/// Only a broken test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Rig {
    pub images: Images,
    pub registry: Registry,
    pub runtime: EmbeddedRuntime,
    pub name: String,
    proxy: LocalProxy,
    host: TempDir,
}

impl Rig {
    pub async fn new() -> Rig {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("image-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let host = tempfile::tempdir().unwrap();
        let registry = Registry::start().await;
        let images = Images::open(&host.path().join("data/images")).unwrap();
        let runtime = EmbeddedRuntime::open(&host.path().join("data/sandboxes")).unwrap();
        Rig { images, proxy: proxy_to(&[registry.host()]).await, registry, runtime, name, host }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.host.path().join(relative)
    }

    pub fn access(&self) -> Access {
        Access { proxy: Some(self.proxy.url()), stored_logins: true, bytes_max: 1 << 30 }
    }

    pub async fn pull(&self, reference: &str) -> Result<Image, Error> {
        self.images.pull(reference, &self.access(), |_| {}).await
    }

    pub async fn import(&self, name: &str, archive: Vec<u8>) -> Result<Image, Error> {
        self.images.import(name, Cursor::new(archive)).await
    }

    /// An image of a shell with `layers` on top.
    pub async fn over_shell(&self, layers: &[&[u8]]) -> Image {
        let shell = shell_rootfs().finish();
        let manifest = self.registry.image(&[&[&shell[..]], layers].concat(), <[u8]>::to_vec, json!({}));
        self.pull(&self.registry.tag("shell:1", &manifest)).await.unwrap()
    }

    pub fn spec(&self, image: &Image, files: Files) -> Spec {
        Spec {
            name: self.name.clone(),
            files,
            fence: 0,
            memory_bytes: 1 << 30,
            disk_bytes: 1 << 30,
            env: Vec::new(),
            image: towline_runtime::Image::Layers(image.root()),
            mounts: Vec::new(),
        }
    }

    pub async fn start(&self, image: &Image, files: Files) -> Sandbox {
        self.runtime.start(self.spec(image, files)).await.unwrap()
    }

    /// What a command prints in a new sandbox.
    pub async fn sh(&self, image: &Image, command: &str) -> String {
        sh(&self.start(image, Files::Fresh).await, command).await
    }

    pub fn count(&self, folder: &str) -> usize {
        std::fs::read_dir(self.path(folder)).unwrap().count()
    }

    /// Waits until all other layers are deleted.
    pub async fn has_layers(&self, count: usize) {
        let counts = || (self.count("data/images/layers"), self.count("data/images/trash"));
        until("unused layers to go", async || (counts() == (count, 0)).then_some(())).await;
    }
}

/// Files of subordinate ids are beyond the temporary folder's own clean-up. Needs the multi-threaded runtime.
impl Drop for Rig {
    fn drop(&mut self) {
        let close = async {
            let _ = self.runtime.remove_files(&self.name).await;
            self.runtime.dispose().await;
        };
        tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(close));
        if let Ok(trash) = towline_embedded::Trash::open(&self.path("trash")) {
            let _ = trash.put(&self.path("data"));
            trash.empty();
        }
    }
}

pub async fn proxy_to(hosts: &[String]) -> LocalProxy {
    let policy = Policy::admitting(hosts).unwrap();
    Gateway::new(move || policy.clone(), Reach::Public, |_| {}).listen().await.unwrap()
}

/// `DOCKER_CONFIG`, and the start of `PATH`.
pub fn docker_folder() -> PathBuf {
    std::env::temp_dir().join(format!("towline-docker-{}", std::process::id()))
}

pub async fn run(sandbox: &Sandbox, command: &str) -> Outcome {
    sandbox.link().exec(command, PATIENCE).await.unwrap().wait().await.unwrap()
}

pub async fn sh(sandbox: &Sandbox, command: &str) -> String {
    run(sandbox, command).await.output.trim().to_owned()
}

/// Whether a sandbox has more ids than its root's, as its map shows.
pub async fn has_other_users(sandbox: &Sandbox) -> bool {
    sh(sandbox, "cat /proc/self/uid_map").await.split_whitespace().last() != Some("1")
}

/// The kind of an error and its text, as in `Invalid("…")`.
#[track_caller]
pub fn assert_fails<T>(result: Result<T, Error>, kind: &str, words: &str) {
    let error = format!("{:?}", result.err().expect("it was not refused"));
    assert!(error.starts_with(kind) && error.contains(words), "{error}");
}
