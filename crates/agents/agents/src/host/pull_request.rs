//! Opening an agent's pull request, and looking at it.

use std::sync::Arc;

use towline_embedded::Files;
use towline_harness::Publisher;
use towline_wire::api::{Agent, NewPullRequest, PullRequest};

use super::Host;
use crate::agent_spec::invalid;
use crate::fleet::Use;
use crate::origin::Origin;
use crate::{Caller, Result};

impl Host {
    async fn origin(&self, caller: &Caller, agent: &Agent) -> Result<Arc<Origin>> {
        let origin = self.0.origin(caller, agent.id, &self.0.agent_spec(agent.id).await?);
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
        self.wait_until_started(agent).await?;
        let origin = self.origin(caller, agent).await?;
        self.check_ready(caller, &agent.id.to_string()).await?;
        origin.publish(self.acquire(caller, agent.id, Files::Kept, Use::Work).await?.link(), new).await
    }
}
