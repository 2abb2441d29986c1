//! Uploads the proxy into a volume, once for each server, so that the engine needs none of the server's paths.
//!
//! An upload needs a container. That one is never started, and stays, which keeps the volume from being pruned.

use std::collections::HashMap;
use std::io;

use bollard::models::{ContainerCreateBody, HostConfig};
use bollard::query_parameters::{CreateContainerOptions, CreateImageOptions, UploadToContainerOptions};
use futures_util::TryStreamExt;
use towline_engine::bundle::{self, FOLDER};
use towline_engine::labels::DEPLOYMENT;
use towline_engine::{Result, until_gone};
use towline_runtime::Error;

use super::{Docker, failed, found, images, untyped};

/// Its value is the server's incarnation.
pub(super) const LABEL: &str = "towline/proxy-of";
/// It holds one empty file.
const EMPTY_IMAGE: &str = "localhost/towline-empty:latest";

impl Docker {
    fn bundle_name(&self, incarnation: &str) -> String {
        format!("{}.proxy", self.name(incarnation))
    }

    /// Gives the volume's name.
    pub(super) async fn install_bundle(&self) -> Result<String> {
        let mut installed = self.installed.lock().await;
        let incarnation = &self.identity.incarnation;
        let name = self.bundle_name(incarnation);
        let holder = found(untyped(self.api.inspect_container(&name, None).await), "inspect a container")?;
        if *installed && holder.is_some() {
            return Ok(name);
        }
        let labels = [(DEPLOYMENT, &self.identity.deployment), (LABEL, incarnation)];
        let labels: HashMap<_, _> = labels.map(|(name, value)| (name.to_owned(), value.clone())).into();
        if found(untyped(self.api.inspect_volume(&name).await), "inspect a volume")?.is_none() {
            *installed = false;
            self.create_volume(name.clone(), labels.clone()).await?;
        }
        if holder.is_none() {
            self.create_holder(&name, labels).await?;
        }
        if !*installed {
            let files = || archive(bundle::files().into_iter().map(|(name, path)| Ok((name, std::fs::read(path)?))));
            let files = tokio::task::spawn_blocking(files).await.map_err(|_| Error::Closed)??;
            let options = UploadToContainerOptions { path: FOLDER.into(), ..Default::default() };
            let upload = self.api.upload_to_container(&name, Some(options), bollard::body_full(files.into()));
            upload.await.map_err(failed("take the proxy"))?;
            *installed = true;
        }
        Ok(name)
    }

    async fn create_holder(&self, name: &str, labels: HashMap<String, String>) -> Result<()> {
        if images::find(&self.api, EMPTY_IMAGE).await?.is_none() {
            let options =
                CreateImageOptions { from_src: Some("-".into()), repo: Some(EMPTY_IMAGE.into()), ..Default::default() };
            let root = bollard::body_full(archive([Ok(("empty".into(), Vec::new()))].into_iter())?.into());
            let events = self.api.create_image(Some(options), Some(root), None);
            events.try_collect::<Vec<_>>().await.map_err(failed("import an empty image"))?;
        }
        let binds = Some(vec![format!("{name}:{FOLDER}")]);
        let network_mode = Some("none".into());
        let body = ContainerCreateBody {
            image: Some(EMPTY_IMAGE.into()),
            cmd: Some(vec!["/empty".into()]),
            labels: Some(labels),
            host_config: Some(HostConfig { binds, network_mode, ..Default::default() }),
            ..Default::default()
        };
        let options = CreateContainerOptions { name: Some(name.into()), ..Default::default() };
        self.api.create_container(Some(options), body).await.map(drop).map_err(failed("create the proxy's holder"))
    }

    pub(super) async fn uninstall_bundle(&self, incarnation: &str) -> Result<()> {
        let name = self.bundle_name(incarnation);
        until_gone(&format!("the volume {name}"), || async {
            self.remove_container(&name).await?;
            self.remove_volume(&name).await
        })
        .await
    }
}

fn archive(mut files: impl Iterator<Item = io::Result<(std::path::PathBuf, Vec<u8>)>>) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    let packed = files.try_for_each(|file| {
        let (name, content) = file?;
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        archive.append_data(&mut header, name, &content[..])
    });
    packed.and_then(|()| archive.into_inner()).map_err(|cause| Error::Failed { step: "pack the proxy".into(), cause })
}
