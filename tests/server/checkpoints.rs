//! Checkpoints through the HTTP API. This file has what the tests share.

mod attempts;
mod crashes;
mod forks;
mod guests;
mod reading;
mod rewinds;
mod storage;

use futures_util::TryStreamExt;
use serde_json::{Value, json};
use towline_client::wire::api::AgentId;
use towline_client::wire::channel::{Exec, ExecOutput};

use crate::rig::{User, soon};

trait Checkpoints {
    /// The body of a `GET` under the agent's path.
    async fn read(&self, id: AgentId, path: &str) -> Value;
    async fn list(&self, id: AgentId) -> Vec<Value>;
    /// The numbers of the checkpoints of one kind.
    async fn numbers(&self, id: AgentId, kind: &str) -> Vec<u64>;
    async fn newest(&self, id: AgentId) -> u64;
    /// Returns the agent.
    async fn post_rewind(&self, id: AgentId, body: Value) -> Value;
    async fn rewind_to(&self, id: AgentId, checkpoint: u64);
    async fn post_fork(&self, id: AgentId, body: Value) -> AgentId;
    async fn diff_text(&self, id: AgentId, query: &str) -> String;
    /// The output of a script that must succeed, run as `exec` runs it: outside the conversation.
    async fn exec(&self, target: impl ToString, script: &str) -> String;
}

impl Checkpoints for User {
    async fn read(&self, id: AgentId, path: &str) -> Value {
        let (status, body) = self.http(&format!("GET /api/agents/{id}{path}"), "").await;
        assert_eq!(status, 200, "{body}");
        body
    }

    async fn list(&self, id: AgentId) -> Vec<Value> {
        self.read(id, "/checkpoints").await["checkpoints"].as_array().unwrap().clone()
    }

    async fn numbers(&self, id: AgentId, kind: &str) -> Vec<u64> {
        self.list(id).await.iter().filter(|checkpoint| checkpoint["kind"] == kind).map(number).collect()
    }

    async fn newest(&self, id: AgentId) -> u64 {
        number(self.list(id).await.last().unwrap())
    }

    async fn post_rewind(&self, id: AgentId, body: Value) -> Value {
        let (status, mut body) = self.http(&format!("POST /api/agents/{id}/rewind"), body).await;
        assert_eq!(status, 200, "{body}");
        body["agent"].take()
    }

    async fn rewind_to(&self, id: AgentId, checkpoint: u64) {
        self.post_rewind(id, json!({"checkpoint": checkpoint})).await;
    }

    async fn post_fork(&self, id: AgentId, body: Value) -> AgentId {
        let (status, body) = self.http(&format!("POST /api/agents/{id}/fork"), body).await;
        assert_eq!(status, 201, "{body}");
        id_of(&body["agent"])
    }

    async fn diff_text(&self, id: AgentId, query: &str) -> String {
        let response = soon(self.request(&format!("GET /api/agents/{id}/diff?{query}")).send()).await.unwrap();
        let status = response.status();
        let text = soon(response.text()).await.unwrap();
        assert_eq!(status, 200, "{text}");
        text
    }

    async fn exec(&self, target: impl ToString, script: &str) -> String {
        let container = self.attach(target).await.unwrap();
        let process = soon(container.exec(&Exec::new(["sh", "-ec", script]))).await.unwrap();
        let mut text = Vec::new();
        for output in soon(process.output.try_collect::<Vec<_>>()).await.unwrap() {
            match output {
                ExecOutput::Stdout(bytes) | ExecOutput::Stderr(bytes) => text.extend(bytes),
                ExecOutput::Exited(0) => return String::from_utf8_lossy(&text).into(),
                end => panic!("`{script}` ended with {end:?}: {}", String::from_utf8_lossy(&text)),
            }
        }
        panic!("`{script}` gave no exit status");
    }
}

fn number(checkpoint: &Value) -> u64 {
    checkpoint["number"].as_u64().unwrap()
}

fn id_of(agent: &Value) -> AgentId {
    agent["id"].as_str().unwrap().parse().unwrap()
}

/// That a request began with all of an earlier one, as a provider's cache needs. Anthropic's cache marks move.
#[track_caller]
fn assert_extends(later: &Value, earlier: &Value) {
    let text = |value: &Value| value.to_string().replace(r#","cache_control":{"type":"ephemeral"}"#, "");
    assert_eq!(text(&later["system"]), text(&earlier["system"]));
    assert_eq!(text(&later["tools"]), text(&earlier["tools"]));
    let later = text(&later["messages"]);
    let earlier = text(&earlier["messages"]);
    assert!(later.starts_with(earlier.trim_end_matches([']', '}', '"'])), "{later}\ndoes not begin with\n{earlier}");
}
