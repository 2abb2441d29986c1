//! Listing an account's agents, and following all of them at once.

use futures_util::{StreamExt, TryStreamExt};
use reqwest::Method;
use serde::Serialize;
use towline_wire::api::{Agent, AgentId, AgentList, Erased, Status};

use crate::{Client, Error, Result, Streamed};

/// Which agents to list. The default is the first page of those that are not archived.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(transparent)]
pub struct Listing(Vec<(&'static str, String)>);

impl Listing {
    fn add(mut self, name: &'static str, value: impl ToString) -> Self {
        self.0.push((name, value.to_string()));
        self
    }

    fn set(mut self, name: &'static str, value: impl ToString) -> Self {
        self.0.retain(|(other, _)| *other != name);
        self.add(name, value)
    }

    /// The page after the one whose `next` this is.
    pub fn after(self, next: impl Into<String>) -> Self {
        self.set("after", next.into())
    }

    pub fn limit(self, agents: usize) -> Self {
        self.set("limit", agents)
    }

    /// Only the agents whose id starts so, archived or not.
    pub fn prefix(self, start: &str) -> Self {
        self.set("prefix", start.to_ascii_lowercase())
    }

    /// Only those with this status, or with another that is given in the same way.
    pub fn status(self, status: Status) -> Self {
        self.add("status", status)
    }

    /// Only those whose `repository` or `uploaded_from` is this, or another that is given in the same way.
    pub fn repository(self, repository: &str) -> Self {
        self.add("repository", repository)
    }

    /// Only those whose title and messages have, for each of these words, one that begins with it.
    pub fn search(self, words: &str) -> Self {
        self.set("q", words)
    }

    /// Only those that have an `attention`.
    pub fn needing_attention(self) -> Self {
        self.set("attention", true)
    }

    pub fn only_archived(self) -> Self {
        self.set("archived", true)
    }

    pub fn including_archived(self) -> Self {
        self.set("archived", "any")
    }
}

#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "callers match on the agent itself")]
pub enum AccountEvent {
    /// It is new, or has changed. Changes that follow each other closely may come as one.
    Agent(Agent),
    Erased(AgentId),
}

impl Client {
    /// One page, newest first.
    pub async fn agents(&self, listing: &Listing) -> Result<AgentList> {
        self.fetch(self.request(Method::GET, "/api/agents").query(listing)).await
    }

    /// Each change to any of the account's agents, from when this returns. So list them afterwards, and let an event
    /// replace what the list says. After an error or the stream's end, do both again.
    pub async fn account_events(&self) -> Result<Streamed<AccountEvent>> {
        let messages = self.open_events(self.request(Method::GET, "/api/events")).await?;
        let events = messages.try_filter_map(async |message| {
            let event = match &*message.event {
                "agent" => serde_json::from_str(&message.data).map(AccountEvent::Agent),
                "erased" => serde_json::from_str(&message.data).map(|Erased { id }| AccountEvent::Erased(id)),
                _ => return Ok(None),
            };
            event.map(Some).map_err(Error::unexpected)
        });
        Ok(events.boxed())
    }
}
