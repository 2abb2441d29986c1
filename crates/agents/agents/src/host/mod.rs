//! The way in: opening and closing the data folder. Each file beside this one holds one family of requests.

mod accounts;
mod agents;
mod engine_images;
mod files;
mod image_quota;
mod images;
mod join;
mod messages;
mod orphans;
mod pull_request;
mod replicas;
mod sessions;
mod start;
mod sweep;
mod uploads;
mod variables;
mod volumes;
mod work;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use towline_embedded::Volumes;
use towline_engine::{Identity, Runtime};
use towline_harness::{Coder, Entry, ModelAccess};
use towline_image::Images;
use towline_model::Models;
use towline_store::{AgentRecord, Replica, Store};
use towline_wire::api::{Agent, AgentId, Refusal, Slug};
use uuid::Uuid;

use self::image_quota::ImageQuota;
pub use self::join::Joined;
pub use self::sessions::Session;
pub(crate) use self::variables::StoredVariables;
use crate::account::{Accounts, Allowance, new_token};
use crate::actor::{Ask, Mailboxes};
use crate::agent_spec::AgentSpec;
use crate::cluster::Cluster;
use crate::feed::Feeds;
use crate::fleet::{Fleet, Inference};
use crate::github_token::GitHubTokens;
use crate::harness_config::HarnessConfig;
use crate::ledger::{AgentState, Phase};
use crate::repository::Repositories;
use crate::reserve::Reserve;
use crate::sealer::Sealer;
use crate::settings::shells::AgentVariables;
use crate::{Caller, DataFolder, LiveSettings, OpenError, Result, Settings, no_such_agent, unavailable};

#[derive(Clone)]
pub struct Host(Arc<Shared>);

pub(crate) struct Shared {
    pub store: Store,
    pub settings: Arc<LiveSettings>,
    pub accounts: Accounts,
    pub sealer: Arc<Sealer>,
    pub repositories: Arc<Repositories>,
    images: Images,
    image_quota: ImageQuota,
    volumes: Volumes,
    pub models: Models,
    pub fleet: Arc<Fleet>,
    pub feeds: Arc<Feeds>,
    pub mailboxes: Mailboxes,
    /// What must finish before the store closes.
    pub tasks: TaskTracker,
    pub closing: CancellationToken,
    /// Cancelled once those tasks and the sandboxes have ended.
    pub closed: CancellationToken,
    /// `None` on SQLite.
    pub cluster: Option<Cluster>,
    uploads: uploads::Uploads,
    scratch: PathBuf,
    reserve: Reserve,
    /// How many orphaned workspaces there were at the last look.
    orphans: AtomicUsize,
    _claim: File,
}

impl Host {
    /// Clears away what a killed server left. No agent goes on until [`Self::recover`].
    /// `in_background` says that a command started this server, and not a person.
    pub async fn open(folder: &DataFolder, in_background: bool) -> std::result::Result<Self, OpenError> {
        let claim = folder.claim()?;
        // On a full disk a start needs the reserve. It is taken back by `Self::refill_reserve`.
        let reserve = Reserve::new(folder.path());
        reserve.release_if_short();
        let settings = Arc::new(LiveSettings::open(folder, in_background).map_err(OpenError::Settings)?);
        let owner_token = match folder.owner_token()? {
            Some(token) => token,
            None => {
                let token = new_token();
                folder.write("token", &format!("{token}\n"))?;
                token
            }
        };
        let now = settings.current();
        let id = folder.id()?;
        let store = match &now.database_url {
            Some(url) => Store::connect(url, now.lease).await?,
            None => Store::open(&folder.store()?).await?,
        };
        // This process has the folder's lock, so an earlier run on it is dead, whatever its lease says.
        for (earlier, _) in if store.is_shared() { store.replicas().await? } else { Vec::new() } {
            if earlier.folder == id {
                store.expel(&earlier.id, false).await?;
            }
        }
        let incarnation = Uuid::new_v4().simple().to_string();
        let deployment = store.deployment(&Uuid::new_v4().simple().to_string()).await?;
        if let Err(refusal) = folder.bind_to(&deployment) {
            store.close().await;
            return Err(refusal);
        }
        let sealer = Arc::new(Sealer::load(folder, &store, &deployment, &owner_token).await?);
        let github_tokens = GitHubTokens::open(store.clone(), sealer.clone(), &now.github).await?;
        let identity = Identity { deployment, incarnation: incarnation.clone() };
        let runtime = Runtime::open(&now.runtime, identity, &folder.sandboxes()).await?;
        let place = if runtime.is_shared() { String::new() } else { id.clone() };
        let me = Replica { id: incarnation, folder: id, place, url: String::new(), secret: new_token() };
        let scratch = folder.fresh_scratch()?;
        let host = Self(Arc::new(Shared {
            accounts: Accounts::new(store.clone(), &owner_token),
            repositories: Repositories::new(github_tokens, settings.clone(), &scratch),
            images: Images::open(&folder.path().join("images"))?,
            image_quota: ImageQuota::open(folder)?,
            volumes: Volumes::open(&folder.path().join("volumes"))?,
            models: Models::default(),
            fleet: Fleet::new(runtime, settings.clone()),
            feeds: Arc::default(),
            mailboxes: Mailboxes::default(),
            tasks: TaskTracker::new(),
            closing: CancellationToken::new(),
            closed: CancellationToken::new(),
            cluster: store.is_shared().then(|| Cluster::new(me, now.lease)),
            uploads: uploads::Uploads::default(),
            sealer,
            store,
            settings,
            scratch,
            reserve,
            orphans: AtomicUsize::default(),
            _claim: claim,
        }));
        // A replica sweeps a shared engine once it has joined, and beside its work: a dead node can hold a sweep up.
        if !(host.0.fleet.runtime.is_shared() && host.is_replica()) {
            host.0.sweep().await?;
        }
        host.0.renew_keys(now.shells.keys().cloned().collect()).await;
        Ok(host)
    }

    /// Lets every interrupted agent go on. `url` is where other replicas reach this one.
    pub async fn recover(&self, url: String) -> std::result::Result<(), OpenError> {
        self.recover_uploads().await?;
        if self.is_replica() {
            return Ok(self.0.join_cluster(url).await?);
        }
        for (id, _) in self.0.store.agent_ids().await?.into_iter().filter(|(_, active)| *active) {
            drop(self.0.ask(id, Ask::Wake));
        }
        Ok(())
    }

    /// Sets disk space aside for stopping and erasing agents on a full disk. Call it once the start has written its files.
    pub fn refill_reserve(&self) {
        self.0.reserve.refill();
    }

    /// Parks the longest idle sandbox, if there is one, to get its descriptors back.
    pub fn park_one(&self) {
        self.0.fleet.park_one();
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.0.settings.current()
    }

    /// A folder for temporary files, on the data folder's disk.
    pub fn scratch(&self) -> &Path {
        &self.0.scratch
    }

    /// Whether no agent has work and no sandbox is live.
    pub fn is_idle(&self) -> bool {
        self.0.fleet.count() == 0 && self.0.mailboxes.is_empty()
    }

    /// Resolves once [`Self::close`] has begun.
    pub async fn closing(&self) {
        self.0.closing.cancelled().await;
    }

    /// Running turns stay open in the store, and go on at the next start.
    pub async fn close(&self) {
        self.0.closing.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
        self.0.fleet.close().await;
        self.0.closed.cancel();
        self.0.leave_cluster().await;
        self.0.store.close().await;
    }

    /// Another account's agent, and a malformed id, answer as an unknown one does.
    async fn find(&self, caller: &Caller, id: &str) -> Result<AgentRecord> {
        let found = self.0.store.agent(id.parse().map_err(|_| no_such_agent())?).await.map_err(unavailable)?;
        found.filter(|agent| agent.account == caller.id).ok_or_else(no_such_agent)
    }

    /// Runs `work` to its end even if the request that asked for it goes away.
    async fn unsplit<T: Send + 'static>(&self, work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
        self.0.tasks.spawn(work).await.unwrap_or_else(|panic| Err(unavailable(panic)))
    }
}

impl Shared {
    pub async fn agent_spec(&self, id: AgentId) -> Result<AgentSpec> {
        let agent_spec = self.store.agent_spec(id).await.map_err(unavailable)?.ok_or_else(no_such_agent)?;
        serde_json::from_str(&agent_spec).map_err(unavailable)
    }

    pub fn coder(
        &self,
        caller: &Caller,
        variables: &AgentVariables,
        harness_config: &HarnessConfig,
        history: Vec<Entry>,
    ) -> Result<Coder> {
        let (HarnessConfig::Coder(settings), Some(model)) = (harness_config, harness_config.model()) else {
            return Err(unavailable("the agent is not the built-in one"));
        };
        Ok(Coder::new(
            settings.clone(),
            model.parse().map_err(unavailable)?,
            self.models.clone(),
            self.model_access(caller, variables),
            history,
        ))
    }

    pub fn inference(&self, caller: &Caller, variables: &AgentVariables) -> Arc<Inference> {
        Inference::new(self.models.clone(), self.model_access(caller, variables), caller.clone())
    }

    pub fn model_access(&self, caller: &Caller, variables: &AgentVariables) -> Arc<dyn ModelAccess> {
        Arc::new(Allowance {
            caller: caller.clone(),
            variables: variables.clone(),
            store: self.store.clone(),
            settings: self.settings.clone(),
        })
    }
}

fn state(record: &AgentRecord) -> Result<AgentState> {
    serde_json::from_str(&record.state).map_err(|error| unreadable(error.into()))
}

/// For a record that no retry will mend.
pub(crate) fn unreadable(error: towline_store::Error) -> Refusal {
    Refusal {
        retry_after: Some(crate::MENDING_SECONDS),
        ..Slug::Unavailable.because(format!("{error}: restore the store from a backup, or erase this agent"))
    }
}

/// An agent whose record cannot be read is shown as failed, so that it can be seen and erased, and lists still work.
pub(crate) fn show(record: &AgentRecord) -> Agent {
    let summary = serde_json::from_str(&record.summary).map_err(|error| unreadable(error.into()));
    let (mut state, fault) = match (state(record), &summary) {
        (Ok(state), summary) => (state, summary.as_ref().err().cloned()),
        (Err(fault), _) => (AgentState::new(Phase::Ready), Some(fault)),
    };
    if let Some(fault) = fault {
        state.show_as_failed(fault);
    }
    state.show(record.id, &summary.unwrap_or_default())
}
