//! A request that the scripted model received, with accessors that work for every API format.

use std::net::SocketAddr;
use std::time::Instant;

use axum::http::HeaderMap;
use serde_json::{Value, json};

use super::format::responses::SCRIPT_TOOL;
use super::{Reply, pictures};

#[derive(Clone, Debug)]
pub struct Heard {
    pub body: Value,
    pub path: String,
    /// When the last byte of the body came.
    pub arrived: Instant,
    pub headers: HeaderMap,
    /// The caller's end of the connection.
    pub peer: SocketAddr,
}

impl Heard {
    /// All that the user has said, joined by newlines. Tool results are no part of it.
    pub fn user_text(&self) -> String {
        self.said_by("user").flat_map(texts).collect::<Vec<_>>().join("\n")
    }

    /// The last user message that has text. Messages sent in a row arrive as one, each on lines of its own.
    pub fn last_user_text(&self) -> String {
        self.said_by("user").map(texts).rfind(|texts| !texts.is_empty()).unwrap_or_default().join("\n")
    }

    pub fn system(&self) -> String {
        let messages = self.said_by("system").chain(self.said_by("developer"));
        [&self.body["system"], &self.body["instructions"]]
            .into_iter()
            .chain(messages)
            .flat_map(texts)
            .collect::<Vec<_>>()
            .join("\n")
    }

    /// The text of every tool result, in order.
    pub fn tool_results(&self) -> Vec<String> {
        self.messages().flat_map(results).map(|(_, content)| texts(content).join("\n")).collect()
    }

    /// The media type and the bytes of every picture, in order, both in the user's messages and in tool results.
    pub fn pictures(&self) -> Vec<(String, Vec<u8>)> {
        pictures::of(self.messages()).expect("the pictures of an accepted request are valid")
    }

    /// The messages, or in Responses the input items.
    pub(super) fn messages(&self) -> impl DoubleEndedIterator<Item = &Value> {
        items(&self.body["messages"]).iter().chain(items(&self.body["input"]))
    }

    pub(super) fn model(&self) -> &str {
        self.body["model"].as_str().unwrap_or_default()
    }

    /// Codex offers tools even when it asks for a title, in a set format. Those do not count.
    pub fn has_tools(&self) -> bool {
        self.tools().next().is_some() && self.body["text"]["format"].is_null()
    }

    /// With those in input items, and those in namespaces.
    pub(super) fn tools(&self) -> impl Iterator<Item = &Value> {
        let lists = items(&self.body["input"]).iter().chain([&self.body]);
        lists.flat_map(|holder| items(&holder["tools"])).flat_map(|tool| items(&tool["tools"]).iter().chain([tool]))
    }

    /// A call of whichever tool the asking agent runs commands with.
    pub fn command(&self, command: &str) -> Reply {
        let names = self.tools().flat_map(|tool| [&tool["name"], &tool["function"]["name"]]);
        let arguments = json!({"cmd": command, "yield_time_ms": 30_000});
        let known = |name: &&str| ["bash", "Bash", "shell", "exec_command", SCRIPT_TOOL].contains(name);
        match names.filter_map(Value::as_str).find(known).expect("the agent has a tool for commands") {
            name @ "exec_command" => Reply::new().tool(name, arguments),
            SCRIPT_TOOL => {
                Reply::new().tool(SCRIPT_TOOL, format!("text(await tools.exec_command({arguments}))").into())
            }
            name => Reply::new().tool(name, json!({"command": command})),
        }
    }

    fn said_by(&self, role: &'static str) -> impl DoubleEndedIterator<Item = &Value> {
        self.messages().filter(move |message| message["role"] == role).map(|message| &message["content"])
    }
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn blocks_of<'a>(content: &'a Value, kind: &'static str) -> impl Iterator<Item = &'a Value> {
    items(content).iter().filter(move |block| block["type"] == kind)
}

fn texts(content: &Value) -> Vec<&str> {
    let blocks = blocks_of(content, "text").chain(blocks_of(content, "input_text"));
    content.as_str().into_iter().chain(blocks.filter_map(|block| block["text"].as_str())).collect()
}

/// The call id and the content of each result in a message.
pub(super) fn results(message: &Value) -> impl Iterator<Item = (&Value, &Value)> {
    let whole = (message["role"] == "tool").then(|| (&message["tool_call_id"], &message["content"]));
    let blocks = blocks_of(&message["content"], "tool_result").map(|block| (&block["tool_use_id"], &block["content"]));
    let is_output = matches!(message["type"].as_str(), Some("function_call_output" | "custom_tool_call_output"));
    whole.into_iter().chain(blocks).chain(is_output.then(|| (&message["call_id"], &message["output"])))
}
