//! What the released server itself said of the things in an archive. It is kept as plain JSON, so that no later change
//! of Towline's types can alter it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_client::wire::api::AgentId;
use towline_testkit::{Heard, ScriptedModel};

use crate::rig::User;

#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    /// Each account's token, by the account's name.
    pub tokens: BTreeMap<String, String>,
    /// By their names in `scenario`.
    pub agents: BTreeMap<String, StoredAgent>,
    /// The owner's answers to `GET`s of these paths.
    pub lists: BTreeMap<String, Value>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredAgent {
    pub id: AgentId,
    /// Its account's.
    pub token: String,
    /// For one that was idle at the kill.
    pub view: Option<View>,
    /// For one that has a model: what that was sent next, after a restart of the released server.
    pub history: Option<Vec<Value>>,
}

#[derive(Serialize, Deserialize)]
pub struct View {
    pub agent: Value,
    /// All of the transcript, with its cursor.
    pub page: Value,
    pub diff: String,
}

impl Manifest {
    pub fn id(&self, name: &str) -> AgentId {
        self.agents[name].id
    }
}

impl View {
    pub async fn read(user: &User, id: AgentId) -> Self {
        let agent = get(user, &format!("/api/agents/{id}")).await;
        let page = get(user, &format!("/api/agents/{id}/messages")).await;
        Self { agent, page, diff: user.patch(id).await }
    }
}

pub async fn get(user: &User, path: &str) -> Value {
    let (status, body) = user.http(&format!("GET {path}"), "").await;
    assert_eq!(status, 200, "{path}: {body}");
    body
}

/// The requests of one agent. The user's first words to each agent, or their summary, have its name in brackets.
pub fn requests_of(model: &ScriptedModel, name: &str) -> Vec<Heard> {
    model.requests().into_iter().filter(|heard| heard.user_text().contains(&format!("[{name}]"))).collect()
}

/// The stored part of a request: up to the model's last reply. The system prompt, the notes on a restart, the marks
/// for the provider's cache and the blank that stands for no reasoning are made anew by each build.
pub fn history(request: &Heard) -> Vec<Value> {
    let mut messages = request.body["messages"].as_array().unwrap().clone();
    messages.retain(|message| message["role"] != "system");
    messages.truncate(messages.iter().rposition(|message| message["role"] == "assistant").unwrap() + 1);
    for message in messages.iter_mut().filter(|message| message["reasoning_content"] == " ") {
        message.as_object_mut().unwrap().shift_remove("reasoning_content");
    }
    let blocks = messages.iter_mut().filter_map(|message| message.get_mut("content")?.as_array_mut()).flatten();
    for block in blocks {
        block.as_object_mut().unwrap().shift_remove("cache_control");
    }
    messages
}

/// That `now` is `then`, except that its objects may have gained keys.
#[track_caller]
pub fn assert_keeps(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (Value::Object(_), Value::Object(members)) => {
            members.iter().for_each(|(key, then)| assert_keeps(&now[key], then, &format!("{place}.{key}")));
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            for (index, (now, then)) in now.iter().zip(then).enumerate() {
                assert_keeps(now, then, &format!("{place}[{index}]"));
            }
        }
        _ => assert!(now == then, "{place} was {then:#}\nand is {now:#}"),
    }
}
