//! The parts of a sync that need git: merging a clone's newer files, and moving the agent's refs afterwards.

use std::collections::HashMap;
use std::io::{self, BufReader};

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::io::AsyncRead;
use tokio_util::io::{StreamReader, SyncIoBridge};
use towline_checkout::Checkout;
use towline_checkout::description::{Description, Repository};
use towline_link::Link;
use towline_refusal::{Result, invalid, unavailable};
use towline_versions::Upload;
use towline_versions::work::Work;
use towline_wire::api::AgentId;

use crate::git::{self, Git};
use crate::{branch, setup};

const MERGE_MESSAGE: &str = "Merge the newer commits that a sync brought";
const RESOLUTION_MESSAGE: &str = "Resolve the conflicts of a sync";

/// Does with a new clone what the command line does with the user's tree. `receive` takes the archive. Also returns the
/// digest of the work that was merged.
pub async fn merge_clone<F: Future<Output = Result<Upload>>>(
    agent: AgentId,
    checkout: Checkout,
    work: Work,
    receive: impl FnOnce(Box<dyn AsyncRead + Send + Unpin>) -> F,
) -> Result<(Upload, String)> {
    check_nothing_is_lost(&checkout, &work.start().await?)?;
    let pieces = SyncIoBridge::new(StreamReader::new(work.versions().await?.map_err(io::Error::other)));
    let read = tokio::task::spawn_blocking(|| towline_checkout::apply::Versions::read(BufReader::new(pieces)));
    let (versions, digest) = read.await.map_err(unavailable)?.map_err(unavailable)?;
    let (mut packed, packing) = setup::pack(move |out| {
        let packed = checkout.pack_for_sync(&agent.to_string(), &branch(agent), &versions, None, out);
        packed.map(drop).map_err(io::Error::other)
    });
    let pieces = stream::poll_fn(move |context| packed.poll_recv(context)).map(io::Result::Ok);
    let upload = receive(Box::new(StreamReader::new(pieces))).await;
    match packing.await.map_err(unavailable)? {
        // If the archive was refused first, the packer has only lost its reader.
        Err(error) if !upload.as_ref().is_err_and(|refusal| !refusal.message.contains("cut short")) => {
            Err(invalid(error))
        }
        _ => Ok((upload?, digest)),
    }
}

/// What a clone has failed to fetch would pass for deleted.
fn check_nothing_is_lost(clone: &Checkout, start: &Description) -> Result<()> {
    let was_there = |path: &String| match path.ends_with('/') {
        true => start.repositories.iter().any(|repository| repository.prefix == path.as_bytes()),
        false => !start.unfetched.contains(path),
    };
    match clone.unfetched.iter().find(|(path, _)| was_there(path)) {
        Some((path, cause)) => Err(invalid(format!("nothing was synced, since {path} could not be fetched: {cause}"))),
        None => Ok(()),
    }
}

/// Refuses merges that were made from any other state of the work.
pub async fn check_unchanged(work: Work, digest: &str) -> Result<()> {
    if work.digest().await? != digest {
        let advice = "try again, after `towline stop` if a process of its own keeps changing them";
        return Err(invalid(format!("the agent's files changed during the sync, so nothing was synced: {advice}")));
    }
    Ok(())
}

/// Brings the agent's git to where a `git merge` of the user's commits would have left it. The files are merged already.
/// `conflicts` are from `/workspace`.
pub(crate) async fn move_refs(link: &Link, old: &Description, new: &Description, conflicts: &[&[u8]]) -> Result<()> {
    let mut outcome = Ok(());
    // Submodules first, since their parents record where they are.
    for repository in new.repositories.iter().rev() {
        if let Some(earlier) = old.repositories.iter().find(|earlier| earlier.prefix == repository.prefix) {
            let conflicts: Vec<_> =
                conflicts.iter().filter_map(|path| path.strip_prefix(&repository.prefix[..])).collect();
            let git = Git::at(link, &repository.prefix);
            let moved = async {
                git.append_to("shallow", "test -f towline/shallow && cat towline/shallow", b"").await?;
                move_branches(&git, earlier, repository).await?;
                move_head(&git, earlier, repository, &conflicts).await
            };
            outcome = outcome.and(moved.await);
        }
    }
    outcome
}

/// All but the one that is checked out, and those on which the agent has committed.
async fn move_branches(git: &Git<'_>, old: &Repository, new: &Repository) -> Result<()> {
    let current = git.ask(&["symbolic-ref", "--quiet", "HEAD"]).await?.unwrap_or_default();
    let listed = git.text(&["for-each-ref", "--format=%(refname) %(objectname)"]).await?;
    let present: HashMap<_, _> =
        listed.lines().filter_map(|line| line.split_once(' ')).map(|(name, id)| (name.as_bytes(), id)).collect();
    let earlier: HashMap<_, _> = old.refs.iter().map(|(name, id)| (&name[..], id.as_str())).collect();
    let is_users = |name: &[u8]| {
        let is_untouched = present.get(name).is_none_or(|id| earlier.get(name) == Some(id));
        name != current.as_bytes() && (is_untouched || name.starts_with(b"refs/remotes/"))
    };
    let moved = new.refs.iter().filter(|(name, id)| is_users(name) && present.get(&name[..]) != Some(&id.as_str()));
    let lines: Vec<u8> =
        moved.flat_map(|(name, id)| [b"update ", &name[..], b" ", id.as_bytes(), b"\n"].concat()).collect();
    // A name may clash with one of the agent's, which is no reason to leave its own branch behind.
    git.try_run(&["update-ref", "--stdin"], &lines).await.map(drop)
}

async fn move_head(git: &Git<'_>, old: &Repository, new: &Repository, conflicts: &[&[u8]]) -> Result<()> {
    let Some(theirs) = new.commit.as_deref().filter(|_| new.commit != old.commit) else { return Ok(()) };
    let head = git.commit_at("HEAD").await?;
    let own = match head.as_deref() {
        Some(head) if git.is_ancestor(theirs, head).await? && old.commit.as_deref() != Some(head) => return Ok(()),
        Some(head) if old.commit.as_deref() != Some(head) && !git.is_ancestor(head, theirs).await? => Some(head),
        _ => None,
    };
    // A reset would forget which ignored files were added by force.
    let forced = git.run(&["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"], b"").await?;
    let add = ["update-index", "--add", "--remove", "--replace", "-z", "--stdin"];
    git.run(&["reset", "--quiet", own.unwrap_or(theirs), "--"], b"").await?;
    if let Some(own) = own {
        let base = match &old.commit {
            // So that a commit which the user has amended or dropped is undone here too.
            Some(old) if git.is_ancestor(old, own).await? && !git.is_ancestor(old, theirs).await? => Some(old.clone()),
            _ => git.ask(&["merge-base", own, theirs]).await?,
        };
        let base = match base {
            Some(base) => base,
            None => git.text(&["hash-object", "-t", "tree", "/dev/null"]).await?,
        };
        git.run(&["read-tree", "-m", "-i", "--aggressive", &base, own, theirs], b"").await?;
        let mut merged = git.unmerged().await?;
        merged.retain(|path| !conflicts.contains(&&path[..]));
        git.try_run(&add, &git::input(merged)).await?;
        commit_merge(git, own, theirs).await?;
    }
    let tracked = git.run(&["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"], b"").await?;
    let tracked: std::collections::HashSet<_> = git::records(&tracked).collect();
    git.run(&add, &git::input(git::records(&forced).filter(|path| !tracked.contains(path)))).await.map(drop)
}

/// Commits the index, with the user's side of each conflict, and leaves those in conflict. A merge that was left under
/// way could be aborted, and the agent's work would then be to undo all that the user has changed.
async fn commit_merge(git: &Git<'_>, own: &str, theirs: &str) -> Result<()> {
    let listed = git.run(&["ls-files", "-z", "--unmerged"], b"").await?;
    let mut removals = Vec::new();
    let mut users = Vec::new();
    // Each is `MODE ID STAGE`, a tab and the path. Stage 3 is the user's.
    for record in git::records(&listed) {
        let (head, path) = record.split_at(record.iter().position(|&byte| byte == b'\t').unwrap_or_default());
        removals.push([format!("0 {}", "0".repeat(own.len())).as_bytes(), path].concat());
        users.extend(head.strip_suffix(b" 3").map(|head| [head, path].concat()));
    }
    let set = ["update-index", "-z", "--index-info"];
    git.run(&set, &git::input(removals.iter().chain(&users))).await?;
    let tree = git.text(&["write-tree"]).await?;
    let commit = git.text(&["commit-tree", &tree, "-p", own, "-p", theirs, "-m", MERGE_MESSAGE]).await?;
    git.run(&["update-ref", "-m", "towline sync", "HEAD", &commit], b"").await?;
    if !removals.is_empty() {
        git.run(&set, &[git::input(removals), listed].concat()).await?;
        git.append_to("MERGE_MSG", "cat", format!("{RESOLUTION_MESSAGE}\n").as_bytes()).await?;
    }
    Ok(())
}
