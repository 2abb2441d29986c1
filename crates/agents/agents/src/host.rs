//! A data folder that is open, with a service for each family of requests, from its start to its shutdown.

mod open;

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use towline_accounts::{Accounts, Caller, ChatGpt, Sessions};
use towline_cluster::Cluster;
use towline_refusal::{Result, unavailable};
use towline_settings::{LiveSettings, OpenError, Reserve};
use towline_store::Store;
use towline_wire::api::ServerInfo;
use towline_workspaces::{Images, Repositories, Volumes};

use crate::actor::{Actors, Ask};
use crate::attachments::Attachments;
use crate::launcher::Workspaces;
use crate::metrics;
use crate::requests::{
    Agents, Checkpoints, Containers, Controls, Disk, Listing, Messages, Orphans, Replicas, Starter, Uploads, Work,
};
use crate::variables::Variables;

const PING_WAIT_MAX: Duration = Duration::from_secs(2);
const DRAIN_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// Only the faces hold this. No service can reach another through it.
pub struct Host {
    pub accounts: Arc<Accounts>,
    pub sessions: Arc<Sessions>,
    pub chatgpt: Arc<ChatGpt>,
    pub variables: Arc<Variables>,
    pub images: Arc<Images>,
    pub volumes: Arc<Volumes>,
    pub repositories: Arc<Repositories>,
    pub starter: Arc<Starter>,
    pub uploads: Arc<Uploads>,
    pub agents: Arc<Agents>,
    pub listing: Listing,
    pub messages: Arc<Messages>,
    pub attachments: Arc<Attachments>,
    pub controls: Arc<Controls>,
    pub work: Arc<Work>,
    pub checkpoints: Arc<Checkpoints>,
    pub containers: Arc<Containers>,
    pub orphans: Arc<Orphans>,
    pub disk: Disk,
    pub replicas: Arc<Replicas>,
    pub reserve: Arc<Reserve>,
    pub settings: Arc<LiveSettings>,
    /// A folder for temporary files, on the data folder's disk.
    pub scratch: PathBuf,
    store: Store,
    cluster: Arc<Cluster>,
    actors: Arc<Actors>,
    workspaces: Arc<Workspaces>,
    _lock: File,
}

impl Host {
    /// Lets every interrupted agent go on. `url` is where other replicas reach this one.
    pub async fn recover(&self, url: String) -> std::result::Result<(), OpenError> {
        self.uploads.recover().await?;
        let Actors { tasks, closing, notifier, search_index, .. } = &*self.actors;
        tasks.spawn(closing.clone().run_until_cancelled_owned(notifier.clone().run()));
        tasks.spawn(closing.clone().run_until_cancelled_owned(search_index.clone().run()));
        if self.cluster.is_replica() {
            let replicas = self.replicas.clone();
            return Ok(self.cluster.join(url, Box::new(move |event| replicas.handle(event))).await?);
        }
        for (id, _) in self.store.agent_ids().await?.into_iter().filter(|(_, active)| *active) {
            drop(self.actors.ask(id, Ask::Wake));
        }
        Ok(())
    }

    pub fn info(&self, caller: &Caller) -> Result<ServerInfo> {
        let mut info = ServerInfo::default();
        info.version = env!("CARGO_PKG_VERSION").into();
        info.engine = self.workspaces.engine();
        if caller.is_owner() {
            info.orphans = Some(self.orphans.count.load(Ordering::Relaxed)).filter(|count| *count > 0);
        }
        if caller.is_owner() && info.engine.is_none() {
            let lent = self.settings.current().lent().map_err(unavailable)?.folders();
            info.lent = lent.iter().map(|folder| folder.display().to_string()).collect();
            info.machine = towline_workspaces::machine_name();
        }
        Ok(info)
    }

    /// Whether it should be sent requests.
    pub async fn check_ready_to_serve(&self) -> Result<()> {
        if self.actors.closing.is_cancelled() || self.cluster.draining.is_cancelled() {
            return Err(unavailable("the server is shutting down"));
        }
        self.reserve.check_disk()?;
        let silent = |_| unavailable("the store does not answer");
        Ok(tokio::time::timeout(PING_WAIT_MAX, self.store.ping()).await.map_err(silent)??)
    }

    /// Brings the gauges in the process's registry up to date.
    pub fn update_gauges(&self) {
        metrics::LIVE_SANDBOXES.set(self.workspaces.live_count() as i64);
        metrics::BUSY_AGENTS.set(self.actors.mailboxes.count() as i64);
        metrics::REPLICAS.set(1 + self.cluster.peer_count() as i64);
    }

    /// Parks the longest idle sandbox, if there is one, to get its descriptors back.
    pub fn park_one(&self) {
        self.workspaces.park_one();
    }

    /// Whether no agent has work, no sandbox is live, and no notification waits.
    pub fn is_idle(&self) -> bool {
        self.workspaces.live_count() == 0 && self.actors.mailboxes.count() == 0 && self.actors.notifier.is_idle()
    }

    /// A replica hands each agent over as soon as it runs no command. Returns when all have gone, or at the end of the
    /// grace period. Requests should be served meanwhile.
    pub async fn drain(&self) {
        if !self.cluster.is_replica() {
            return;
        }
        let drained = async {
            self.cluster.begin_drain().await.ok();
            while self.actors.mailboxes.count() > 0 {
                tokio::time::sleep(DRAIN_CHECK_INTERVAL).await;
            }
        };
        tokio::time::timeout(self.settings.current().shutdown_grace, drained).await.ok();
    }

    /// Resolves once [`Self::close`] has begun.
    pub async fn closing(&self) {
        self.actors.closing.cancelled().await;
    }

    /// Running turns stay open in the store, and go on at the next start.
    pub async fn close(&self) {
        self.actors.closing.cancel();
        self.actors.tasks.close();
        self.actors.tasks.wait().await;
        self.workspaces.close().await;
        self.cluster.leave().await;
        self.store.close().await;
    }
}
