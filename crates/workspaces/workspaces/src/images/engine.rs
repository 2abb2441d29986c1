//! Which image an account gets on Docker, Podman or Kubernetes.
//!
//! An engine pulls from anywhere with the operator's logins, and serves what it holds to whoever names it. So it is
//! given a reference only after the server has read that very digest with the account's own rights.

use towline_accounts::Caller;
use towline_image::{Description, Progress, describe};
use towline_refusal::{Result, invalid, unavailable};
use towline_runtime::{EngineImages, ImageReference};
use towline_store::now_millis;
use towline_wire::api::ImageInfo;
use towline_wire::endpoint;

use super::{Images, from_the_client, refusal};
use crate::{Container, WorkspaceId};

fn pinned(caller: &Caller, Description { repository, digest, entrypoint, .. }: &Description) -> ImageReference {
    ImageReference {
        reference: format!("{repository}@{digest}"),
        entrypoint: entrypoint.clone(),
        stored_logins: caller.is_owner(),
    }
}

pub(super) async fn held_by(
    engine: &dyn EngineImages,
    caller: &Caller,
    name: &str,
    digest: &str,
) -> Result<ImageReference> {
    let held = if caller.is_owner() { engine.image(name.trim()).await.map_err(unavailable)? } else { None };
    held.filter(|image| digest.is_empty() || digest == image.reference).ok_or_else(|| {
        invalid(format!("the server has no such image {name:?}: name one in a registry, or `host` for the default"))
    })
}

impl Images {
    /// Pins a container on an engine's default image to what that stands for in its running sandbox, because the
    /// workspace's files and versions lie over exactly that. Says whether it did.
    pub async fn pin_running(&self, container: &mut Container, workspace: WorkspaceId) -> Result<bool> {
        let Some(engine) = self.runtime.engine().filter(|_| container.digest.is_none()) else { return Ok(false) };
        container.digest = Some(engine.running_image(&workspace.to_string()).await.map_err(unavailable)?);
        Ok(true)
    }

    pub(super) async fn engine_image(
        &self,
        engine: &dyn EngineImages,
        caller: &Caller,
        container: &mut Container,
    ) -> Result<Option<ImageReference>> {
        let image = match (&container.digest, &container.image) {
            (Some(reference), _) if container.is_on_host() => {
                return Ok(Some(ImageReference { reference: reference.clone(), ..engine.default_image() }));
            }
            _ if container.is_on_host() => return Ok(Some(engine.default_image())),
            (Some(reference), _) => {
                let reference = reference.clone();
                let entrypoint = container.entrypoint.clone();
                ImageReference { reference, entrypoint, stored_logins: caller.is_owner() }
            }
            (None, endpoint::Image::Server { name, digest }) => held_by(engine, caller, name, digest).await?,
            (None, endpoint::Image::Registry { reference }) => {
                let image = pinned(caller, &self.describe(caller, reference).await?);
                self.pull_counted(engine, caller, &image, &|_, _, _| {}).await?;
                image
            }
            _ => return Err(from_the_client()),
        };
        container.digest = Some(image.reference.clone());
        container.entrypoint = image.entrypoint.clone();
        Ok(Some(image))
    }

    pub(super) async fn pull_to_engine(
        &self,
        engine: &dyn EngineImages,
        caller: &Caller,
        reference: &str,
        progress: impl Fn(Progress) + Send + Sync,
    ) -> Result<ImageInfo> {
        let description = self.describe(caller, reference).await?;
        let progress = |digest, done, total| progress(Progress { digest, done, total });
        self.pull_counted(engine, caller, &pinned(caller, &description), &progress).await?;
        let Description { digest, bytes, .. } = description;
        Ok(ImageInfo { name: reference.trim().into(), digest, bytes, created_at: now_millis() })
    }

    async fn pull_counted(
        &self,
        engine: &dyn EngineImages,
        caller: &Caller,
        image: &ImageReference,
        progress: towline_runtime::Progress<'_>,
    ) -> Result<()> {
        let _turn = self.quota.turn(caller).await;
        let is_new = !self.holds_image(&image.reference).await?;
        self.count_image(caller, &image.reference, is_new).await?;
        engine.pull(image, progress).await.map_err(unavailable)
    }

    async fn describe(&self, caller: &Caller, reference: &str) -> Result<Description> {
        let (access, _gateway) = self.registry_access(caller).await?;
        describe(reference, &access).await.map_err(refusal)
    }
}
