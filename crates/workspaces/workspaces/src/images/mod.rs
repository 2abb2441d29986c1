//! Requests about images, and which image an account gets for a name.

mod engine;
mod quota;

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt, stream};
use tokio::io::AsyncRead;
use tokio::sync::mpsc;
use towline_accounts::{Caller, IsOwner};
use towline_egress::LocalProxy;
use towline_image::{Access, Error, Progress};
use towline_refusal::{Result, invalid, unavailable};
use towline_runtime::{ImageReference, Runtime};
use towline_settings::{DataFolder, LiveSettings, OpenError, Reserve};
use towline_store::Store;
use towline_wire::api::{ImageInfo, PullEvent, Refusal, Share, Slug};
use towline_wire::endpoint::{self, ImageName};

use self::quota::ImageQuota;
use crate::{Container, require_embedded};

/// The most that an image of the owner's may unpack to. Another account's is bounded by its grant of disk.
const IMAGE_BYTES_MAX: u64 = 200 << 30;

/// A reader that is further behind than this misses some progress.
const UNSENT_PROGRESS_MAX: usize = 256;

fn refusal(error: Error) -> Refusal {
    match error {
        Error::Invalid(cause) | Error::InUse(cause) => invalid(cause),
        Error::NotFound(cause) => Slug::NotFound.because(cause),
        Error::Denied(cause) => Slug::Forbidden.because(cause),
        Error::Unavailable(cause) => unavailable(cause),
    }
}

fn from_the_client() -> Refusal {
    invalid("images from the client are not served: import the image, or name it in a registry")
}

fn info(image: &towline_image::Image) -> ImageInfo {
    ImageInfo {
        name: image.name().into(),
        digest: image.digest().into(),
        bytes: image.bytes(),
        created_at: image.created_at(),
    }
}

/// A pulled image may have needed the owner's login, so another account gets it only by pulling it too.
fn is_offered(image: &towline_image::Image, caller: &Caller) -> bool {
    caller.is_owner() || image.is_imported()
}

/// The image that a sandbox starts from, unless that is the embedded runtime's `host`.
#[derive(Clone)]
pub enum Image {
    /// Its layers stay while this is held.
    Unpacked(towline_image::Image),
    OnEngine(ImageReference),
}

impl Image {
    pub fn entrypoint(&self) -> Vec<String> {
        match self {
            Self::Unpacked(image) => image.entrypoint(),
            Self::OnEngine(image) => image.entrypoint.clone(),
        }
    }
}

pub struct Images {
    /// The embedded runtime's. An engine keeps its own.
    unpacked: towline_image::Images,
    quota: ImageQuota,
    runtime: Arc<dyn Runtime>,
    settings: Arc<LiveSettings>,
    store: Store,
    reserve: Arc<Reserve>,
}

impl Images {
    pub fn open(
        folder: &DataFolder,
        runtime: Arc<dyn Runtime>,
        settings: Arc<LiveSettings>,
        store: Store,
        reserve: Arc<Reserve>,
    ) -> std::result::Result<Self, OpenError> {
        let unpacked = towline_image::Images::open(&folder.path().join("images"));
        let unpacked = unpacked.map_err(|error| OpenError::Settings(error.to_string()))?;
        Ok(Self { unpacked, quota: ImageQuota::open(folder)?, runtime, settings, store, reserve })
    }

    /// `None` for the embedded runtime's `host`. Pins the container to the image that it finds.
    pub async fn pin(&self, caller: &Caller, container: &mut Container) -> Result<Option<Image>> {
        if let Some(engine) = self.runtime.engine() {
            return Ok(self.engine_image(engine, caller, container).await?.map(Image::OnEngine));
        }
        let image = match (&container.digest, &container.image) {
            _ if container.is_on_host() => return Ok(None),
            (Some(digest), _) => {
                self.unpacked.get(digest).ok_or_else(|| unavailable(format!("the image {digest} is gone")))?
            }
            (None, endpoint::Image::Server { name, digest }) => {
                self.offered(caller, name, digest).ok_or_else(|| {
                    invalid(format!(
                        "the server has no such image {name:?}: `towline image ls` lists them, and `host` is built in"
                    ))
                })?
            }
            (None, endpoint::Image::Registry { reference }) => {
                match self.unpacked.find(reference).filter(|image| caller.is_owner() && !image.is_imported()) {
                    Some(cached) => cached,
                    None => self.pull(caller, reference, |_| {}).await?,
                }
            }
            _ => return Err(from_the_client()),
        };
        container.digest = Some(image.digest().into());
        Ok(Some(Image::Unpacked(image)))
    }

    fn offered(&self, caller: &Caller, name: &str, digest: &str) -> Option<towline_image::Image> {
        self.unpacked
            .find(name)
            .filter(|image| is_offered(image, caller) && (digest.is_empty() || digest == image.digest()))
    }

    async fn pull(
        &self,
        caller: &Caller,
        reference: &str,
        progress: impl Fn(Progress) + Send + Sync + 'static,
    ) -> Result<towline_image::Image> {
        let (access, _gateway) = self.registry_access(caller).await?;
        let _turn = self.quota.turn(caller).await;
        let before = self.unpacked.list();
        let image = self.unpacked.pull(reference, &access, progress).await.map_err(refusal)?;
        let is_new = before.iter().all(|held| held.digest() != image.digest());
        if let Err(over_limit) = self.count_image(caller, image.digest(), is_new).await {
            if is_new {
                self.unpacked.remove(image.digest(), &self.images_in_use().await?).await.map_err(refusal)?;
            }
            return Err(over_limit);
        }
        Ok(image)
    }

    /// What agents' containers are pinned to.
    async fn images_in_use(&self) -> Result<HashSet<String>> {
        crate::container::all(&self.store).try_filter_map(async |container| Ok(container.digest)).try_collect().await
    }

    /// Refuses an image that cannot be pulled with no login.
    pub async fn check_public(&self, caller: &Caller, reference: &str) -> Result<()> {
        let (access, _gateway) = self.registry_access(caller).await?;
        towline_image::describe(reference, &Access { stored_logins: false, ..access }).await.map(drop).map_err(refusal)
    }

    /// With `removes`, it then removes the pulled images that no agent uses.
    pub async fn usage(&self, _: IsOwner, removes: bool) -> Result<Share> {
        let in_use = self.images_in_use().await?;
        let is_used = |image: &towline_image::Image| image.is_imported() || in_use.contains(image.digest());
        let images = self.unpacked.list();
        for image in images.iter().filter(|image| removes && !is_used(image)) {
            self.unpacked.remove_image(image.clone(), &in_use).await.map_err(refusal)?;
        }
        Ok(Share::of(images.iter().map(|image| (image.bytes(), is_used(image)))))
    }

    /// The access works for as long as the returned gateway is held.
    async fn registry_access(&self, caller: &Caller) -> Result<(Access, LocalProxy)> {
        let gateway = self.settings.local_gateway().await?;
        let bytes_max = caller.grants.as_ref().map_or(IMAGE_BYTES_MAX, |grants| grants.disk);
        Ok((Access { proxy: Some(gateway.url()), stored_logins: caller.is_owner(), bytes_max }, gateway))
    }

    fn require_own_images(&self) -> Result<()> {
        require_embedded(&*self.runtime, "keeps no images", "name one in a registry, or use the engine's own tools")
    }

    pub fn list(&self, caller: &Caller) -> Result<Vec<ImageInfo>> {
        self.require_own_images()?;
        Ok(self.unpacked.list().iter().filter(|image| is_offered(image, caller)).map(info).collect())
    }

    pub async fn has(&self, caller: &Caller, ImageName { name, digest }: &ImageName) -> bool {
        match self.runtime.engine() {
            _ if name == "host" => digest.is_empty() && caller.grants.as_ref().is_none_or(|grants| grants.host),
            Some(engine) => engine::held_by(engine, caller, name, digest).await.is_ok(),
            None => self.offered(caller, name, digest).is_some(),
        }
    }

    /// Dropping the stream ends the pull.
    pub fn pull_with_progress(
        self: &Arc<Self>,
        caller: &Caller,
        reference: String,
    ) -> impl Stream<Item = PullEvent> + use<> {
        let images = self.clone();
        let caller = caller.clone();
        let (events, mut unsent) = mpsc::channel(UNSENT_PROGRESS_MAX);
        let progress = events.clone();
        let progress =
            move |Progress { digest, done, total }| drop(progress.try_send(PullEvent::Layer { digest, done, total }));
        tokio::spawn(async move {
            let pulling = async {
                match images.runtime.engine() {
                    None => Ok(info(&images.pull(&caller, &reference, progress).await?)),
                    Some(engine) => images.pull_to_engine(engine, &caller, &reference, progress).await,
                }
            };
            let pulled = tokio::select! {
                pulled = pulling => pulled,
                () = events.closed() => return,
            };
            events.send(pulled.map_or_else(PullEvent::Refused, |image| PullEvent::Done { image })).await.ok();
        });
        stream::poll_fn(move |context| unsent.poll_recv(context))
    }

    pub async fn import(
        &self,
        _: IsOwner,
        name: &str,
        archive: impl AsyncRead + Send + Unpin + 'static,
    ) -> Result<ImageInfo> {
        self.require_own_images()?;
        Ok(info(&self.unpacked.import(name, archive).await.map_err(refusal)?))
    }

    pub async fn remove(&self, _: IsOwner, name: &str) -> Result<()> {
        self.require_own_images()?;
        let _room = self.reserve.borrow();
        let in_use = self.images_in_use().await?;
        self.unpacked.remove(name, &in_use).await.map_err(refusal)
    }
}
