//! The routes by which an agent's files go in, and its work comes out.

use std::io;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt};
use reqwest::{Method, StatusCode};
use towline_wire::api::{
    AgentId, Applied, DiffQuery, NewPullRequest, Progress, PullRequest, PullRequestAnswer, Synced, Unsaved,
};

use crate::{Client, Error, Result, Streamed};

impl Client {
    /// All of the agent's work, as a patch for `git apply`.
    pub async fn diff(&self, id: AgentId) -> Result<Streamed<Bytes>> {
        self.diff_with(id, &DiffQuery::default()).await
    }

    /// The starting and the present version of each changed file, in the format that the HTTP manual describes.
    pub async fn versions(&self, id: AgentId) -> Result<Streamed<Bytes>> {
        Ok(self.open(self.about(Method::GET, id, "/versions")).await?.bytes_stream().map_err(Error::lost).boxed())
    }

    /// Says that all the versions that ended in `digest` have been applied to a working tree.
    pub async fn mark_applied(&self, id: AgentId, digest: &str) -> Result<()> {
        self.perform(self.about(Method::PUT, id, "/applied").json(&Applied { digest: digest.into() })).await
    }

    /// Whether [`Self::erase`] may lose work that was neither applied nor pushed. Wakes a parked sandbox.
    pub async fn unsaved(&self, id: AgentId) -> Result<Unsaved> {
        self.fetch(self.about(Method::GET, id, "/unsaved")).await
    }

    /// Sends a plain tar as the files of an agent that was started with `upload`.
    pub async fn upload(&self, id: AgentId, tar: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Result<()> {
        self.send_tar(self.about(Method::PUT, id, "/workspace"), tar).await.map(drop)
    }

    /// As [`Self::upload`], for a tar that has only what differs from the upload that the agent `base` was given.
    pub async fn upload_changes(
        &self,
        id: AgentId,
        base: AgentId,
        tar: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        self.send_tar(self.about(Method::PATCH, id, &format!("/workspace?base={base}")), tar).await.map(drop)
    }

    /// How much of a starting agent's repository has been cloned.
    pub async fn progress(&self, id: AgentId) -> Result<Progress> {
        self.fetch(self.about(Method::GET, id, "/progress")).await
    }

    /// What a repository needs to make a branch of the work, in the format that the HTTP manual describes. With
    /// `is_whole` it has the history that the agent started with too.
    pub async fn commits(&self, id: AgentId, is_whole: bool) -> Result<Streamed<Bytes>> {
        let response = self.open(self.about(Method::GET, id, &format!("/commits?whole={is_whole}"))).await?;
        Ok(response.bytes_stream().map_err(Error::lost).boxed())
    }

    /// Merges the base branch of its repository into an idle agent's work.
    pub async fn sync(&self, id: AgentId) -> Result<Synced> {
        // No timeout: a clone takes as long as its size, and the server bounds it.
        Self::read(self.open(self.about(Method::POST, id, "/sync")).await?).await
    }

    /// Merges a working tree into an idle agent's work. The HTTP manual describes the tar. `digest` ended the
    /// [`Self::versions`] that its merges were made from, and `base` is as for [`Self::upload_changes`].
    pub async fn sync_upload(
        &self,
        id: AgentId,
        digest: &str,
        base: Option<AgentId>,
        tar: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<Synced> {
        let request = self.about(Method::PUT, id, "/sync").query(&[("digest", digest)]).query(&[("base", base)]);
        Self::read(self.send_tar(request, tar).await?).await
    }

    /// Pushes the agent's work to its branch, and opens a pull request or updates the open one. Also says whether it
    /// is new.
    pub async fn open_pull_request(&self, id: AgentId, new: &NewPullRequest) -> Result<(PullRequest, bool)> {
        self.publish(id, new).await.map(|(answer, is_new)| (answer.pull_request, is_new))
    }

    /// As [`Self::open_pull_request`], with what was pushed.
    pub async fn publish(&self, id: AgentId, new: &NewPullRequest) -> Result<(PullRequestAnswer, bool)> {
        // No timeout: a push takes as long as its size, and the server bounds it.
        let response = self.open(self.about(Method::POST, id, "/pull-request").json(new)).await?;
        let is_new = response.status() == StatusCode::CREATED;
        Self::read(response).await.map(|answer| (answer, is_new))
    }

    /// The newest from the agent's branch, as GitHub has it now.
    pub async fn pull_request(&self, id: AgentId) -> Result<PullRequest> {
        let answer = self.fetch(self.about(Method::GET, id, "/pull-request"));
        answer.await.map(|answer: PullRequestAnswer| answer.pull_request)
    }
}
