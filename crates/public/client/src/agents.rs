//! The routes for agents and their conversations.

use std::time::Duration;

use reqwest::{Method, RequestBuilder};
use towline_wire::api::{
    Agent, AgentAnswer, AgentChange, AgentId, AgentResult, Cursor, Edit, Message, ModelChange, Page, Row, RowId, Sent,
    Start,
};

use crate::client::ANSWER_WAIT_MAX;
use crate::{Client, Event, Events, Result, Transcript};

impl Client {
    pub async fn start(&self, start: &Start) -> Result<Agent> {
        if start.bring.is_some() {
            // The first copy of large folders can take longer than any other answer may.
            let response = self.open(self.request(Method::POST, "/api/agents").json(start)).await?;
            return Self::read(response).await.map(|answer: AgentAnswer| answer.agent);
        }
        self.fetch_agent(self.request(Method::POST, "/api/agents").json(start)).await
    }

    pub async fn agent(&self, id: AgentId) -> Result<Agent> {
        self.fetch_agent(self.about(Method::GET, id, "")).await
    }

    /// Returns once the message is stored.
    pub async fn send(&self, id: AgentId, message: &Message) -> Result<Sent> {
        self.fetch(self.about(Method::POST, id, "/messages").json(message)).await
    }

    pub async fn edit(&self, id: AgentId, message: RowId, edit: &Edit) -> Result<Agent> {
        self.fetch_agent(self.about(Method::PATCH, id, &format!("/messages/{message}")).json(edit)).await
    }

    pub async fn withdraw(&self, id: AgentId, message: RowId) -> Result<Agent> {
        self.fetch_agent(self.about(Method::DELETE, id, &format!("/messages/{message}"))).await
    }

    /// The rows that are new or changed. While the agent is active and there are none, this waits up to 20 s.
    pub async fn page(&self, id: AgentId, after: Cursor) -> Result<Page> {
        self.fetch(self.about(Method::GET, id, &format!("/messages?after={after}"))).await
    }

    /// The whole transcript, in the order in which the rows were made.
    pub async fn rows(&self, id: AgentId) -> Result<Vec<Row>> {
        let mut transcript = Transcript::default();
        let mut cursor = Cursor::default();
        loop {
            let page = self.page(id, cursor).await?;
            page.messages.into_iter().for_each(|row| transcript.apply(Event::Row(row)));
            if !page.has_more {
                return Ok(transcript.into_rows());
            }
            cursor = page.cursor;
        }
    }

    /// All that has changed since `after`, then a status, then each change as it happens.
    pub async fn events(&self, id: AgentId, after: Cursor) -> Result<Events> {
        Ok(Events::new(self.open_events(self.about(Method::GET, id, &format!("/events?after={after}"))).await?, after))
    }

    /// Ends the turn. Waiting messages become missed.
    pub async fn stop(&self, id: AgentId) -> Result<Agent> {
        self.fetch_agent(self.about(Method::POST, id, "/stop")).await
    }

    /// Puts missed messages back, or with none carries a stopped or failed turn on.
    pub async fn resume(&self, id: AgentId) -> Result<Agent> {
        self.fetch_agent(self.about(Method::POST, id, "/resume")).await
    }

    /// For its later turns. It is refused while the agent is at work.
    pub async fn change_model(&self, id: AgentId, change: &ModelChange) -> Result<Agent> {
        self.fetch_agent(self.about(Method::PATCH, id, "").json(change)).await
    }

    pub async fn rename(&self, id: AgentId, title: &str) -> Result<Agent> {
        self.change(id, |change| change.title = Some(title.into())).await
    }

    /// Takes an agent that is not at work out of the usual lists, or puts it back.
    pub async fn set_archived(&self, id: AgentId, archived: bool) -> Result<Agent> {
        self.change(id, |change| change.archived = Some(archived)).await
    }

    /// Says that its user has seen the agent as it is given here. A turn that has ended since still wants attention.
    pub async fn mark_seen(&self, agent: &Agent) -> Result<Agent> {
        self.change(agent.id, |change| change.seen = Some(agent.updated_at)).await
    }

    async fn change(&self, id: AgentId, fill: impl FnOnce(&mut AgentChange)) -> Result<Agent> {
        let mut change = AgentChange::default();
        fill(&mut change);
        self.fetch_agent(self.about(Method::PATCH, id, "").json(&change)).await
    }

    /// Waits up to `wait`, which is at most an hour, for the agent to be idle. Its status says whether it is.
    pub async fn result(&self, id: AgentId, wait: Duration) -> Result<AgentResult> {
        let request = self.about(Method::GET, id, &format!("/result?wait={}", wait.as_secs()));
        Self::read(self.open(request.timeout(wait.saturating_add(ANSWER_WAIT_MAX))).await?).await
    }

    /// Stops the agent for good, and keeps its files and transcript.
    pub async fn retire(&self, id: AgentId) -> Result<Agent> {
        self.fetch_agent(self.about(Method::POST, id, "/retire")).await
    }

    /// Removes the agent, its files and its transcript.
    pub async fn erase(&self, id: AgentId) -> Result<()> {
        self.perform(self.about(Method::DELETE, id, "")).await
    }

    async fn fetch_agent(&self, request: RequestBuilder) -> Result<Agent> {
        self.fetch(request).await.map(|answer: AgentAnswer| answer.agent)
    }
}
