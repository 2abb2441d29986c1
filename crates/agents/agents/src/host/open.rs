//! Opens a data folder, and hands each part of the server what it needs.

use std::sync::Arc;

use towline_accounts::{Accounts, ChatGpt, GitHubTokens, Sealer, Sessions, new_token};
use towline_cluster::Cluster;
use towline_model::Models;
use towline_runtime::{Error, Identity, Runtime};
use towline_settings::{DataFolder, LiveSettings, OpenError, Reserve, Settings};
use towline_store::{Listed, Replica, Store};
use towline_versions::{Content, Versions};
use towline_workspaces::{Dependencies, Images, Repositories, Volumes, Workspaces};
use uuid::Uuid;

use super::Host;
use crate::actor::Actors;
use crate::attachments::Attachments;
use crate::feed::Feeds;
use crate::launcher::Launcher;
use crate::ledger::{repository_key, show};
use crate::notifier::Notifier;
use crate::requests::{
    Agents, Checkpoints, Containers, Controls, Disk, Listing, Messages, Orphans, Replicas, Starter, Uploads, Work,
};
use crate::variables::Variables;

fn owner_token(folder: &DataFolder) -> Result<String, OpenError> {
    if let Some(token) = folder.owner_token()? {
        return Ok(token);
    }
    let token = new_token();
    folder.write("token", &format!("{token}\n")).map(|()| token)
}

/// Also gives the id of the deployment: all the servers that use this store.
async fn open_store(folder: &DataFolder, settings: &Settings) -> Result<(Store, String), OpenError> {
    let id = folder.id()?;
    let store = match &settings.database_url {
        Some(url) => Store::connect(url, settings.lease).await?,
        None => Store::open(&folder.store()?).await?,
    };
    // This process has the folder's lock, so an earlier run on it is dead, whatever its lease says.
    for (earlier, _) in if store.is_shared() { store.replicas().await? } else { Vec::new() } {
        if earlier.folder == id {
            store.expel(&earlier.id, false).await?;
        }
    }
    let deployment = store.deployment(&Uuid::new_v4().simple().to_string()).await?;
    if let Err(refusal) = folder.bind_to(&deployment) {
        store.close().await;
        return Err(refusal);
    }
    let listing = |record: &_| {
        let agent = show(record);
        let listed =
            Listed { status: agent.status, needs_attention: agent.attention.is_some(), is_archived: agent.archived };
        (listed, repository_key(&agent.repository.unwrap_or_default()))
    };
    store.fill_in_listing(listing).await?;
    Ok((store, deployment))
}

impl Host {
    /// Clears away what a killed server left. No agent goes on until [`Self::recover`].
    /// `in_background` says that a command started this server, and not a person.
    pub async fn open(
        folder: &DataFolder,
        in_background: bool,
        open_runtime: impl AsyncFnOnce(&Settings, Identity) -> Result<Arc<dyn Runtime>, Error>,
    ) -> Result<Arc<Self>, OpenError> {
        let _lock = folder.claim()?;
        // On a full disk a start needs the reserve. The caller refills it once the server listens.
        let reserve = Arc::new(Reserve::new(folder.path()));
        reserve.release_if_short();
        let settings = Arc::new(LiveSettings::open(folder, in_background).map_err(OpenError::Settings)?);
        let now = settings.current();
        let owner_token = owner_token(folder)?;
        let (store, deployment) = open_store(folder, &now).await?;
        let sealer = Arc::new(Sealer::load(folder, &store, &deployment, &owner_token).await?);
        let github_tokens = GitHubTokens::open(store.clone(), sealer.clone(), &now.github).await?;
        let incarnation = Uuid::new_v4().simple().to_string();
        let runtime = open_runtime(&now, Identity { deployment, incarnation: incarnation.clone() }).await?;
        let place = if store.is_shared() && !runtime.is_shared() { folder.id()? } else { String::new() };
        let me = Replica { id: incarnation, folder: folder.id()?, place, url: String::new(), secret: new_token() };
        let cluster = Arc::new(Cluster::new(store.clone(), me, now.lease));
        let scratch = folder.fresh_scratch()?;

        let accounts = Arc::new(Accounts::new(store.clone(), cluster.clone(), &owner_token));
        let sessions = Arc::new(Sessions::new(store.clone(), sealer.clone(), accounts.clone(), cluster.clone()));
        let chatgpt = Arc::new(ChatGpt::new(store.clone(), sealer.clone(), now.chatgpt_stand_in.as_ref()));
        let variables =
            Arc::new(Variables { store: store.clone(), settings: settings.clone(), sealer, chatgpt: chatgpt.clone() });

        let repositories = Repositories::new(github_tokens, settings.clone(), &scratch);
        let images = Arc::new(Images::open(folder, runtime.clone(), settings.clone(), store.clone(), reserve.clone())?);
        let volumes = Arc::new(Volumes::open(&folder.path().join("volumes"), runtime.clone())?);
        let content = Content::open(store.clone(), &folder.path().join("content"), now.content_url.as_deref()).await;
        let versions = Versions::new(store.clone(), content.map_err(|error| OpenError::Settings(error.to_string()))?);
        let attachments = Arc::new(Attachments {
            store: store.clone(),
            versions: versions.clone(),
            reserve: reserve.clone(),
            uploads: Default::default(),
        });
        let workspaces = Workspaces::new(versions, runtime, settings.clone());

        let (report_job, ended_jobs) = tokio::sync::mpsc::unbounded_channel();
        let launcher = Arc::new(Launcher {
            store: store.clone(),
            cluster: cluster.clone(),
            settings: settings.clone(),
            accounts: accounts.clone(),
            variables: variables.clone(),
            images: images.clone(),
            repositories: repositories.clone(),
            dependencies: Arc::new(Dependencies::open(&folder.path().join("dependencies"), store.clone())?),
            workspaces: workspaces.clone(),
            models: Models::default(),
            attachments: attachments.clone(),
            ended_jobs: report_job,
        });
        let feeds = Arc::<Feeds>::default();
        let (report_attempts, attempts_due) = tokio::sync::mpsc::unbounded_channel();
        let notifier = Notifier::open(store.clone(), settings.clone()).await?;
        let actors = Actors::new(launcher.clone(), feeds.clone(), notifier, report_attempts);
        actors.tasks.spawn(actors.clone().show_ended_jobs(ended_jobs));

        let agents = Arc::new(Agents {
            store: store.clone(),
            feeds: feeds.clone(),
            settings: settings.clone(),
            closing: actors.closing.clone(),
        });
        let messages = Arc::new(Messages {
            attachments: attachments.clone(),
            store: store.clone(),
            agents: agents.clone(),
            actors: actors.clone(),
            repositories: repositories.clone(),
        });
        let controls = Arc::new(Controls {
            attachments: attachments.clone(),
            store: store.clone(),
            cluster: cluster.clone(),
            accounts: accounts.clone(),
            variables: variables.clone(),
            actors: actors.clone(),
            feeds: feeds.clone(),
            workspaces: workspaces.clone(),
            reserve: reserve.clone(),
        });
        let uploads = Arc::new(Uploads {
            agents: agents.clone(),
            controls: controls.clone(),
            actors: actors.clone(),
            launcher: launcher.clone(),
            under_way: Default::default(),
            awaited: Default::default(),
        });
        let starter = Arc::new(Starter {
            store: store.clone(),
            launcher: launcher.clone(),
            actors: actors.clone(),
            uploads: uploads.clone(),
            reserve: reserve.clone(),
        });
        let work = Arc::new(Work {
            actors: actors.clone(),
            agents: agents.clone(),
            launcher: launcher.clone(),
            reserve: reserve.clone(),
        });
        let checkpoints = Arc::new(Checkpoints {
            agents: agents.clone(),
            actors: actors.clone(),
            feeds: feeds.clone(),
            launcher: launcher.clone(),
            starter: starter.clone(),
        });
        actors.tasks.spawn(checkpoints.clone().make_attempts(attempts_due));
        let containers = Arc::new(Containers {
            launcher: launcher.clone(),
            volumes: volumes.clone(),
            agents: agents.clone(),
            actors: actors.clone(),
            messages: messages.clone(),
            work: work.clone(),
        });
        let orphans = Arc::new(Orphans {
            launcher: launcher.clone(),
            starter: starter.clone(),
            controls: controls.clone(),
            reserve: reserve.clone(),
            count: 0.into(),
        });
        let replicas = Arc::new(Replicas {
            cluster: cluster.clone(),
            accounts: accounts.clone(),
            sessions: sessions.clone(),
            agents: agents.clone(),
            actors: actors.clone(),
            controls: controls.clone(),
            orphans: orphans.clone(),
            workspaces: workspaces.clone(),
            feeds,
        });

        // A replica sweeps a shared engine later, beside its work, because a dead node can hold a sweep up.
        if !(workspaces.is_shared() && cluster.is_replica()) {
            orphans.sweep().await?;
        }
        variables.renew_keys(now.shells.keys().cloned().collect()).await;
        Ok(Arc::new(Self {
            accounts,
            sessions,
            chatgpt,
            variables,
            images,
            volumes,
            repositories,
            starter,
            uploads,
            agents,
            listing: Listing {
                store: store.clone(),
                search_index: actors.search_index.clone(),
                account_feeds: actors.account_feeds.clone(),
            },
            messages,
            attachments,
            controls,
            work,
            checkpoints,
            containers,
            orphans,
            disk: Disk { launcher, reserve: reserve.clone() },
            replicas,
            reserve,
            settings,
            scratch,
            store,
            cluster,
            actors,
            workspaces,
            _lock,
        }))
    }
}
