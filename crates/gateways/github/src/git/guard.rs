//! Keeps a forced push or a deletion from erasing what someone else has pushed to the agent's branch.
//!
//! Any tip that the agent did not push is someone else's, and must stay in the branch's history. Each tip that the agent
//! pushes is recorded with the newest such commit beneath it. GitHub takes a push only if the branch is still at the tip
//! that the push names, so nothing can come between the check and the change.

use std::collections::{HashMap, HashSet};

use async_trait::async_trait;
use axum::http::Method;
use bytes::Bytes;

use super::pack::{self, Commit};
use super::packet::{self, FLUSH, packet};
use super::push::{Push, Update};
use super::{FETCH, Origin, body};
use crate::{Error, GitHub};

/// How much of a pack is searched for commits. Git puts them first.
const PACK_HEAD_BYTES_MAX: usize = 4 << 20;

/// Enough for the first ref of an advertisement, or for GitHub's acknowledgements and a pack's header.
const ANSWER_HEAD_BYTES_MAX: usize = 32 << 10;

/// How many of the commits that a push builds on are looked into.
const BASES_MAX: usize = 256;

/// What is known of one agent's pushes.
#[async_trait]
pub trait PushLog: Sync {
    async fn find(&self, tip: &str) -> Result<Tip, Error>;

    async fn record(&self, tip: &str, protected: Option<&str>);
}

/// Who pushed the commit that the branch is at.
pub enum Tip {
    /// `protected` is the newest commit in its history that someone else pushed.
    Own {
        protected: Option<String>,
    },
    Foreign,
    /// The agent was started before pushes were recorded, so its commits are recognized by this committer, as `NAME
    /// <EMAIL>`.
    Unrecorded {
        committer: &'static str,
    },
}

fn is_null(id: &str) -> bool {
    id.bytes().all(|digit| digit == b'0')
}

impl GitHub {
    /// The commit that a push must keep in the branch's history, if there is one.
    pub(super) async fn protected_commit(&self, origin: Origin<'_>, update: &Update) -> Result<Option<String>, Error> {
        if is_null(&update.old) {
            // Git takes this for a deletion of whatever is there.
            let is_deletion = is_null(&update.new);
            return if is_deletion {
                Err(Error::Invalid("there is no such branch to delete".into()))
            } else {
                Ok(None)
            };
        }
        match origin.pushes.find(&update.old).await? {
            Tip::Own { protected } => Ok(protected),
            Tip::Foreign => Ok(Some(update.old.clone())),
            Tip::Unrecorded { committer } => self.newest_foreign_commit(origin, &update.old, committer).await,
        }
    }

    /// Whether `protected` is in the history of what is pushed.
    pub(super) async fn keeps_commit(
        &self,
        origin: Origin<'_>,
        push: &mut Push,
        update: &Update,
        protected: &str,
    ) -> Result<bool, Error> {
        if is_null(&update.new) {
            return Ok(false);
        }
        let commits = read_commits(push.peek(PACK_HEAD_BYTES_MAX).await?, &update.new).await?;
        let mut seen = HashSet::new();
        let mut unseen = vec![&update.new];
        let mut bases = Vec::new();
        while let Some(id) = unseen.pop() {
            if *id == update.old || id == protected {
                return Ok(true);
            }
            match commits.get(id) {
                _ if !seen.insert(id) => {}
                Some(commit) => unseen.extend(&commit.parents),
                None if id.len() == protected.len() && bases.len() < BASES_MAX => bases.push(id.as_str()),
                None => {}
            }
        }
        self.is_ancestor(origin, protected, &bases).await
    }

    /// Goes back from `tip` over the commits that `committer` made. `None` if they lead into the default branch.
    async fn newest_foreign_commit(
        &self,
        origin: Origin<'_>,
        tip: &str,
        committer: &str,
    ) -> Result<Option<String>, Error> {
        let Some(head) = self.head(origin).await?.filter(|head| head != tip) else { return Ok(Some(tip.into())) };
        let commits = read_commits(self.fetch(origin, tip, &[&head], PACK_HEAD_BYTES_MAX).await?, tip).await?;
        let mut id = tip;
        while let Some(commit) = commits.get(id).filter(|commit| commit.committer.starts_with(committer))
            && let [parent] = &commit.parents[..]
        {
            id = parent;
        }
        Ok((!self.is_ancestor(origin, id, &[&head]).await?).then(|| id.into()))
    }

    /// Whether `id` is an ancestor of any commit in `of`. If it is, a fetch of it that says it has those gets an empty
    /// pack.
    async fn is_ancestor(&self, origin: Origin<'_>, id: &str, of: &[&str]) -> Result<bool, Error> {
        Ok(pack::is_empty(&self.fetch(origin, id, of, ANSWER_HEAD_BYTES_MAX).await?))
    }

    /// The beginning of the pack that has `want`, without the history of `haves`.
    async fn fetch(&self, origin: Origin<'_>, want: &str, haves: &[&str], bytes_max: usize) -> Result<Bytes, Error> {
        let format: &[u8] = if want.len() == 64 { b" object-format=sha256" } else { b"" };
        let mut request = packet(&[b"want ", want.as_bytes(), format, b"\n"]);
        request.extend(FLUSH);
        request.extend(haves.iter().flat_map(|id| packet(&[b"have ", id.as_bytes(), b"\n"])));
        request.extend(packet(&[b"done\n"]));
        let upstream = self.git_request(origin, Method::POST, FETCH)?.body(request);
        let answer = body::answer(self.send_git_request(origin, upstream, Method::POST, FETCH).await?);
        let (head, _) = body::peek(answer, bytes_max).await.map_err(|error| Error::transport(&error))?;
        let mut rest = &head[..];
        while packet::take(&mut rest).is_some() {}
        Ok(head.slice_ref(rest))
    }

    /// The commit that the default branch is at.
    async fn head(&self, origin: Origin<'_>) -> Result<Option<String>, Error> {
        let upstream = self.git_request(origin, Method::GET, FETCH)?;
        let answer = body::answer(self.send_git_request(origin, upstream, Method::GET, FETCH).await?);
        let (head, _) = body::peek(answer, ANSWER_HEAD_BYTES_MAX).await.map_err(|error| Error::transport(&error))?;
        Ok(packet::all(&head).find_map(|line| Some(str::from_utf8(line).ok()?.split_once(" HEAD\0")?.0.into())))
    }
}

async fn read_commits(pack: Bytes, any_id: &str) -> Result<HashMap<String, Commit>, Error> {
    let id_digits = any_id.len();
    let read = tokio::task::spawn_blocking(move || pack::commits(&pack, id_digits));
    read.await.map_err(|error| Error::Unavailable(format!("cannot read the commits: {error}")))
}
