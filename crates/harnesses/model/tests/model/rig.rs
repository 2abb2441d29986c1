//! A scripted model, and short ways to call it.

use serde_json::json;
use towline_model::{
    Block, Call, Event, Format, Message, ModelError, Models, NamedProvider, Part, Picture, Providers, Reply, Request,
    ToolCall, ToolSpec,
};
use towline_testkit::{Heard, Reply as Scripted, ScriptedModel};

pub const CHAT: &str = "openai/scripted";
pub const MESSAGES: &str = "anthropic/scripted";
pub const BOTH: [&str; 2] = [CHAT, MESSAGES];
/// The provider `responses` is the same server, spoken to in that API.
pub const RESPONSES: &str = "responses/scripted";
pub const ALL: [&str; 3] = [CHAT, MESSAGES, RESPONSES];

pub fn hello() -> Request<'static> {
    Request { system: "", messages: vec![user("hello")].leak(), tools: &[], effort: None }
}

pub fn blocks(text: &str) -> &'static [Block] {
    vec![Block::text(text)].leak()
}

pub fn user(text: &str) -> Message<'static> {
    Message::User(blocks(text))
}

pub struct Rig {
    pub model: ScriptedModel,
    pub providers: Providers,
    models: Models,
}

impl Rig {
    pub async fn start() -> Self {
        let model = ScriptedModel::start().await;
        Self { providers: providers(&model.url()), model, models: Models::default() }
    }

    pub fn call(&self, id: &str, request: &Request<'_>) -> Call {
        self.models.call(&self.providers, &id.parse().unwrap(), request)
    }

    pub fn begin(&self, id: &str, reply: Scripted) -> Call {
        self.model.script(reply);
        self.call(id, &hello())
    }

    pub async fn answer(&self, id: &str, reply: Scripted) -> Result<Reply, ModelError> {
        finish(self.begin(id, reply)).await
    }

    /// Sends a request that the model must accept, and returns it as it arrived.
    pub async fn sent(&self, id: &str, request: &Request<'_>) -> Heard {
        finish(self.call(id, request)).await.unwrap();
        self.model.requests().pop().unwrap()
    }

    /// The assistant's message, as it goes back after it was stored and each of its calls was answered.
    pub async fn sent_back(&self, id: &str, parts: &[Part]) -> serde_json::Value {
        self.sent_after(id, parts).await.body["messages"][1].take()
    }

    /// The whole request that follows a reply.
    pub async fn sent_after(&self, id: &str, parts: &[Part]) -> Heard {
        let stored: Vec<Part> = serde_json::from_str(&serde_json::to_string(parts).unwrap()).unwrap();
        let mut messages = vec![user("hello"), Message::Assistant(&stored)];
        messages.extend(calls(&stored).iter().map(|call| result(&call.id, "done")));
        self.sent(id, &Request { messages: &messages, ..hello() }).await
    }
}

pub fn providers(url: &str) -> Providers {
    Providers {
        anthropic_api_key: Some(ScriptedModel::KEY.into()),
        anthropic_base_url: Some(url.into()),
        openai_api_key: Some(ScriptedModel::KEY.into()),
        openai_base_url: Some(format!("{url}/v1")),
        named: vec![NamedProvider::new("responses", Format::Responses, &format!("{url}/v1"), None, &[]).unwrap()],
        ..Providers::default()
    }
}

/// Reads a call to its end, and checks that its events agree with its reply.
pub async fn finish(mut call: Call) -> Result<Reply, ModelError> {
    let mut streamed = String::new();
    loop {
        match call.next().await? {
            Event::Text(text) | Event::Reasoning(text) | Event::Refusal(text) => {
                assert_ne!(text, "");
                streamed.push_str(&text);
            }
            Event::ToolCallBegun => {}
            Event::Done(reply) => {
                let whole = reply.parts.iter().map(|part| match part {
                    Part::Text { text } | Part::Refusal { text } | Part::Reasoning { text, .. } => text,
                    Part::ToolCall(_) => "",
                });
                assert_eq!(whole.collect::<String>(), streamed);
                return Ok(reply);
            }
        }
    }
}

pub fn calls(parts: &[Part]) -> Vec<&ToolCall> {
    parts.iter().filter_map(|part| if let Part::ToolCall(call) = part { Some(call) } else { None }).collect()
}

pub fn text(text: &str) -> Part {
    Part::Text { text: text.into() }
}

pub fn bash(id: &str, arguments: &str) -> Part {
    Part::ToolCall(ToolCall { id: id.into(), name: "bash".into(), arguments: arguments.into() })
}

pub fn result<'a>(id: &'a str, text: &str) -> Message<'a> {
    Message::ToolResult { id, content: blocks(text), is_error: false }
}

pub fn tools() -> [ToolSpec; 1] {
    let parameters = json!({"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]});
    [ToolSpec { name: "bash".into(), description: "Runs a command".into(), parameters }]
}

pub fn events(values: impl IntoIterator<Item = serde_json::Value>) -> Scripted {
    values.into_iter().fold(Scripted::new(), |reply, value| reply.raw(format!("data: {value}\n\n")))
}

/// Its bytes are no real picture, which nothing here decodes.
pub fn picture(data: &[u8]) -> Block {
    let data = data.to_vec().into();
    Block::Picture(Picture { id: "p".into(), media_type: "image/png".into(), width: 1, height: 1, data })
}
