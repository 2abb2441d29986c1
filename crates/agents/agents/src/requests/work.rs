//! A hosted agent's work on its way out, and whether it has all left the sandbox.

use std::sync::Arc;
use std::time::Duration;

use super::Agents;
use crate::agent_spec::AgentSpec;
use crate::launcher::{Launcher, SandboxGuard};
use crate::ledger::Phase;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use tokio::time::timeout;
use towline_accounts::Caller;
use towline_link::{End, Link, LinkError, Pieces};
use towline_refusal::{Result, invalid};
use towline_settings::Reserve;
use towline_wire::api::{Agent, Applied, NewPullRequest, PullRequest, Refusal, Slug, Status, Unsaved};
use towline_workspaces::{Files, Origin, Repository, Use, branch};

/// A sandbox that takes longer to say whether it has unsaved work is taken to have some.
const UNSAVED_WAIT_MAX: Duration = Duration::from_secs(20);
const DIGEST_CHARS: usize = 40;

fn failed(error: LinkError) -> Refusal {
    match error {
        // Asking again would not help.
        LinkError::Refused(failure) if failure.kind().as_deref() == Some("too-large") => invalid(failure),
        error => Slug::Unavailable.because(error),
    }
}

/// Waits for the first piece, so that a refusal reaches the client with its words. A later one only cuts the stream.
async fn streamed(mut pieces: Pieces, guard: SandboxGuard) -> Result<impl Stream<Item = Result<Bytes>>> {
    let first = pieces.next().await.transpose().map_err(failed)?;
    let rest = stream::unfold((pieces, guard), |(mut pieces, guard)| async move {
        Some((pieces.next().await?.map_err(failed), (pieces, guard)))
    });
    Ok(stream::iter(first.map(Ok)).chain(rest))
}

pub struct Work {
    pub(crate) agents: Arc<Agents>,
    pub(crate) launcher: Arc<Launcher>,
    pub(crate) reserve: Arc<Reserve>,
}

impl Work {
    pub(super) async fn open(&self, caller: &Caller, agent: &Agent, kind: Use) -> Result<SandboxGuard> {
        // So that work can be fetched from a full disk before it is erased.
        let _room = self.reserve.borrow();
        self.launcher.load(agent.id, caller.id).await?.open_for_request(Files::Kept, kind).await
    }

    async fn origin(&self, caller: &Caller, agent: &Agent) -> Result<Arc<Origin>> {
        let origin = self.launcher.origin(caller, agent.id, &AgentSpec::load(&self.launcher.store, agent.id).await?);
        origin.ok_or_else(|| invalid("this agent was not started on a GitHub repository: take its diff instead"))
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
    ) -> Result<(PullRequest, bool)> {
        self.agents.wait_until_started(agent).await?;
        let origin = self.origin(caller, agent).await?;
        self.agents.check_ready(agent.id).await?;
        origin.publish(self.open(caller, agent, Use::Work).await?.link(), new).await
    }

    /// Wakes a parked sandbox. `None` for an agent that is starting, or whose first start ended before it had files.
    async fn guard_for_work(&self, caller: &Caller, agent: &Agent) -> Result<Option<SandboxGuard>> {
        let state = self.agents.state(agent.id).await?;
        let has_failed_setup = state.phase == Phase::Filled && !state.status.is_active();
        if state.phase != Phase::Ready && !has_failed_setup {
            return Ok(None);
        }
        self.open(caller, agent, Use::Work).await.map(Some)
    }

    /// A failure part-way ends the stream with an error.
    pub async fn diff(&self, caller: &Caller, agent: &Agent) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
        let Some(guard) = self.guard_for_work(caller, agent).await? else { return Ok(stream::empty().left_stream()) };
        Ok(streamed(guard.link().diff().await.map_err(failed)?, guard).await?.right_stream())
    }

    /// The starting and the present version of each changed file.
    pub async fn versions(&self, caller: &Caller, agent: &Agent) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
        let Some(guard) = self.guard_for_work(caller, agent).await? else {
            let no_changes = format!("history\0end {}\0", "0".repeat(DIGEST_CHARS));
            return Ok(stream::iter([Ok(no_changes.into())]).left_stream());
        };
        Ok(streamed(guard.link().versions().await.map_err(failed)?, guard).await?.right_stream())
    }

    /// The mark is kept in the sandbox, with the files that it is about.
    pub async fn mark_applied(&self, caller: &Caller, agent: &Agent, applied: Applied) -> Result<()> {
        let digest = applied.digest.trim().to_ascii_lowercase();
        if digest.len() != DIGEST_CHARS || !digest.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return Err(invalid("`digest` must be the one that ended the agent's versions"));
        }
        let Some(guard) = self.guard_for_work(caller, agent).await? else { return Ok(()) };
        guard.link().mark_applied(&digest).await.map_err(failed)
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
        let Some(guard) = self.guard_for_work(caller, agent).await? else { return Ok(None) };
        let link = guard.link();
        let summary = link.summary().await.map_err(failed)?;
        let can_push =
            matches!(AgentSpec::load(&self.launcher.store, agent.id).await?.repository, Some(Repository::GitHub(_)));
        let is_saved = summary.changed_files == 0
            || summary.is_applied
            || (can_push && is_pushed(link, &branch(agent.id)).await.map_err(failed)?);
        Ok(match summary.changed_files {
            _ if is_saved => has_other_commits(link)
                .await
                .map_err(failed)?
                .then(|| "It has commits on another branch or in a stash, which are not in its diff.".into()),
            1 => Some("It has changed 1 file, and that work was not applied or pushed.".into()),
            files => Some(format!("It has changed {files} files, and not all of that work was applied or pushed.")),
        })
    }
}

/// In an image with no git there are none.
async fn has_other_commits(link: &Link) -> std::result::Result<bool, LinkError> {
    let script = "test -n \"$(git rev-list -n 1 --branches --glob='refs/stas[h]' --not HEAD --remotes)\"";
    Ok(link.exec(script, UNSAVED_WAIT_MAX).await?.wait().await?.end == End::Exited(0))
}

/// Git knows of the agent's own pushes as well as those of a pull request.
async fn is_pushed(link: &Link, branch: &str) -> std::result::Result<bool, LinkError> {
    let script = format!(
        "git merge-base --is-ancestor HEAD refs/remotes/origin/{branch} \
         && left=$(git --no-optional-locks status --porcelain --untracked-files=normal --ignore-submodules=none) \
         && test -z \"$left\""
    );
    Ok(link.exec(&script, UNSAVED_WAIT_MAX).await?.wait().await?.end == End::Exited(0))
}
