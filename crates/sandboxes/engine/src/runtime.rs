//! The runtime that the settings chose.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tokio::sync::oneshot;
use tokio_util::sync::DropGuard;
use towline_embedded::{Error, Instance, Instances, Spec};
use towline_link::Link;

use crate::engine::{Engine, Image, Progress, Resource, Result};
use crate::handshake::Started;
use crate::labels::{Identity, check_value};
use crate::supervisor::{Backend, Supervisor};
use crate::{Kind, Settings};

/// Orphans that a sweep removes side by side.
const REMOVALS_MAX: usize = 16;

/// Clones share it.
#[derive(Clone)]
pub struct Runtime(Choice);

#[derive(Clone)]
enum Choice {
    Embedded(towline_embedded::Runtime),
    Engine(Arc<Backend>),
}

/// One instance of a sandbox. Dropping it ends that instance, in the background.
pub struct Sandbox(Running);

enum Running {
    Embedded(towline_embedded::Sandbox),
    Engine { link: Link, last_loss: Option<u64>, instance: Instance, _end_on_drop: DropGuard },
}

/// What a deployment had on its engine at one moment.
#[derive(Default)]
pub struct Survey {
    containers: Vec<Resource>,
    files: Vec<Resource>,
    bundles: Vec<String>,
}

impl Sandbox {
    pub fn link(&self) -> &Link {
        match &self.0 {
            Running::Embedded(sandbox) => sandbox.link(),
            Running::Engine { link, .. } => link,
        }
    }

    /// When a start last found that changes outside the workspace and the home had been lost, in epoch milliseconds.
    /// That takes a container that ended with no time to save them. It stays the same until the next loss.
    pub fn last_loss(&self) -> Option<u64> {
        match &self.0 {
            Running::Embedded(_) => None,
            Running::Engine { last_loss, .. } => *last_loss,
        }
    }

    /// Ends this instance, and never a later one of the same name. Its files stay.
    pub async fn stop(&self) {
        match &self.0 {
            Running::Embedded(sandbox) => sandbox.stop().await,
            Running::Engine { instance, .. } => instance.end().await,
        }
    }
}

#[allow(unused_variables, reason = "an engine may be left out")]
async fn connect(settings: &Settings, identity: &Identity) -> Result<Box<dyn Engine>> {
    match settings.kind {
        #[cfg(feature = "docker")]
        Kind::Docker => Ok(Box::new(crate::docker::Docker::connect(settings, identity).await?)),
        #[cfg(feature = "kubernetes")]
        Kind::Kubernetes => Ok(Box::new(crate::kubernetes::Cluster::connect(settings, identity).await?)),
        absent => {
            let name = format!("{absent:?}").to_lowercase();
            let remedy = format!("cargo install --locked --path . --features {name}");
            Err(Error::Invalid(format!("this build of Towline has no {name} runtime: `{remedy}` adds it")))
        }
    }
}

impl Runtime {
    /// `folder` is the embedded runtime's. See [`towline_embedded::Runtime::open`].
    pub async fn open(settings: &Settings, identity: Identity, folder: &Path) -> Result<Runtime> {
        if settings.kind == Kind::Embedded {
            return Ok(Runtime(Choice::Embedded(towline_embedded::Runtime::open(folder)?)));
        }
        check_value(&identity.deployment).and(check_value(&identity.incarnation))?;
        let engine = connect(settings, &identity).await?;
        let backend = Backend { engine, identity, settings: settings.clone(), instances: Instances::default() };
        Ok(Runtime(Choice::Engine(Arc::new(backend))))
    }

    fn backend(&self) -> Option<&Backend> {
        match &self.0 {
            Choice::Embedded(_) => None,
            Choice::Engine(backend) => Some(backend),
        }
    }

    /// Whether every replica reaches the same sandboxes and files.
    pub fn is_shared(&self) -> bool {
        self.backend()
            .is_some_and(|backend| backend.settings.kind == Kind::Kubernetes || backend.settings.docker_shared)
    }

    /// The engine's product and version. `None` for the embedded runtime, which alone has the server's own images,
    /// volumes and folders.
    pub fn engine(&self) -> Option<String> {
        self.backend().map(|backend| backend.engine.describe())
    }

    /// What the image `host` stands for on an engine.
    pub fn default_image(&self) -> Option<Image> {
        let reference = self.backend()?.settings.default_image.clone();
        Some(Image { reference, entrypoint: Vec::new(), stored_logins: true })
    }

    /// An image that the engine has under this name, pinned. Kubernetes names none.
    pub async fn image(&self, name: &str) -> Result<Option<Image>> {
        let Some(backend) = self.backend() else { return Ok(None) };
        backend.engine.image(name).await
    }

    /// Has the engine pull the image now, if it can do so ahead of a start.
    pub async fn pull(&self, image: &Image, progress: Progress<'_>) -> Result<()> {
        let Some(backend) = self.backend() else { return Ok(()) };
        backend.engine.pull(image, progress).await
    }

    /// Returns once the proxy answers. On an engine it runs `image`, or else the default one.
    ///
    /// A live sandbox of that name is seen gone first, unless its fence is higher: that is [`Error::Superseded`].
    pub async fn start(&self, spec: Spec, image: Option<Image>) -> Result<Sandbox> {
        let (backend, image) = match (&self.0, image.or_else(|| self.default_image())) {
            (Choice::Engine(backend), Some(image)) if spec.image.is_none() && spec.mounts.is_empty() => {
                (backend, image)
            }
            (Choice::Embedded(runtime), None) => return Ok(Sandbox(Running::Embedded(runtime.start(spec).await?))),
            _ => return Err(Error::Invalid("the sandbox's image or mounts need another runtime than this one".into())),
        };
        spec.check().and(check_value(&spec.name))?;
        let claim = backend.instances.claim(&spec.name).await?;
        let instance = claim.instance.clone();
        let _end_on_drop = instance.ending.clone().drop_guard();
        let (answer, answered) = oneshot::channel();
        tokio::spawn(Supervisor::new(backend.clone(), claim, spec, image).run(answer));
        let Started { link, last_loss } = answered.await.map_err(|_| Error::Closed)??;
        Ok(Sandbox(Running::Engine { link, last_loss, instance, _end_on_drop }))
    }

    /// Removes a sandbox's files for good, and first the sandbox, whichever server runs it.
    pub async fn remove_files(&self, name: &str) -> Result<()> {
        let backend = match &self.0 {
            Choice::Embedded(runtime) => return runtime.remove_files(name).await,
            Choice::Engine(backend) => backend,
        };
        check_value(name)?;
        let _claim = backend.instances.claim(name).await?;
        if let Some(container) = backend.engine.container(name).await? {
            backend.remove(&container).await?;
        }
        backend.remove_files(name).await
    }

    /// The sandboxes that have files, live or not.
    pub async fn names(&self) -> Result<Vec<String>> {
        match &self.0 {
            Choice::Embedded(runtime) => runtime.names(),
            Choice::Engine(backend) => {
                Ok(backend.engine.all_files().await?.into_iter().map(|files| files.labels.sandbox).collect())
            }
        }
    }

    /// Whether the files of this sandbox open only over an image, and not on the embedded runtime's `host`.
    pub fn needs_image(&self, name: &str) -> bool {
        matches!(&self.0, Choice::Embedded(runtime) if runtime.lies_over_image(name))
    }

    /// Returns once all that the sandbox behind `link` has written would survive a power cut.
    pub async fn sync(&self, link: &Link) -> Result<()> {
        match &self.0 {
            Choice::Embedded(runtime) => runtime.sync().await,
            Choice::Engine(_) => link.sync().await.map_err(|error| Error::Engine(error.to_string())),
        }
    }

    /// The first half of a sweep. Read what is to be kept after it, so that nothing newer than that can be swept.
    pub async fn survey(&self) -> Result<Survey> {
        let Some(Backend { engine, .. }) = self.backend() else { return Ok(Survey::default()) };
        let (containers, files, bundles) = tokio::try_join!(engine.containers(), engine.all_files(), engine.bundles())?;
        Ok(Survey { containers, files, bundles })
    }

    /// Removes the sandboxes of servers that are not `alive`, and those of the files that such servers made which are
    /// `disposable`. This server counts as alive for what it holds now. What cannot be removed is logged.
    pub async fn sweep(
        &self,
        survey: Survey,
        disposable: impl Fn(&str) -> bool,
        alive: &HashSet<String>,
    ) -> Result<()> {
        let backend = match &self.0 {
            Choice::Embedded(runtime) => return runtime.retain(|name| !disposable(name)),
            Choice::Engine(backend) => backend,
        };
        let own = &backend.identity.incarnation;
        let is_orphan = |resource: &Resource| match &resource.labels.incarnation {
            maker if maker == own => !backend.instances.is_held(&resource.labels.sandbox),
            maker => !alive.contains(maker),
        };
        let complain =
            |outcome: Result<()>| drop(outcome.inspect_err(|error| tracing::warn!("an orphan is left: {error}")));
        let Survey { mut containers, mut files, mut bundles } = survey;
        containers.retain(is_orphan);
        files.retain(|files| is_orphan(files) && disposable(&files.labels.sandbox));
        bundles.retain(|maker| maker != own && !alive.contains(maker));
        stream::iter(containers)
            .for_each_concurrent(REMOVALS_MAX, |it| async move { complain(backend.remove(&it).await) })
            .await;
        let remove_files = |it: Resource| async move { complain(backend.remove_files(&it.labels.sandbox).await) };
        stream::iter(files).for_each_concurrent(REMOVALS_MAX, remove_files).await;
        for maker in bundles {
            complain(backend.engine.remove_bundle(&maker).await);
        }
        Ok(())
    }

    /// Stops this server's sandboxes. Nothing can be started after it.
    pub async fn close(&self) {
        match &self.0 {
            Choice::Embedded(runtime) => runtime.shut_down().await,
            Choice::Engine(backend) => {
                backend.instances.close().await;
                if let Err(error) = backend.engine.remove_bundle(&backend.identity.incarnation).await {
                    tracing::warn!("the copy of the proxy is left for the next sweep: {error}");
                }
            }
        }
    }
}
