//! A hosted agent's work on its way out, and whether it has all left the sandbox.

use std::sync::Arc;
use std::time::Duration;

use super::Agents;
use crate::actor::{Actors, Ask};
use crate::agent_spec::{AgentSpec, workspace_of};
use crate::checkpoint_lookup::find_checkpoint;
use crate::launcher::{Launcher, SandboxGuard};
use crate::ledger::Phase;
use crate::work_count::is_pushed;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::timeout;
use towline_accounts::Caller;
use towline_checkout::description::Description;
use towline_link::{End, Link, LinkError};
use towline_refusal::{Result, invalid};
use towline_settings::Reserve;
use towline_versions::Mark;
use towline_wire::api::{
    Agent, Applied, DiffQuery, Diffstat, FileStat, NewPullRequest, Progress, PullRequest, PullRequestAnswer, Refusal,
    Slug, Status, Unsaved,
};
use towline_workspaces::{Origin, Repository, Source, Use};

/// A sandbox that takes longer to say whether it has unsaved work is taken to have some.
const UNSAVED_WAIT_MAX: Duration = Duration::from_secs(20);
const DIGEST_CHARS: usize = 40;

fn failed(error: LinkError) -> Refusal {
    Slug::Unavailable.because(error)
}

pub struct Work {
    pub(crate) agents: Arc<Agents>,
    pub(crate) actors: Arc<Actors>,
    pub(crate) launcher: Arc<Launcher>,
    pub(crate) reserve: Arc<Reserve>,
}

impl Work {
    pub(super) async fn open(&self, caller: &Caller, agent: &Agent, kind: Use) -> Result<SandboxGuard> {
        // So that work can be fetched from a full disk before it is erased.
        let _room = self.reserve.borrow();
        let guard = self.launcher.load(agent.id, caller.id).await?.open_for_request(Source::AsItWas, kind).await?;
        if agent.checkpoint.is_none() && self.agents.state(agent.id).await?.phase == Phase::Ready {
            // What is written from here on is the agent's work, so its start must be stored first. If it cannot be, the
            // files must still be within reach.
            guard.checkpointer().base(guard.occupant().baseline).await.ok();
            drop(self.actors.ask(agent.id, Ask::Wake));
        }
        Ok(guard)
    }

    /// For a request that works in the sandbox itself.
    pub(super) async fn enter(&self, caller: &Caller, agent: &Agent, kind: Use) -> Result<SandboxGuard> {
        self.agents.wait_until_started(agent).await?;
        self.agents.check_ready(agent.id).await?;
        let guard = self.open(caller, agent, kind).await?;
        // Retiring ends the sandbox that is live then, which may have been before this guard was taken.
        self.agents.check_ready(agent.id).await?;
        Ok(guard)
    }

    async fn origin(&self, caller: &Caller, agent: &Agent) -> Result<Arc<Origin>> {
        let spec = AgentSpec { title: agent.title.clone(), ..AgentSpec::load(&self.launcher.store, agent.id).await? };
        let origin = self.launcher.origin(caller, agent.id, &spec);
        origin.ok_or_else(|| {
            invalid(
                "this agent was not started on a GitHub repository: take its diff, or its branch with `towline fetch`",
            )
        })
    }

    pub async fn pull_request(&self, caller: &Caller, agent: &Agent) -> Result<PullRequest> {
        self.origin(caller, agent).await?.pull_request().await
    }

    /// Also says whether it is a new one.
    pub async fn open_pull_request(
        &self,
        caller: &Caller,
        agent: &Agent,
        new: &NewPullRequest,
    ) -> Result<(PullRequestAnswer, bool)> {
        self.agents.wait_until_started(agent).await?;
        let origin = self.origin(caller, agent).await?;
        self.agents.check_ready(agent.id).await?;
        let guard = self.open(caller, agent, Use::Work).await?;
        let synced = self.agents.state(agent.id).await?.checkpoints.synced;
        let published = origin.publish(guard.link(), guard.checkpointer(), synced, new).await;
        self.actors.ask(agent.id, if published.is_ok() { Ask::Delivered } else { Ask::Recount }).await.ok();
        published
    }

    /// The changes that `query` names, read from the store. A sandbox is woken only if it has files that the store lacks.
    /// `None` for an agent that is starting, or whose first start ended before it had files.
    async fn changes(
        &self,
        caller: &Caller,
        agent: &Agent,
        query: &DiffQuery,
    ) -> Result<Option<towline_versions::work::Work>> {
        let Launcher { store, workspaces, .. } = &*self.launcher;
        let checkpoint = async |number: Option<u64>| match number {
            Some(number) => find_checkpoint(store, agent.id, number).await.map(Some),
            None => Ok(None),
        };
        let from = checkpoint(query.from).await?.map(|from| from.version);
        let to = checkpoint(query.to).await?;
        let state = self.agents.state(agent.id).await?;
        let has_failed_setup = state.phase == Phase::Filled && !state.status.is_active();
        if state.phase != Phase::Ready && !has_failed_setup {
            return Ok(None);
        }
        let synced = to.as_ref().map_or(state.checkpoints.synced, |to| to.synced);
        let workspace = workspace_of(agent.id);
        let to = match to.map(|to| to.version).or(workspaces.stored_version(workspace).await?) {
            Some(version) => version,
            None => {
                let _room = self.reserve.borrow();
                let guard = self.open(caller, agent, Use::Work).await?;
                if state.phase == Phase::Ready {
                    guard.checkpointer().base(guard.occupant().baseline).await?;
                }
                guard.checkpointer().capture().await?
            }
        };
        let workspace = workspace.to_string();
        let record = workspaces.versions.record(&workspace).await?.unwrap_or_default();
        let from = from.or(synced.map(|synced| synced.base)).or(record.base).or(record.unpacked).unwrap_or(to);
        let paths = query.paths.iter().map(|path| path.clone().into_bytes()).collect();
        Ok(Some(workspaces.versions.work(caller.id, &workspace, from, to, paths).after(synced)))
    }

    pub(super) async fn all_changes(&self, caller: &Caller, agent: &Agent) -> Result<towline_versions::work::Work> {
        self.changes(caller, agent, &DiffQuery::default()).await?.ok_or_else(|| invalid("the agent has no files yet"))
    }

    /// A failure part-way ends the stream with an error.
    pub async fn diff(
        &self,
        caller: &Caller,
        agent: &Agent,
        query: DiffQuery,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        let Some(changes) = self.changes(caller, agent, &query).await? else { return Ok(stream::empty().boxed()) };
        Ok(changes.patch(query.finds_renames()).await?.err_into().boxed())
    }

    pub async fn diffstat(&self, caller: &Caller, agent: &Agent, query: DiffQuery) -> Result<Diffstat> {
        let Some(changes) = self.changes(caller, agent, &query).await? else { return Ok(Diffstat::default()) };
        let text = |path: &[u8]| String::from_utf8_lossy(path).into_owned();
        let files = changes.stat().await?.into_iter().map(|file| FileStat {
            path: text(&file.path),
            old_path: file.old_path.as_deref().map(text),
            added: file.added,
            removed: file.removed,
            binary: file.is_binary,
        });
        Ok(Diffstat { files: files.collect() })
    }

    /// The starting and the present version of each changed file.
    pub async fn versions(&self, caller: &Caller, agent: &Agent) -> Result<BoxStream<'static, Result<Bytes>>> {
        let Some(changes) = self.changes(caller, agent, &DiffQuery::default()).await? else {
            let no_changes = format!("history\0end {}\0", "0".repeat(DIGEST_CHARS));
            return Ok(stream::iter([Ok(no_changes.into())]).boxed());
        };
        Ok(changes.versions().await?.err_into().boxed())
    }

    /// What a repository needs to make a branch of the work. With `is_whole` it has the agent's whole history.
    pub async fn commits(
        &self,
        caller: &Caller,
        agent: &Agent,
        is_whole: bool,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        self.agents.wait_until_started(agent).await?;
        Ok(self.all_changes(caller, agent).await?.commits(is_whole).await?.err_into().boxed())
    }

    pub async fn progress(&self, agent: &Agent) -> Progress {
        let mut progress = Progress::default();
        progress.cloned_bytes = self.launcher.repositories.cloned_bytes(agent.id).await;
        progress
    }

    pub async fn mark_applied(&self, caller: &Caller, agent: &Agent, applied: Applied) -> Result<()> {
        let digest = applied.digest.trim().to_ascii_lowercase();
        if digest.len() != DIGEST_CHARS || !digest.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return Err(invalid("`digest` must be the one that ended the agent's versions"));
        }
        let _room = self.reserve.borrow();
        self.launcher
            .workspaces
            .versions
            .mark(caller.id, &workspace_of(agent.id).to_string(), Mark::Applied(digest))
            .await?;
        // The mark is what counts. If a list cannot be told now, it learns at the next turn's end.
        self.actors.ask(agent.id, Ask::Delivered).await.ok();
        Ok(())
    }

    pub async fn unsaved(&self, caller: &Caller, agent: &Agent) -> Unsaved {
        let unknown = |cause| {
            format!("Its sandbox cannot be asked ({cause}), so it may have work that was not applied or pushed.")
        };
        let reason = if agent.status == Status::Running {
            Some("It is still at work.".into())
        } else {
            match timeout(UNSAVED_WAIT_MAX, self.unsaved_work(caller, agent)).await {
                Ok(Ok(reason)) => reason,
                Ok(Err(refusal)) => Some(unknown(refusal.message)),
                Err(_) => Some(unknown("it did not answer in time".into())),
            }
        };
        Unsaved { unsaved: reason.is_some(), reason }
    }

    /// Says what would be lost, if anything would.
    async fn unsaved_work(&self, caller: &Caller, agent: &Agent) -> Result<Option<String>> {
        let Some(work) = self.changes(caller, agent, &DiffQuery::default()).await? else { return Ok(None) };
        let summary = work.clone().summary().await?;
        let record = self.launcher.workspaces.versions.record(&workspace_of(agent.id).to_string()).await?;
        let is_applied = match record.and_then(|record| record.applied) {
            Some(applied) => work.clone().digest().await? == applied,
            None => false,
        };
        let guard = self.open(caller, agent, Use::Work).await?;
        let link = guard.link();
        let can_push =
            matches!(AgentSpec::load(&self.launcher.store, agent.id).await?.repository, Some(Repository::GitHub(_)));
        let is_saved = summary.changed_files == 0
            || is_applied
            || (can_push && is_pushed(link, agent.id).await.map_err(failed)?);
        Ok(match summary.changed_files {
            _ if is_saved => has_other_commits(link, &work.start().await?)
                .await
                .map_err(failed)?
                .then(|| "It has commits on another branch or in a stash, which are not in its diff.".into()),
            1 => Some("It has changed 1 file, and that work was not applied or pushed.".into()),
            files => Some(format!("It has changed {files} files, and not all of that work was applied or pushed.")),
        })
    }
}

/// Besides those on the user's own branches. In an image with no git there are none.
async fn has_other_commits(link: &Link, start: &Description) -> std::result::Result<bool, LinkError> {
    let refs = start.repositories.iter().take(1).flat_map(|repository| &repository.refs);
    let users: String =
        refs.filter(|(name, _)| name.starts_with(b"refs/heads/")).flat_map(|(_, id)| [" ", id]).collect();
    let others =
        format!("git rev-list -n 1 --ignore-missing --branches --glob='refs/stas[h]' --not HEAD --remotes{users}");
    let script = &format!("test -n \"$({others})\"");
    Ok(link.exec(script, UNSAVED_WAIT_MAX).await?.wait().await?.end == End::Exited(0))
}
