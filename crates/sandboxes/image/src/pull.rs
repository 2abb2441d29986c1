//! Fetches an image's layers side by side, and unpacks each as it arrives.

use std::io;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, future, stream};
use tokio::sync::Semaphore;
use tokio_util::io::StreamReader;

use crate::budget::Budget;
use crate::digest::Digest;
use crate::image::Contents;
use crate::layer::{Layer, LayerStore};
use crate::manifest::{Configuration, Descriptor};
use crate::name::Name;
use crate::registry::Registry;
use crate::stream::consume;
use crate::{Access, Error, Image, Result};

/// Concurrent downloads in one pull.
const DOWNLOADS_MAX: usize = 3;
/// The bytes of a layer between two reports of progress.
const PROGRESS_STEP_BYTES: u64 = 256 << 10;

/// Of one layer's download, in bytes. Each layer's last report has `done` equal to `total`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    pub digest: String,
    pub done: u64,
    pub total: u64,
}

struct Pull<'a> {
    layer_store: &'a Arc<LayerStore>,
    registry: Registry,
    repository: String,
    access: &'a Access,
    budget: Arc<Budget>,
    downloads: Semaphore,
    progress: &'a (dyn Fn(Progress) + Send + Sync),
}

/// `held` are the images that are here already.
pub(crate) async fn pull(
    layer_store: &Arc<LayerStore>,
    held: Vec<Image>,
    name: &Name,
    access: &Access,
    progress: &(dyn Fn(Progress) + Send + Sync),
) -> Result<Contents> {
    let registry = Registry::connect(name, access).await?;
    let current = registry.current_digest().await?;
    let repository = name.repository();
    let is_current = |image: &Image| {
        Some(&image.record.digest) == current.as_ref() && image.record.repository.as_ref() == Some(&repository)
    };
    let may_read = |layer: &Arc<Layer>| {
        access.stored_logins || layer_store.find(&layer.facts.diff_id, Some(&repository)).is_some()
    };
    if let Some(image) = held.into_iter().find(|image| is_current(image) && image.layers.iter().all(may_read)) {
        Budget::new(access.bytes_max).spend(image.bytes())?;
        let Image { record, layers } = image;
        return Ok(Contents {
            digest: record.digest.clone(),
            settings: record.settings.clone(),
            layers: layers.to_vec(),
        });
    }

    let (digest, config, blobs) = registry.manifest().await?;
    let Configuration { config, rootfs, .. } = Configuration::parse(&registry.document(&config).await?, blobs.len())?;
    // Compression never adds much, so this refuses at once most images that would not fit.
    blobs.iter().try_fold(Budget::new(access.bytes_max), |sum, blob| sum.spend(blob.size / 2).map(|()| sum))?;

    let budget = Budget::new(access.bytes_max).into();
    let downloads = Semaphore::new(DOWNLOADS_MAX);
    let pull = Pull { layer_store, registry, repository, access, budget, downloads, progress };
    let layers: Vec<_> = blobs.iter().zip(&rootfs.diff_ids).map(|(blob, diff_id)| pull.layer(blob, diff_id)).collect();
    Ok(Contents { digest, settings: config.unwrap_or_default(), layers: future::try_join_all(layers).await? })
}

impl Pull<'_> {
    async fn layer(&self, blob: &Descriptor, diff_id: &Digest) -> Result<Arc<Layer>> {
        self.report(blob, 0);
        // Only pulls from one repository wait for each other, so that a registry which stalls holds up no other.
        let turn = self.layer_store.turn(&self.repository, diff_id);
        let _turn = turn.lock().await;
        let layer = match self.layer_store.find(diff_id, (!self.access.stored_logins).then_some(&self.repository)) {
            Some(layer) => self.budget.spend(layer.facts.bytes).map(|()| layer)?,
            None => self.layer_store.add(self.download(blob, diff_id).await?.into(), Some(&self.repository)),
        };
        self.report(blob, blob.size);
        Ok(layer)
    }

    async fn download(&self, blob: &Descriptor, diff_id: &Digest) -> Result<Layer> {
        let _permit = self.downloads.acquire().await;
        let mut done = 0;
        let pieces = stream::try_unfold(self.registry.download(blob), |mut download| async move {
            Ok(download.next().await?.map(|piece| (piece, download)))
        });
        let pieces = pieces.map_err(io::Error::other::<Error>).inspect_ok(|piece| {
            let before = done;
            done += piece.len() as u64;
            if done / PROGRESS_STEP_BYTES > before / PROGRESS_STEP_BYTES && done < blob.size {
                self.report(blob, done);
            }
        });
        let layer_store = self.layer_store.clone();
        let diff_id = diff_id.clone();
        let budget = self.budget.clone();
        consume(StreamReader::new(pieces.fuse().boxed()), move |tar| layer_store.unpack(tar, Some(&diff_id), &budget))
            .await
    }

    fn report(&self, blob: &Descriptor, done: u64) {
        (self.progress)(Progress { digest: blob.digest.to_string(), done, total: blob.size });
    }
}
