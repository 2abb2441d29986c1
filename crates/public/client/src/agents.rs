//! The routes for agents and their conversations.

use std::io;

use futures_util::TryStreamExt;
use reqwest::{Method, RequestBuilder};
use serde::Serialize;
use towline_wire::api::{
    Agent, AgentAnswer, AgentId, AgentList, Cursor, Edit, Message, ModelChange, Page, Row, RowId, Sent, Start,
};

use crate::client::ANSWER_WAIT_MAX;
use crate::{Client, Error, Event, Events, Result, Transcript};

/// Which agents to list. The default is the first page of all of them.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Listing {
    after: Option<String>,
    limit: Option<usize>,
    prefix: Option<String>,
}

impl Listing {
    /// The page after the one whose `next` this is.
    pub fn after(self, next: impl Into<String>) -> Self {
        Self { after: Some(next.into()), ..self }
    }

    pub fn limit(self, agents: usize) -> Self {
        Self { limit: Some(agents), ..self }
    }

    /// Only the agents whose id starts so.
    pub fn prefix(self, start: &str) -> Self {
        Self { prefix: Some(start.to_ascii_lowercase()), ..self }
    }
}

impl Client {
    pub async fn start(&self, start: &Start) -> Result<Agent> {
        if start.bring.is_some() {
            // The first copy of large folders can take longer than any other answer may.
            let response = self.open(self.request(Method::POST, "/api/agents").json(start)).await?;
            return Self::read(response).await.map(|answer: AgentAnswer| answer.agent);
        }
        self.fetch_agent(self.request(Method::POST, "/api/agents").json(start)).await
    }

    /// One page, newest first.
    pub async fn agents(&self, listing: &Listing) -> Result<AgentList> {
        self.fetch(self.request(Method::GET, "/api/agents").query(listing)).await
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
        let opened = self.open(self.about(Method::GET, id, &format!("/events?after={after}")));
        let response = tokio::time::timeout(ANSWER_WAIT_MAX, opened).await.map_err(Error::lost)??;
        Ok(Events::new(response.bytes_stream().map_err(io::Error::other), after))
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
