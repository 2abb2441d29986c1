//! Starts sandboxes, and sees each one to its end.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use towline_link::Link;
use towline_runtime::{
    Claim, During, EngineImages, Error, Files, Image, Instances, Mount, Runtime, Sandbox, Spec, Started, check_name,
};

use crate::cgroup::{Cgroups, Group};
use crate::ids::Ids;
use crate::image;
use crate::launch::launch;
use crate::loss::LossRecord;
use crate::plan::Plan;
use crate::process::{Init, end_orphans};
use crate::roots::Roots;
use crate::template::{START_WAIT, Template};
use crate::{blocking, private_folder};

/// The embedded runtime. Clones share it.
#[derive(Clone)]
pub struct EmbeddedRuntime(Arc<Shared>);

struct Shared {
    /// No sandbox may see this folder.
    data: PathBuf,
    /// Notes the running sandboxes.
    records: PathBuf,
    roots: Roots,
    loss: LossRecord,
    cgroups: Cgroups,
    template: Template,
    ids: Ids,
    instances: Instances,
}

impl EmbeddedRuntime {
    /// Opens `DATA/sandboxes`, and makes it if it is absent. The caller must hold a lock on `DATA`, which is hidden
    /// from every sandbox.
    ///
    /// Blocks until the sandboxes of an earlier, killed server are gone. On cgroup v2 it may move this process into
    /// another cgroup, so call it before starting other children.
    pub fn open(folder: &Path) -> Result<EmbeddedRuntime, Error> {
        let canonical = private_folder(folder)?;
        // Resolved apart from `folder`, which may be a link to another disk.
        let absolute = std::path::absolute(folder).during_at("resolve", folder)?;
        let data = absolute.parent().unwrap_or(&absolute).to_owned();
        let records = private_folder(&canonical.join("running"))?;
        end_orphans(&records)?;
        let roots = Roots::open(&canonical)?;
        let loss = LossRecord::open(&canonical)?;
        let ids = Ids::of_this_process()?;
        let cgroups = Cgroups::open();
        let template = Template::start(roots.folder()).inspect_err(|_| cgroups.close())?;
        Ok(EmbeddedRuntime(Arc::new(Shared {
            data,
            records,
            roots,
            loss,
            cgroups,
            template,
            ids,
            instances: Instances::default(),
        })))
    }

    /// Closes the runtime, and waits until removed files are deleted. It is for a folder that is not opened again.
    pub async fn dispose(&self) {
        self.close().await;
        let shared = self.0.clone();
        let _ = blocking(move || shared.roots.finish_removals()).await;
    }

    pub(crate) fn ids(&self) -> Ids {
        self.0.ids
    }

    pub(crate) fn cgroups(&self) -> &Cgroups {
        &self.0.cgroups
    }
}

#[async_trait]
impl Runtime for EmbeddedRuntime {
    async fn start(&self, spec: Spec) -> Result<Sandbox, Error> {
        if let Image::Reference(_) = spec.image {
            return Err(Error::needs_another_runtime());
        }
        spec.check()?;
        let claim = self.0.instances.claim(&spec.name).await?;
        let instance = claim.instance.clone();
        let keep_files = Arc::new(AtomicBool::new(spec.files == Files::Kept));
        let supervisor = Supervisor {
            init: None,
            group: None,
            _mounts: spec.mounts.clone(),
            keep_files: keep_files.clone(),
            shared: self.0.clone(),
            claim,
        };
        let (answer, answered) = oneshot::channel();
        tokio::spawn(supervisor.run(spec, answer));
        let starting = async {
            let link = answered.await.map_err(|_| Error::Closed)??;
            keep_files.store(true, Ordering::SeqCst);
            Ok(Started { link, last_loss: self.0.loss.last_loss })
        };
        Sandbox::once_started(instance, starting).await
    }

    /// The deleting goes on in the background.
    async fn remove_files(&self, name: &str) -> Result<(), Error> {
        check_name(name)?;
        let claim = self.0.instances.claim(name).await?;
        let shared = self.0.clone();
        blocking(move || {
            let claim = claim;
            shared.roots.remove(&claim.name)
        })
        .await?
    }

    async fn names(&self) -> Result<Vec<String>, Error> {
        self.0.roots.names()
    }

    async fn sync(&self, _: &Link) -> Result<(), Error> {
        let shared = self.0.clone();
        blocking(move || shared.roots.sync()).await?
    }

    /// No other server uses this folder, so all that this one does not hold is an orphan.
    async fn sweep(
        &self,
        disposable: for<'a> fn(&'a str) -> bool,
        _: BoxFuture<'_, Result<HashSet<String>, Error>>,
    ) -> Result<(), Error> {
        self.0.roots.retain(|name| !disposable(name) || self.0.instances.is_held(name))
    }

    /// It does not wait for removed files to be deleted, which can take minutes. The next runtime finishes that.
    async fn close(&self) {
        self.0.instances.close().await;
        let shared = self.0.clone();
        let _ = blocking(move || {
            shared.template.end();
            shared.cgroups.close();
            match shared.roots.sync() {
                Ok(()) => shared.loss.mark_clean(),
                Err(error) => tracing::warn!(%error, "the sandboxes' files may not all be on the disk"),
            }
        })
        .await;
    }

    fn is_shared(&self) -> bool {
        false
    }

    fn needs_image(&self, name: &str) -> bool {
        self.0.roots.has_image_layers(name)
    }

    fn bytes_of(&self, name: &str) -> Option<u64> {
        self.0.roots.bytes_of(name)
    }

    fn engine(&self) -> Option<&dyn EngineImages> {
        None
    }
}

/// All that one instance of a sandbox holds. Dropping it gives everything back, and blocks.
struct Supervisor {
    init: Option<Init>,
    group: Option<Group>,
    /// Its volumes cannot be deleted while this is held.
    _mounts: Vec<Mount>,
    keep_files: Arc<AtomicBool>,
    shared: Arc<Shared>,
    claim: Claim,
}

impl Supervisor {
    /// A task of its own, so that a caller who gives up cannot interrupt it half-way.
    async fn run(mut self, spec: Spec, answer: oneshot::Sender<Result<Link, Error>>) {
        let Ok((stream, supervisor)) = blocking(move || (self.set_up(spec), self)).await else { return };
        let mut answer = Some(answer);
        let outcome = match stream {
            Ok(stream) => supervisor.watch(stream, &mut answer).await,
            Err(error) => Err(error),
        };
        let _ = blocking(move || drop(supervisor)).await;
        if let (Some(answer), Err(error)) = (answer, outcome) {
            let _ = answer.send(Err(error));
        }
    }

    fn set_up(&mut self, spec: Spec) -> Result<std::os::unix::net::UnixStream, Error> {
        let Shared { data, records, roots, cgroups, template, ids, .. } = &*self.shared;
        let steps = image::steps(&spec, &[data, roots.folder().parent().unwrap_or(data)])?;
        let layers = roots.prepare(&spec, *ids)?;
        let group = self.group.insert(cgroups.create(&spec.name, spec.memory_bytes)?);
        let plan = Plan {
            layers: image::layers_from(&layers, roots.folder()),
            program_folder: spec.image.layers().and_then(|image| image.working_folder.clone()),
            ids: if spec.image.layers().is_some() { ids.widened() } else { *ids },
            cgroups: group.membership(),
            steps,
            env: image::environment(&spec),
            memory_bytes: spec.memory_bytes,
            disk_bytes: spec.disk_bytes,
            sample_memory: cgroups.memory().is_none(),
            weighs_processor: cgroups.cpu().is_some(),
            root: spec.name,
        };
        let (init, stream) = launch(&plan, template, records)?;
        self.init = Some(init);
        Ok(stream)
    }

    /// Sends the link to `answer`, and returns when PID 1 has ended.
    async fn watch(
        &self,
        stream: std::os::unix::net::UnixStream,
        answer: &mut Option<oneshot::Sender<Result<Link, Error>>>,
    ) -> Result<(), Error> {
        let Some(Init { process: init, .. }) = &self.init else { return Ok(()) };
        let exit = init.watch()?;
        let ending = &self.claim.instance.ending;
        let stopped = || Error::NotUp("it was stopped while it started".into());
        let link = ending.run_until_cancelled(connect(stream)).await.ok_or_else(stopped)??;
        if let Some(answer) = answer.take() {
            let _ = answer.send(Ok(link));
        }
        if ending.run_until_cancelled(exit.readable()).await.is_none() {
            init.kill();
            // Waiting here keeps a slow death off the blocking threads.
            let _ = exit.readable().await;
        }
        Ok(())
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        // In this order: a cgroup cannot go before its processes, and the name is freed last, with `claim`.
        self.init = None;
        self.group = None;
        if !self.keep_files.load(Ordering::SeqCst)
            && let Err(error) = self.shared.roots.remove(&self.claim.name)
        {
            tracing::warn!(%error, "the files of a sandbox that never started were left behind");
        }
    }
}

async fn connect(stream: std::os::unix::net::UnixStream) -> Result<Link, Error> {
    let stream = stream.set_nonblocking(true).and_then(|()| tokio::net::UnixStream::from_std(stream));
    match tokio::time::timeout(START_WAIT, Link::connect(stream.during("register the sandbox's link")?)).await {
        Ok(link) => link.map_err(|error| Error::NotUp(error.to_string())),
        Err(_) => Err(Error::NotUp(format!("its proxy was silent for {START_WAIT:?}"))),
    }
}
