//! Requests about images, and which image an account gets for a name.

use std::collections::HashSet;

use futures_util::{Stream, TryStreamExt, stream};
use tokio::io::AsyncRead;
use tokio::sync::mpsc;
use towline_egress::LocalProxy;
use towline_image::{Access, Error, Image, Progress};
use towline_wire::api::{ImageInfo, PullEvent, Refusal, Slug};
use towline_wire::endpoint::{self, ImageName};

use super::{Host, Shared};
use crate::agent_spec::{AgentSpec, Container, invalid};
use crate::{Caller, IsOwner, Result, fleet, unavailable};

/// The most that an image of the owner's may unpack to. Another account's is bounded by its grant of disk.
const IMAGE_BYTES_MAX: u64 = 200 << 30;

/// A reader that is further behind than this misses some progress.
const UNSENT_PROGRESS_MAX: usize = 256;

pub(super) fn refusal(error: Error) -> Refusal {
    match error {
        Error::Invalid(cause) | Error::InUse(cause) => invalid(cause),
        Error::NotFound(cause) => Slug::NotFound.because(cause),
        Error::Denied(cause) => Slug::Forbidden.because(cause),
        Error::Unavailable(cause) => unavailable(cause),
    }
}

pub(super) fn from_the_client() -> Refusal {
    invalid("images from the client are not served: import the image, or name it in a registry")
}

fn info(image: &Image) -> ImageInfo {
    ImageInfo {
        name: image.name().into(),
        digest: image.digest().into(),
        bytes: image.bytes(),
        created_at: image.created_at(),
    }
}

/// A pulled image may have needed the owner's login, so another account gets it only by pulling it too.
fn is_offered(image: &Image, caller: &Caller) -> bool {
    caller.is_owner() || image.is_imported()
}

impl Shared {
    /// `None` for the embedded runtime's `host`. Pins the container to the image that it finds.
    pub(crate) async fn image(&self, caller: &Caller, container: &mut Container) -> Result<Option<fleet::Image>> {
        if self.fleet.runtime.engine().is_some() {
            return Ok(self.engine_image(caller, container).await?.map(fleet::Image::OnEngine));
        }
        let image = match (&container.digest, &container.image) {
            _ if container.is_on_host() => return Ok(None),
            (Some(digest), _) => {
                self.images.get(digest).ok_or_else(|| unavailable(format!("the image {digest} is gone")))?
            }
            (None, endpoint::Image::Server { name, digest }) => {
                self.offered(caller, name, digest).ok_or_else(|| {
                    invalid(format!(
                        "the server has no such image {name:?}: `towline image ls` lists them, and `host` is built in"
                    ))
                })?
            }
            (None, endpoint::Image::Registry { reference }) => {
                match self.images.find(reference).filter(|image| caller.is_owner() && !image.is_imported()) {
                    Some(cached) => cached,
                    None => self.pull(caller, reference, |_| {}).await?,
                }
            }
            _ => return Err(from_the_client()),
        };
        container.digest = Some(image.digest().into());
        Ok(Some(fleet::Image::Unpacked(image)))
    }

    fn offered(&self, caller: &Caller, name: &str, digest: &str) -> Option<Image> {
        self.images
            .find(name)
            .filter(|image| is_offered(image, caller) && (digest.is_empty() || digest == image.digest()))
    }

    async fn pull(
        &self,
        caller: &Caller,
        reference: &str,
        progress: impl Fn(Progress) + Send + Sync + 'static,
    ) -> Result<Image> {
        let (access, _gateway) = self.registry_access(caller).await?;
        let _turn = self.image_quota.turn(caller).await;
        let before = self.images.list();
        let image = self.images.pull(reference, &access, progress).await.map_err(refusal)?;
        let is_new = before.iter().all(|held| held.digest() != image.digest());
        if let Err(over_limit) = self.count_image(caller, image.digest(), is_new).await {
            if is_new {
                self.images.remove(image.digest(), &self.images_in_use().await?).await.map_err(refusal)?;
            }
            return Err(over_limit);
        }
        Ok(image)
    }

    /// What agents' containers are pinned to.
    pub(super) async fn images_in_use(&self) -> Result<HashSet<String>> {
        let digests = self.store.agent_specs().map_err(unavailable).try_filter_map(async |agent_spec| {
            Ok(serde_json::from_str::<AgentSpec>(&agent_spec).map_err(unavailable)?.container.digest)
        });
        digests.try_collect().await
    }

    /// It is good while the gateway is held.
    pub(super) async fn registry_access(&self, caller: &Caller) -> Result<(Access, LocalProxy)> {
        let gateway = self.settings.local_gateway().await?;
        let bytes_max = caller.grants.as_ref().map_or(IMAGE_BYTES_MAX, |grants| grants.disk);
        Ok((Access { proxy: Some(gateway.url()), stored_logins: caller.is_owner(), bytes_max }, gateway))
    }
}

impl Host {
    fn require_own_images(&self) -> Result<()> {
        self.0.fleet.require_embedded("keeps no images", "name one in a registry, or use the engine's own tools")
    }

    pub fn images(&self, caller: &Caller) -> Result<Vec<ImageInfo>> {
        self.require_own_images()?;
        Ok(self.0.images.list().iter().filter(|image| is_offered(image, caller)).map(info).collect())
    }

    pub async fn has_image(&self, caller: &Caller, ImageName { name, digest }: &ImageName) -> bool {
        match name.as_str() {
            "host" => digest.is_empty() && caller.grants.as_ref().is_none_or(|grants| grants.host),
            _ if self.0.fleet.runtime.engine().is_some() => self.0.held_by_engine(caller, name, digest).await.is_ok(),
            _ => self.0.offered(caller, name, digest).is_some(),
        }
    }

    /// Dropping the stream ends the pull.
    pub fn pull_image(&self, caller: &Caller, reference: String) -> impl Stream<Item = PullEvent> + use<> {
        let shared = self.0.clone();
        let caller = caller.clone();
        let (events, mut unsent) = mpsc::channel(UNSENT_PROGRESS_MAX);
        let progress = events.clone();
        let progress =
            move |Progress { digest, done, total }| drop(progress.try_send(PullEvent::Layer { digest, done, total }));
        tokio::spawn(async move {
            let pulling = async {
                match shared.fleet.runtime.engine() {
                    None => Ok(info(&shared.pull(&caller, &reference, progress).await?)),
                    Some(_) => shared.pull_to_engine(&caller, &reference, progress).await,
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

    pub async fn import_image(
        &self,
        _: IsOwner,
        name: &str,
        archive: impl AsyncRead + Send + Unpin + 'static,
    ) -> Result<ImageInfo> {
        self.require_own_images()?;
        Ok(info(&self.0.images.import(name, archive).await.map_err(refusal)?))
    }

    pub async fn remove_image(&self, _: IsOwner, name: &str) -> Result<()> {
        self.require_own_images()?;
        let _room = self.0.reserve.borrow();
        let in_use = self.0.images_in_use().await?;
        self.0.images.remove(name, &in_use).await.map_err(refusal)
    }
}
