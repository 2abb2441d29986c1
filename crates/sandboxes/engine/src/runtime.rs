//! A [`Runtime`] over any [`Engine`].

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use tokio::sync::oneshot;
use towline_link::Link;
use towline_runtime::{EngineImages, Error, Identity, Image, Instances, Runtime, Sandbox, Spec};

use crate::engine::{Engine, Resource, Result};
use crate::labels::check_value;
use crate::settings::{Kind, Settings};
use crate::supervisor::{Backend, Supervisor};

/// Orphans that a sweep removes side by side.
const REMOVALS_MAX: usize = 16;

struct EngineRuntime(Arc<Backend>);

pub fn open(engine: impl Engine + 'static, settings: &Settings, identity: Identity) -> Result<Arc<dyn Runtime>> {
    check_value(&identity.deployment)?;
    check_value(&identity.incarnation)?;
    let engine = Box::new(engine);
    let backend = Backend { engine, identity, settings: settings.clone(), instances: Instances::default() };
    Ok(Arc::new(EngineRuntime(Arc::new(backend))))
}

/// The error for a runtime whose cargo feature is off.
pub fn not_built(feature: &str) -> Error {
    let remedy = format!("cargo install --locked --path . --features {feature}");
    Error::Invalid(format!("this build of Towline has no {feature} runtime: `{remedy}` adds it"))
}

#[async_trait]
impl Runtime for EngineRuntime {
    async fn start(&self, spec: Spec) -> Result<Sandbox> {
        let image = match &spec.image {
            Image::Host(_) if spec.mounts.is_empty() => self.0.engine.default_image(),
            Image::Reference(image) if spec.mounts.is_empty() => image.clone(),
            _ => return Err(Error::needs_another_runtime()),
        };
        spec.check()?;
        check_value(&spec.name)?;
        let claim = self.0.instances.claim(&spec.name).await?;
        let instance = claim.instance.clone();
        let (answer, answered) = oneshot::channel();
        tokio::spawn(Supervisor::new(self.0.clone(), claim, spec, image).run(answer));
        Sandbox::once_started(instance, async { answered.await.map_err(|_| Error::Closed)? }).await
    }

    async fn remove_files(&self, name: &str) -> Result<()> {
        check_value(name)?;
        let _claim = self.0.instances.claim(name).await?;
        if let Some(container) = self.0.engine.container(name).await? {
            self.0.remove(&container).await?;
        }
        self.0.remove_files(name).await
    }

    async fn names(&self) -> Result<Vec<String>> {
        Ok(self.0.engine.all_files().await?.into_iter().map(|files| files.labels.sandbox).collect())
    }

    async fn sync(&self, link: &Link) -> Result<()> {
        link.sync().await.map_err(|error| Error::Engine(error.to_string()))
    }

    /// What this server made and no longer holds is an orphan too. What cannot be removed is logged.
    async fn sweep(
        &self,
        disposable: for<'a> fn(&'a str) -> bool,
        alive: BoxFuture<'_, Result<HashSet<String>>>,
    ) -> Result<()> {
        let backend = &*self.0;
        let engine = &backend.engine;
        let (mut containers, mut files, mut bundles) =
            tokio::try_join!(engine.containers(), engine.all_files(), engine.bundles())?;
        let alive = alive.await?;
        let own = &backend.identity.incarnation;
        let is_orphan = |resource: &Resource| match &resource.labels.incarnation {
            maker if maker == own => !backend.instances.is_held(&resource.labels.sandbox),
            maker => !alive.contains(maker),
        };
        containers.retain(is_orphan);
        files.retain(|files| is_orphan(files) && disposable(&files.labels.sandbox));
        bundles.retain(|maker| maker != own && !alive.contains(maker));

        let remove = |it: Resource| async move { log_failure(backend.remove(&it).await) };
        stream::iter(containers).for_each_concurrent(REMOVALS_MAX, remove).await;
        let remove_files = |it: Resource| async move { log_failure(backend.remove_files(&it.labels.sandbox).await) };
        stream::iter(files).for_each_concurrent(REMOVALS_MAX, remove_files).await;
        for maker in bundles {
            log_failure(engine.remove_bundle(&maker).await);
        }
        Ok(())
    }

    async fn close(&self) {
        self.0.instances.close().await;
        if let Err(error) = self.0.engine.remove_bundle(&self.0.identity.incarnation).await {
            tracing::warn!("the copy of the proxy is left for the next sweep: {error}");
        }
    }

    fn is_shared(&self) -> bool {
        self.0.settings.kind == Kind::Kubernetes || self.0.settings.docker_shared
    }

    fn needs_image(&self, _: &str) -> bool {
        false
    }

    fn engine(&self) -> Option<&dyn EngineImages> {
        Some(&*self.0.engine)
    }
}

fn log_failure(removal: Result<()>) {
    if let Err(error) = removal {
        tracing::warn!("an orphan is left: {error}");
    }
}
