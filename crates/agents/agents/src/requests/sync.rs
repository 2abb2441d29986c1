//! Giving an idle agent newer files: the user's tree, or the base branch of its repository.

use std::io;
use std::pin::pin;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use tokio::sync::oneshot;
use tokio_util::io::StreamReader;
use towline_accounts::Caller;
use towline_refusal::{Result, invalid, unavailable};
use towline_versions::Upload;
use towline_wire::api::{Agent, AgentId, Synced};
use towline_workspaces::name_files;
use towline_workspaces::sync::{check_unchanged, merge_clone};

use super::Work;
use super::uploads::without_stalls;
use crate::actor::{Ask, Syncing};
use crate::agent_spec::workspace_of;

impl Work {
    /// For an agent that was started on a repository.
    pub async fn sync_with_remote(&self, caller: &Caller, agent: &Agent) -> Result<Synced> {
        self.agents.state(agent.id).await?.check_idle()?;
        self.reserve.check_disk()?;
        let context = self.launcher.load(agent.id, caller.id).await?;
        let checkout = context.fetch(context.spec.base.as_deref()).await?.ok_or_else(|| {
            invalid("this agent was not started on a repository: run `towline sync` in the working tree that it has")
        })?;
        let work = self.all_changes(caller, agent).await?;
        let (upload, digest) = merge_clone(agent.id, checkout, work, |archive| context.receive(None, archive)).await?;
        self.sync(caller, agent, upload, digest).await
    }

    /// `digest` ended the versions that the archive's merges were made from. With `base`, the archive has only what
    /// differs from the first files of that agent.
    pub async fn sync_with_upload(
        &self,
        caller: &Caller,
        agent: &Agent,
        digest: &str,
        base: Option<AgentId>,
        archive: impl Stream<Item = Result<Bytes>>,
    ) -> Result<Synced> {
        self.agents.state(agent.id).await?.check_idle()?;
        self.reserve.check_disk()?;
        if agent.repository.is_some() {
            return Err(invalid("this agent was started on a repository, and syncs with that: use POST"));
        }
        let context = self.launcher.load(agent.id, caller.id).await?;
        let archive = pin!(without_stalls(archive).map_err(io::Error::other));
        let upload = context.receive(base, StreamReader::new(archive)).await?;
        self.sync(caller, agent, upload, digest.trim().to_ascii_lowercase()).await
    }

    async fn sync(&self, caller: &Caller, agent: &Agent, upload: Upload, digest: String) -> Result<Synced> {
        let record = self.launcher.workspaces.versions.record(&workspace_of(agent.id).to_string()).await?;
        let synced = self.agents.state(agent.id).await?.checkpoints.synced;
        if let Some(unpacked) = synced.map(|synced| synced.unpacked).or(record.and_then(|record| record.unpacked))
            && upload.is_same_as(unpacked).await?
        {
            return Ok(Synced { agent: agent.clone(), checkpoint: None, changed_files: 0, conflicts: Vec::new() });
        }
        let work = self.all_changes(caller, agent).await?;
        if let Some(operation) = work.unfinished_operation().await? {
            return Err(invalid(format!(
                "nothing was synced, since the agent has a {operation} under way: have it finish that, or run `git \
                 {operation} --abort`"
            )));
        }
        // They would be missing from its files for good, which would pass for its work once they are committed here.
        let stashed = work.stashed().await?;
        if !stashed.is_empty() {
            return Err(invalid(format!(
                "nothing was synced, since the agent has stashed your uncommitted changes to {}: have it run `git stash \
                 pop`",
                name_files(&stashed)
            )));
        }
        // The actor checks too, but only once it has ended the agent's processes.
        check_unchanged(work, &digest).await?;
        let (merged, merge) = oneshot::channel();
        let agent = self.actors.ask(agent.id, Ask::Sync(Syncing { upload, digest, merged }.into())).await?.agent;
        let merge = merge.await.map_err(unavailable)?;
        let conflicts = merge.conflicts.iter().map(|(path, _)| String::from_utf8_lossy(path).into()).collect();
        Ok(Synced { checkpoint: agent.checkpoint, agent, changed_files: merge.changed_files, conflicts })
    }
}
