//! Which image an account gets on Docker, Podman or Kubernetes.
//!
//! An engine pulls from anywhere with the operator's logins, and serves what it holds to whoever names it. So it is
//! given a reference only after the server has read that very digest with the account's own rights.

use towline_engine::Image;
use towline_image::{Description, Progress, describe};
use towline_wire::api::ImageInfo;
use towline_wire::endpoint;

use super::Shared;
use super::images::{from_the_client, refusal};
use crate::agent_spec::{Container, invalid};
use crate::{Caller, Result, now_millis, unavailable};

fn pinned(caller: &Caller, Description { repository, digest, entrypoint, .. }: &Description) -> Image {
    Image {
        reference: format!("{repository}@{digest}"),
        entrypoint: entrypoint.clone(),
        stored_logins: caller.is_owner(),
    }
}

impl Shared {
    pub(super) async fn engine_image(&self, caller: &Caller, container: &mut Container) -> Result<Option<Image>> {
        let image = match (&container.digest, &container.image) {
            _ if container.is_on_host() => return Ok(self.fleet.runtime.default_image()),
            (Some(reference), _) => {
                let reference = reference.clone();
                let entrypoint = container.entrypoint.clone();
                Image { reference, entrypoint, stored_logins: caller.is_owner() }
            }
            (None, endpoint::Image::Server { name, digest }) => self.held_by_engine(caller, name, digest).await?,
            (None, endpoint::Image::Registry { reference }) => {
                let image = pinned(caller, &self.describe(caller, reference).await?);
                self.pull_counted(caller, &image, &|_, _, _| {}).await?;
                image
            }
            _ => return Err(from_the_client()),
        };
        (container.digest, container.entrypoint) = (Some(image.reference.clone()), image.entrypoint.clone());
        Ok(Some(image))
    }

    pub(super) async fn held_by_engine(&self, caller: &Caller, name: &str, digest: &str) -> Result<Image> {
        let held =
            if caller.is_owner() { self.fleet.runtime.image(name.trim()).await.map_err(unavailable)? } else { None };
        held.filter(|image| digest.is_empty() || digest == image.reference).ok_or_else(|| {
            invalid(format!("the server has no such image {name:?}: name one in a registry, or `host` for the default"))
        })
    }

    pub(super) async fn pull_to_engine(
        &self,
        caller: &Caller,
        reference: &str,
        progress: impl Fn(Progress) + Send + Sync,
    ) -> Result<ImageInfo> {
        let description = self.describe(caller, reference).await?;
        let progress = |digest, done, total| progress(Progress { digest, done, total });
        self.pull_counted(caller, &pinned(caller, &description), &progress).await?;
        let Description { digest, bytes, .. } = description;
        Ok(ImageInfo { name: reference.trim().into(), digest, bytes, created_at: now_millis() })
    }

    async fn pull_counted(&self, caller: &Caller, image: &Image, progress: towline_engine::Progress<'_>) -> Result<()> {
        let _turn = self.image_quota.turn(caller).await;
        let is_new = !self.holds_image(&image.reference).await?;
        self.count_image(caller, &image.reference, is_new).await?;
        self.fleet.runtime.pull(image, progress).await.map_err(unavailable)
    }

    async fn describe(&self, caller: &Caller, reference: &str) -> Result<Description> {
        let (access, _gateway) = self.registry_access(caller).await?;
        describe(reference, &access).await.map_err(refusal)
    }
}
