//! One instance of a sandbox on an engine, from clearing its name to its removal.

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::Instant;
use towline_runtime::{Claim, Error, Files, Identity, ImageReference, Instances, Spec, Started};
use uuid::Uuid;

use crate::engine::{Engine, Resource, Result, pause, until_gone};
use crate::handshake;
use crate::labels::Labels;
use crate::settings::Settings;

/// An engine, and what this server has on it.
pub(crate) struct Backend {
    pub engine: Box<dyn Engine>,
    pub identity: Identity,
    pub settings: Settings,
    pub instances: Instances,
}

impl Backend {
    /// Returns once the engine confirms that the container with this id is gone.
    pub async fn remove(&self, container: &Resource) -> Result<()> {
        let name = &container.labels.sandbox;
        until_gone(&format!("the container of sandbox {name}"), || async {
            self.engine.remove(container).await?;
            Ok(self.engine.container(name).await?.is_none_or(|found| found.id != container.id))
        })
        .await
    }

    pub async fn remove_files(&self, name: &str) -> Result<()> {
        until_gone(&format!("the files of sandbox {name}"), || self.engine.remove_files(name)).await
    }
}

pub(crate) struct Supervisor {
    backend: Arc<Backend>,
    claim: Claim,
    spec: Spec,
    image: ImageReference,
    labels: Labels,
    deadline: Instant,
}

impl Supervisor {
    pub fn new(backend: Arc<Backend>, claim: Claim, spec: Spec, image: ImageReference) -> Self {
        let Identity { deployment, incarnation } = backend.identity.clone();
        let instance = Uuid::new_v4().to_string();
        let labels = Labels { deployment, sandbox: spec.name.clone(), incarnation, instance, fence: spec.fence };
        Self { deadline: Instant::now() + backend.settings.start_wait, backend, claim, spec, image, labels }
    }

    /// A task of its own, so that a caller who gives up cannot interrupt a request that makes something.
    pub async fn run(self, answer: oneshot::Sender<Result<Started>>) {
        let (failure, was_taken) = match self.start().await {
            Ok(started) => {
                let link = started.link.clone();
                let was_taken = answer.send(Ok(started)).is_ok();
                self.claim.instance.ending.run_until_cancelled(link.closed()).await;
                // The proxy then saves and exits by itself, even if the engine cannot be reached.
                link.close();
                (None, was_taken)
            }
            Err(error) => (Some((answer, error)), false),
        };
        if let Err(error) = self.clean_up(self.spec.files == Files::Fresh && !was_taken).await {
            tracing::warn!("sandbox {} is left for the next sweep: {error}", self.spec.name);
        }
        drop(self);
        if let Some((answer, error)) = failure {
            let _ = answer.send(Err(error));
        }
    }

    async fn start(&self) -> Result<Started> {
        let engine = &self.backend.engine;
        let name = &self.spec.name;
        let key = Uuid::new_v4().to_string();
        let began = Instant::now();
        let container = loop {
            self.interruptible(self.remove_predecessor()).await?;
            let files = engine.files(name).await?;
            match (self.spec.files, files) {
                (Files::Kept, None) => return Err(Error::FilesGone),
                // The server that took over may have parked it, so only the files carry the newer fence.
                (Files::Fresh, Some(files)) if files.labels.fence > self.spec.fence => return Err(Error::Superseded),
                _ => {}
            }
            self.interruptible(engine.pull(&self.image, &|_, _, _| {})).await?;
            if self.spec.files == Files::Fresh {
                self.renew_files().await?;
            }
            if let Some(container) = engine.create(&self.spec, &self.image, &self.labels, &key).await? {
                break container;
            }
            pause(began).await;
        };
        // Docker makes an empty volume, with no labels, for one that has gone since the look above.
        engine.files(name).await?.ok_or(Error::FilesGone)?;
        self.interruptible(async { handshake::perform(engine.connect(&container, &key).await?, &self.spec).await })
            .await
    }

    async fn remove_predecessor(&self) -> Result<()> {
        match self.backend.engine.container(&self.spec.name).await? {
            Some(earlier) if earlier.labels.fence > self.spec.fence => Err(Error::Superseded),
            Some(earlier) => self.backend.remove(&earlier).await,
            None => Ok(()),
        }
    }

    async fn renew_files(&self) -> Result<()> {
        let engine = &self.backend.engine;
        let name = &self.spec.name;
        until_gone(&format!("the earlier files of sandbox {name}"), || async {
            // Checked on each try: another server may take over during a pull, or while this one is frozen.
            match engine.files(name).await? {
                Some(files) if files.labels.fence > self.spec.fence => Err(Error::Superseded),
                _ => engine.remove_files(name).await,
            }
        })
        .await?;
        engine.create_files(&self.spec, &self.labels).await
    }

    async fn interruptible<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        let wait = humantime::format_duration(self.backend.settings.start_wait);
        let late = format!("the sandbox did not start within {wait}: if its image is large, raise TOWLINE_START_WAIT");
        tokio::select! {
            biased;
            () = self.claim.instance.ending.cancelled() => Err(Error::Engine("the sandbox was stopped while it started".into())),
            () = tokio::time::sleep_until(self.deadline) => Err(Error::Engine(late)),
            outcome = step => outcome,
        }
    }

    /// Removes only what bears this instance's label.
    async fn clean_up(&self, with_files: bool) -> Result<()> {
        let engine = &self.backend.engine;
        let name = &self.spec.name;
        let is_ours = |resource: &Resource| resource.labels.instance == self.labels.instance;
        match engine.container(name).await? {
            Some(container) if is_ours(&container) => self.backend.remove(&container).await?,
            Some(_) => return Ok(()),
            None => {}
        }
        if with_files && engine.files(name).await?.is_some_and(|files| is_ours(&files)) {
            self.backend.remove_files(name).await?;
        }
        Ok(())
    }
}
