//! One account's client, with shorthands that panic where the test expects no refusal.

use std::fmt::Display;
use std::ops::Deref;

use futures_util::StreamExt;
use serde_json::{Value, json};
use towline_client::wire::api::{
    Agent, AgentId, Cursor, Delivery, FailureReason, Message, Part, Role, Row, RowId, Status, ToolPart,
};
use towline_client::wire::endpoint::{Attach, Run};
use towline_client::{Client, Container, Result, Transcript};

use super::{Inside, soon};

/// A command that runs until [`User::release`].
pub const HOLD: &str = "until [ -e /tmp/released ]; do sleep 0.05; done";

#[derive(Clone)]
pub struct User {
    pub token: String,
    client: Client,
    http: reqwest::Client,
}

/// A `shell` agent on the image `host`, but for the members of `changes`.
pub fn run_request(changes: Value) -> Value {
    let image = json!({"server": {"name": "host", "digest": ""}});
    let mut run = json!({"image": image, "memory": 1 << 30, "disk": 2_u64 << 30, "agent": {"model": "shell"}});
    run.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    run
}

impl User {
    pub fn new(url: &str, token: &str) -> Self {
        // This also installs the TLS provider, which the plain client needs.
        let client = Client::new(url, token).unwrap();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { token: token.into(), client, http }
    }

    /// `route` is a method and a path. An empty token is left out.
    pub fn request(&self, route: &str) -> reqwest::RequestBuilder {
        let (method, path) = route.split_once(' ').unwrap();
        let request = self.http.request(method.parse().unwrap(), format!("{}{path}", self.url()));
        if self.token.is_empty() { request } else { request.bearer_auth(&self.token) }
    }

    /// The status, and the body if it is JSON.
    pub async fn http(&self, route: &str, body: impl Display) -> (u16, Value) {
        let response = soon(self.request(route).body(body.to_string()).send()).await.unwrap();
        (response.status().as_u16(), soon(response.json()).await.unwrap_or_default())
    }

    /// The status, the slug and the message, as in "404 not-found: there is…".
    pub async fn refused(&self, route: &str, body: impl Display) -> String {
        let (status, body) = self.http(route, body).await;
        let text = |member: &str| body[member].as_str().unwrap_or_else(|| panic!("{route} gave {status} {body}"));
        format!("{status} {}: {}", text("error"), text("message"))
    }

    /// Starts an agent.
    pub async fn begin(&self, start: Value) -> AgentId {
        let (status, body) = self.http("POST /api/agents", start).await;
        assert_eq!(status, 201, "{body}");
        body["agent"]["id"].as_str().unwrap().parse().unwrap()
    }

    /// Starts an agent, and waits until its first turn has completed.
    pub async fn finish(&self, start: Value) -> AgentId {
        let id = self.begin(start).await;
        self.completes(id).await;
        id
    }

    /// An idle `shell` agent that has run `script`.
    pub async fn shell(&self, script: &str) -> AgentId {
        self.finish(json!({"task": script, "model": "shell"})).await
    }

    /// The output of one more command of a `shell` agent.
    pub async fn sh(&self, id: AgentId, command: &str) -> String {
        self.queue(id, command).await;
        self.completes(id).await;
        self.results(id).await.pop().unwrap()
    }

    pub async fn steer(&self, id: AgentId, text: &str) -> RowId {
        self.send(id, &Message::new(text, Delivery::Steer)).await.unwrap().message_id
    }

    pub async fn queue(&self, id: AgentId, text: &str) -> RowId {
        self.send(id, &Message::new(text, Delivery::Queue)).await.unwrap().message_id
    }

    /// Follows the event stream until `look` gives a value.
    pub async fn follow<T>(&self, id: AgentId, look: impl Fn(&Transcript) -> Option<T>) -> T {
        let mut events = self.events(id, Cursor::default()).await.unwrap();
        let mut transcript = Transcript::default();
        loop {
            let event = tokio::time::timeout(super::PATIENCE, events.next()).await.ok().flatten();
            let Some(Ok(event)) = event else { panic!("gave up following, at {transcript:#?}") };
            transcript.apply(event);
            if let Some(found) = look(&transcript) {
                return found;
            }
        }
    }

    pub async fn idle(&self, id: AgentId) -> Agent {
        self.follow(id, |seen| seen.agent().filter(|agent| !agent.status.is_active()).cloned()).await
    }

    pub async fn completes(&self, id: AgentId) {
        let agent = self.idle(id).await;
        assert_eq!(agent.status, Status::Completed, "{agent:?}");
    }

    /// The failure's message.
    pub async fn fails(&self, id: AgentId, reason: FailureReason) -> String {
        let agent = self.idle(id).await;
        assert_eq!(agent.status, Status::Failed, "{agent:?}");
        let failure = agent.failure.unwrap();
        assert_eq!(failure.reason, reason, "{failure:?}");
        failure.message
    }

    /// Waits until a part of an assistant row has `text`.
    pub async fn says(&self, id: AgentId, text: &str) {
        let has = |row: &Row| row.role == Role::Assistant && json!(row.parts).to_string().contains(text);
        self.follow(id, |seen| seen.rows().iter().any(has).then_some(())).await;
    }

    pub async fn row(&self, id: AgentId, row: RowId) -> Row {
        self.rows(id).await.unwrap().into_iter().find(|found| found.id == row).unwrap()
    }

    /// The rows as the model saw them, each as its turn's number from 1, `>` for the user or `<`, and its text.
    pub async fn conversation(&self, id: AgentId) -> Vec<String> {
        let mut rows = self.rows(id).await.unwrap();
        rows.retain(|row| row.metadata.position.is_some());
        rows.sort_by_key(|row| row.metadata.position);
        let turns = rows.chunk_by(|one, next| one.metadata.turn_id == next.metadata.turn_id).zip(1..);
        let line = |row: &Row, turn| format!("{turn}{} {}", if row.role == Role::User { '>' } else { '<' }, row.text());
        turns.flat_map(|(rows, turn)| rows.iter().map(move |row| line(row, turn))).collect()
    }

    async fn parts(&self, id: AgentId) -> impl Iterator<Item = Part> {
        self.rows(id).await.unwrap().into_iter().flat_map(|row| row.parts)
    }

    /// The output or the error of each tool call that has one.
    pub async fn results(&self, id: AgentId) -> Vec<String> {
        let result = |part| match part {
            Part::Tool(ToolPart { output, error_text, .. }) => output.map(|output| output.text).or(error_text),
            _ => None,
        };
        self.parts(id).await.filter_map(result).collect()
    }

    /// The kind of each notice.
    pub async fn notices(&self, id: AgentId) -> Vec<String> {
        let kind = |part| if let Part::DataNotice { data } = part { Some(data.kind) } else { None };
        self.parts(id).await.filter_map(kind).collect()
    }

    pub async fn patch(&self, id: AgentId) -> String {
        let pieces: Vec<_> = soon(self.diff(id).await.unwrap().map(Result::unwrap).collect()).await;
        String::from_utf8(pieces.concat()).unwrap()
    }

    /// Runs a container on a connection of its own. `changes` are to [`run_request`].
    pub async fn container(&self, changes: Value) -> Result<Container> {
        let run: Run = serde_json::from_str(&run_request(changes).to_string()).unwrap();
        soon(self.connect().await?.run(&run)).await
    }

    pub async fn attach(&self, id: impl ToString) -> Result<Container> {
        soon(self.connect().await?.attach(&Attach::new(id))).await
    }

    /// Ends [`HOLD`].
    pub async fn release(&self, id: impl ToString) {
        self.attach(id).await.unwrap().put("/tmp/released", "").await.unwrap();
    }
}

impl Deref for User {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
