//! Pushes the agent's work to its branch, together with what others have pushed there.

use std::io;

use futures_util::{TryStreamExt, stream};
use towline_checkout::lfs::Pointer;
use towline_github::{PushLog, Tip};
use towline_link::Link;
use towline_refusal::{Result, invalid, unavailable};
use towline_versions::work::Outline;
use towline_wire::api::{Pushed, Refusal};

use super::Origin;
use super::commit::{check_filters, commit};
use crate::git::Git;
use crate::lfs::LfsServer;
use crate::repository::github_refusal;
use crate::{Repository, name_files};

fn nothing_to_push(cause: &str) -> Refusal {
    invalid(format!("there is nothing to push, since {cause}"))
}

async fn count(git: &Git<'_>, range: &[&str]) -> Result<u64> {
    Ok(git.text(&[&["rev-list", "--count"], range].concat()).await?.parse().unwrap_or_default())
}

impl Origin {
    /// `None` if the branch has the work already. Until the push, which is last, GitHub is only read.
    pub(super) async fn push(&self, link: &Link, work: &Outline, base: &str, message: &str) -> Result<Option<Pushed>> {
        let git = Git::at(link, b"");
        let own = format!("refs/heads/{}", self.branch);
        let base_name = format!("refs/heads/{base}");
        let listed = git.text(&["ls-remote", "origin", &own, &base_name]).await?;
        let tip_of = |name: &str| listed.lines().find_map(|line| line.strip_suffix(name)?.strip_suffix('\t'));
        let base_tip = tip_of(&base_name).ok_or_else(|| invalid(format!("{} has no branch {base}", self.name)))?;
        let remote = tip_of(&own);
        for (name, tip) in [(base, Some(base_tip)), (&self.branch, remote)] {
            if let Some(tip) = tip
                && git.commit_at(&format!("refs/remotes/origin/{name}")).await?.as_deref() != Some(tip)
            {
                let refspec = format!("+refs/heads/{name}:refs/remotes/origin/{name}");
                git.run(&["fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "origin", &refspec], b"").await?;
            }
        }

        let mut head =
            commit(link, work, message).await?.ok_or_else(|| nothing_to_push("the agent has changed nothing"))?;
        let start = work.start.repositories[0].commit.as_deref();
        if remote.is_none() && git.ask(&["diff-tree", "--quiet", start.unwrap_or(base_tip), &head]).await?.is_some() {
            return Err(nothing_to_push("the agent has changed nothing"));
        }
        if remote.is_none() && git.is_ancestor(&head, base_tip).await? {
            return Err(nothing_to_push(&format!("{base} has all of the agent's commits")));
        }
        let published: Vec<_> = ["--not", base_tip].into_iter().chain(remote).chain(start).collect();
        let pointers = check_filters(&git, &[&[head.as_str()], &published[..]].concat()).await?;
        if git.commit_at("HEAD").await?.as_ref() != Some(&head) {
            git.run(&["reset", "--quiet", &head, "--"], b"").await?;
        }

        let mut pushed = Pushed::default();
        if let Some(remote) = remote {
            let others = match self.pushes.find(remote).await.map_err(github_refusal)? {
                Tip::Own { protected } => protected,
                Tip::Foreign | Tip::Unrecorded { .. } => Some(remote.into()),
            };
            if let Some(others) = others
                && !git.is_ancestor(&others, &head).await?
            {
                pushed.merged_commits = count(&git, &[&others, "--not", &head]).await?;
                head = self.merge(&git, &others).await?;
            }
            if head == remote {
                return Ok((pushed.merged_commits > 0).then_some(Pushed { commit: head, ..pushed }));
            }
            pushed.forced = !git.is_ancestor(remote, &head).await?;
        }
        pushed.commits = count(&git, &[&[head.as_str()], &published[..]].concat()).await?;
        self.upload_lfs(link, &pointers).await?;
        let lease = format!("--force-with-lease={own}:{}", remote.unwrap_or_default());
        let push = ["push", "--quiet", "--no-verify", "--no-follow-tags", "--recurse-submodules=no", &lease, "origin"];
        let ran = git.try_run(&[&push[..], &[&format!("{head}:{own}")]].concat(), b"").await?;
        match ran.complaint {
            _ if ran.is_ok => Ok(Some(Pushed { commit: head, ..pushed })),
            words if words.contains("(stale info)") => {
                Err(unavailable(format!("{} moved meanwhile: try again", self.branch)))
            }
            words => Err(invalid(format!("could not push {}: {words}", self.branch))),
        }
    }

    /// Merges into the agent's branch and files, and returns the new HEAD.
    async fn merge(&self, git: &Git<'_>, others: &str) -> Result<String> {
        let message = format!("Merge what others pushed to {}", self.branch);
        let merged = git.try_run(&["merge", "--quiet", "--ff", "--no-edit", "-m", &message, others], b"").await?;
        if merged.is_ok {
            return git.text(&["rev-parse", "HEAD"]).await;
        }
        let conflicts = git.unmerged().await?;
        git.try_run(&["merge", "--abort"], b"").await?;
        let cause = if conflicts.is_empty() {
            merged.complaint
        } else {
            format!("they conflict in {}", name_files(&conflicts))
        };
        Err(invalid(format!(
            "nothing was pushed, since others have pushed commits to {0} that do not merge: {cause}. Have the agent \
             merge them, then try again: git merge origin/{0}",
            self.branch
        )))
    }

    /// GitHub refuses a push that points to objects which it lacks.
    async fn upload_lfs(&self, link: &Link, pointers: &[Pointer]) -> Result<()> {
        if pointers.is_empty() {
            return Ok(());
        }
        let (remote, _gateway) = self.repositories.remote(&self.caller, &Repository::GitHub(self.name.clone())).await?;
        let content = |pointer: Pointer| {
            let link = link.clone();
            let opened =
                async move { link.read(&format!("/workspace/.git/lfs/{}", pointer.path()).as_str().into()).await };
            let pieces =
                |pieces| stream::unfold(pieces, async |mut it: towline_link::Pieces| Some((it.next().await?, it)));
            stream::once(opened).map_ok(pieces).try_flatten().map_err(io::Error::other)
        };
        let uploaded = async { LfsServer::of(&remote)?.upload(pointers, content).await };
        uploaded
            .await
            .map_err(|cause| invalid(format!("nothing was pushed, since its LFS files could not be sent: {cause}")))
    }
}
