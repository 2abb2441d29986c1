//! Starts sandboxes, and sees each one to its end.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::oneshot;
use tokio_util::sync::DropGuard;
use towline_link::Link;

use crate::cgroup::{Cgroups, Group};
use crate::error::{During, Error};
use crate::ids::Ids;
use crate::instances::{Claim, Instance, Instances};
use crate::launch::{START_WAIT, launch};
use crate::plan::Plan;
use crate::process::{Init, end_orphans};
use crate::roots::{Roots, private_folder};
use crate::spec::check_name;
use crate::template::Template;
use crate::{Files, Mount, Spec, image};

/// The embedded runtime. Clones share it.
#[derive(Clone)]
pub struct Runtime(Arc<Shared>);

struct Shared {
    /// No sandbox may see this folder.
    data: PathBuf,
    /// Notes the running sandboxes.
    records: PathBuf,
    roots: Roots,
    cgroups: Cgroups,
    template: Template,
    ids: Ids,
    instances: Instances,
}

/// A running sandbox. Dropping it kills it, and the rest of [`Sandbox::stop`] happens in the background.
pub struct Sandbox {
    link: Link,
    instance: Instance,
    _end_on_drop: DropGuard,
}

impl Sandbox {
    pub fn link(&self) -> &Link {
        &self.link
    }

    /// Kills the sandbox, and returns when its processes and cgroups are gone. Its files stay.
    pub async fn stop(&self) {
        self.instance.end().await;
    }
}

impl Runtime {
    /// Opens `DATA/sandboxes`, and makes it if it is absent. The caller must hold a lock on `DATA`, which is hidden
    /// from every sandbox.
    ///
    /// Blocks until the sandboxes of an earlier, killed server are gone. On cgroup v2 it may move this process into
    /// another cgroup, so call it before starting other children.
    pub fn open(folder: &Path) -> Result<Runtime, Error> {
        let canonical = private_folder(folder)?;
        // Resolved apart from `folder`, which may be a link to another disk.
        let absolute = std::path::absolute(folder).during_at("resolve", folder)?;
        let data = absolute.parent().unwrap_or(&absolute).to_owned();
        let records = private_folder(&canonical.join("running"))?;
        end_orphans(&records)?;
        let roots = Roots::open(&canonical)?;
        let ids = Ids::of_this_process()?;
        let cgroups = Cgroups::open();
        let template = Template::start(roots.folder()).inspect_err(|_| cgroups.close())?;
        Ok(Runtime(Arc::new(Shared { data, records, roots, cgroups, template, ids, instances: Instances::default() })))
    }

    /// Returns once the proxy answers. A sandbox that still runs under the same name is stopped first.
    ///
    /// If it fails or is dropped, nothing is left but the files that [`Files::Kept`] named.
    pub async fn start(&self, spec: Spec) -> Result<Sandbox, Error> {
        spec.check()?;
        let claim = self.0.instances.claim(&spec.name).await?;
        let instance = claim.instance.clone();
        let _end_on_drop = instance.ending.clone().drop_guard();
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
        let link = answered.await.map_err(|_| Error::Closed)??;
        keep_files.store(true, Ordering::SeqCst);
        Ok(Sandbox { link, instance, _end_on_drop })
    }

    /// Removes a sandbox's files, if it has any, and stops it first if it runs. The deleting goes on in the background.
    pub async fn remove_files(&self, name: &str) -> Result<(), Error> {
        check_name(name)?;
        let claim = self.0.instances.claim(name).await?;
        let shared = self.0.clone();
        blocking(move || {
            let claim = claim;
            shared.roots.remove(&claim.name)
        })
        .await?
    }

    /// Removes the files of every sandbox whose name `keep` refuses. It is meant for start-up.
    pub fn retain(&self, keep: impl Fn(&str) -> bool) -> Result<(), Error> {
        self.0.roots.retain(|name| keep(name) || self.0.instances.is_held(name))
    }

    /// The sandboxes that have files here.
    pub fn names(&self) -> Result<Vec<String>, Error> {
        self.0.roots.names()
    }

    /// Whether the files of this sandbox were made over an image, and so open only over one.
    pub fn lies_over_image(&self, name: &str) -> bool {
        self.0.roots.lies_over_image(name)
    }

    /// Returns once all that sandboxes have written would survive a power cut.
    pub async fn sync(&self) -> Result<(), Error> {
        let shared = self.0.clone();
        blocking(move || shared.roots.sync()).await?
    }

    /// Stops every sandbox, and removes the runtime's cgroups. Nothing can be started after it.
    ///
    /// It does not wait for removed files to be deleted, which can take minutes. The next runtime finishes that.
    pub async fn shut_down(&self) {
        self.0.instances.close().await;
        let shared = self.0.clone();
        let _ = blocking(move || {
            shared.template.end();
            shared.cgroups.close();
        })
        .await;
    }

    /// Shuts down, and deletes what has been removed. It is for a folder that no runtime will open again.
    pub async fn close(&self) {
        self.shut_down().await;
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
            Ok(stream) => supervisor.attend(stream, &mut answer).await,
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
        roots.prepare(&spec, *ids)?;
        let group = self.group.insert(cgroups.create(&spec.name, spec.memory_bytes)?);
        let plan = Plan {
            layers: spec.image.as_ref().map(|image| image.layers_from(roots.folder())).unwrap_or_default(),
            program_folder: spec.image.as_ref().and_then(|image| image.working_folder.clone()),
            ids: if spec.image.is_some() { ids.widened() } else { *ids },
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

    /// Answers with the link, and returns when PID 1 has ended.
    async fn attend(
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

pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => Error::Closed,
    })
}
