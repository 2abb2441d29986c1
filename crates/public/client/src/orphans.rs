//! The routes for workspaces whose agents the store does not have. They are for the owner only.

use reqwest::Method;
use towline_wire::api::{Adoption, Agent, AgentAnswer, AgentId, Orphan, OrphanList};

use crate::{Client, Result};

impl Client {
    pub async fn orphans(&self) -> Result<Vec<Orphan>> {
        self.fetch(self.request(Method::GET, "/api/orphans")).await.map(|list: OrphanList| list.orphans)
    }

    /// Makes an idle agent, with no network, that has the orphan's id and files.
    pub async fn adopt_orphan(&self, id: AgentId, adoption: &Adoption) -> Result<Agent> {
        let request = self.request(Method::POST, format!("/api/orphans/{id}/adopt")).json(adoption);
        self.fetch(request).await.map(|answer: AgentAnswer| answer.agent)
    }

    pub async fn remove_orphan(&self, id: AgentId) -> Result<()> {
        self.perform(self.request(Method::DELETE, format!("/api/orphans/{id}"))).await
    }
}
