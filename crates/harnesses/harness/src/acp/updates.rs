//! Turns an agent's `session/update`s into chunks. No I/O and no clock.

use std::collections::VecDeque;

use serde_json::{Map, Value, json};
use towline_wire::{Chunk, Content};

/// The oldest open call is given up to make room.
const OPEN_CALLS_MAX: usize = 128;

/// Of the calls that outlast their prompt, how many are still followed.
const LEFT_OPEN_CALLS_MAX: usize = 16;

/// Of what a call has printed, and of each field of its description.
const OUTPUT_BYTES_MAX: usize = 64 << 10;
const FIELD_BYTES_MAX: usize = 1 << 20;

/// The fields of a call that its chunks are made from.
const FIELDS: [&str; 6] = ["name", "title", "kind", "rawInput", "rawOutput", "content"];

#[derive(Default)]
pub(super) struct Updates {
    calls: Vec<Call>,
    /// The newest of the calls that were still open when their prompt ended.
    left_open: VecDeque<Call>,
    /// The id of the message that the last update was a part of: null if it had none, `None` if it was no message.
    message_id: Option<Value>,
}

#[derive(Clone, Default)]
struct Call {
    id: String,
    fields: Value,
    printed: String,
    exit_code: Option<i64>,
    /// An agent opens a call while the model still writes its arguments, so it is announced only once those are known.
    announced: bool,
    has_input: bool,
}

/// What an update shows of the agent's progress.
#[derive(PartialEq)]
pub(super) enum Progress {
    None,
    Working,
    /// The model has begun a new message.
    MessageBegan,
    /// The last open call has ended.
    StepEnded,
}

impl Updates {
    pub fn has_open_call(&self) -> bool {
        !self.calls.is_empty()
    }

    /// Whether a call seems to have its arguments, though the agent has not said that it runs.
    pub fn has_unannounced_call(&self) -> bool {
        self.calls.iter().any(|call| call.has_input && !call.announced)
    }

    pub fn announce_calls(&mut self) -> Vec<Chunk> {
        self.calls.iter_mut().filter(|call| call.has_input).filter_map(Call::announce).collect()
    }

    /// Kinds that are not known are ignored.
    pub fn receive(&mut self, update: &Value) -> (Vec<Chunk>, Progress) {
        let text = || update["content"]["text"].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let content = match update["sessionUpdate"].as_str() {
            Some("agent_message_chunk") => text().map(|text| Chunk::AssistantTextContent { text }),
            Some("agent_thought_chunk") => text().map(|text| Chunk::AssistantReasoning { text }),
            Some("tool_call") => return self.call(update, true, false),
            Some("tool_call_update") => return self.call(update, false, false),
            _ => None,
        };
        let Some(chunk) = content else { return (Vec::new(), Progress::None) };
        let begins = self.message_id.replace(update["messageId"].clone()).as_ref() != Some(&update["messageId"]);
        (vec![chunk], if begins { Progress::MessageBegan } else { Progress::Working })
    }

    pub fn granted(&mut self, call: &Value) -> (Vec<Chunk>, Progress) {
        self.call(call, true, true)
    }

    fn call(&mut self, update: &Value, may_open: bool, runs: bool) -> (Vec<Chunk>, Progress) {
        let mut chunks = Vec::new();
        let id = update["toolCallId"].as_str().unwrap_or_default();
        let known = self.calls.iter().position(|call| call.id == id);
        if known.is_none() {
            if !may_open {
                return (self.follow_left_open(id, update).into_iter().collect(), Progress::None);
            }
            if id.is_empty() || id.len() > OUTPUT_BYTES_MAX {
                return (chunks, Progress::None);
            }
            if self.calls.len() == OPEN_CALLS_MAX {
                chunks.extend(self.calls.remove(0).unfinished());
            }
            self.calls.push(Call { id: id.into(), ..Call::default() });
            self.message_id = None;
        }
        let place = known.unwrap_or(self.calls.len() - 1);
        let call = &mut self.calls[place];
        call.merge(update);
        call.has_input |= known.is_some() && !update["rawInput"].is_null();
        match update["status"].as_str() {
            Some(status @ ("completed" | "failed")) => {
                chunks.extend(self.calls.remove(place).finished(status == "failed"));
                return (chunks, if self.calls.is_empty() { Progress::StepEnded } else { Progress::Working });
            }
            status if runs || status == Some("in_progress") => chunks.extend(call.announce()),
            _ => {}
        }
        (chunks, Progress::Working)
    }

    /// Gives each call that is still open its one result.
    pub fn end(&mut self) -> Vec<Chunk> {
        self.message_id = None;
        self.left_open.extend(self.calls.iter().cloned());
        self.left_open.drain(..self.left_open.len().saturating_sub(LEFT_OPEN_CALLS_MAX));
        self.calls.drain(..).flat_map(Call::unfinished).collect()
    }

    /// A call that outlasted its prompt was given a result then, so its real end becomes a notice.
    fn follow_left_open(&mut self, id: &str, update: &Value) -> Option<Chunk> {
        let place = self.left_open.iter().position(|call| call.id == id)?;
        self.left_open[place].merge(update);
        let status = update["status"].as_str().filter(|status| matches!(*status, "completed" | "failed"))?;
        let call = self.left_open.remove(place)?;
        let (name, arguments) = call.name_and_arguments();
        let message = format!("An earlier call has {status}: {name} {:.200}\n{}", arguments.to_string(), call.output());
        Some(Chunk::Notification { is_fatal: false, message: message.into() })
    }
}

fn push_bounded(kept: &mut String, more: &str) {
    kept.push_str(&more[..more.floor_char_boundary(OUTPUT_BYTES_MAX.saturating_sub(kept.len()))]);
}

impl Call {
    fn merge(&mut self, update: &Value) {
        for name in FIELDS {
            if !update[name].is_null() && update[name].to_string().len() <= FIELD_BYTES_MAX {
                self.fields[name] = update[name].clone();
            }
        }
        // Codex and opencode each have a place of their own for these.
        let meta = &update["_meta"];
        let raw = &update["rawOutput"];
        push_bounded(&mut self.printed, meta["terminal_output_delta"]["data"].as_str().unwrap_or_default());
        let code = meta["terminal_exit"]["exit_code"].as_i64().or(raw["metadata"]["exit"].as_i64());
        self.exit_code = code.or(self.exit_code);
    }

    fn content(&self) -> &[Value] {
        self.fields["content"].as_array().map_or(&[], Vec::as_slice)
    }

    /// Commands and edits take the names and arguments of the built-in agent's tools, and so are shown alike.
    fn name_and_arguments(&self) -> (&str, Value) {
        let fields = &self.fields;
        let input = &self.fields["rawInput"];
        match self.content() {
            _ if fields["kind"] == "execute" && input["command"].is_string() => {
                ("bash", json!({ "command": input["command"] }))
            }
            [diff] if diff["type"] == "diff" && diff["oldText"].is_string() => {
                ("edit_file", json!({ "path": diff["path"], "old": diff["oldText"], "new": diff["newText"] }))
            }
            [diff] if diff["type"] == "diff" => {
                ("write_file", json!({ "path": diff["path"], "content": diff["newText"] }))
            }
            _ => {
                let mut arguments =
                    Map::from_iter(fields["title"].as_str().map(|title| ("title".into(), title.into())));
                arguments.extend(input.as_object().cloned().unwrap_or_default());
                (fields["name"].as_str().or(fields["kind"].as_str()).unwrap_or("tool"), arguments.into())
            }
        }
    }

    fn announce(&mut self) -> Option<Chunk> {
        let (name, arguments) = (!self.announced).then(|| self.name_and_arguments())?;
        let chunk =
            Chunk::AssistantToolCall { id: self.id.clone(), name: name.into(), arguments: Some(arguments.to_string()) };
        self.announced = true;
        Some(chunk)
    }

    fn output(&self) -> String {
        let texts: Vec<_> = self.content().iter().filter_map(|item| item["content"]["text"].as_str()).collect();
        let mut output = self.printed.clone();
        match &self.fields["rawOutput"] {
            _ if !output.is_empty() => {}
            Value::String(raw) => push_bounded(&mut output, raw),
            raw if texts.is_empty() && !raw.is_null() => push_bounded(&mut output, &raw.to_string()),
            _ => push_bounded(&mut output, &texts.join("\n")),
        }
        output
    }

    /// As with the built-in agent, an exit code that is not 0 is no error of the tool.
    fn finished(mut self, failed: bool) -> impl Iterator<Item = Chunk> {
        let call = self.announce();
        let text = self.output();
        call.into_iter().chain([Chunk::ToolResponse {
            id: self.id,
            content: vec![Content::Text { text }],
            structured_content: self.exit_code.map(|code| json!({ "exitCode": code })),
            is_error: (failed && self.exit_code.is_none()).then_some(true),
        }])
    }

    fn unfinished(mut self) -> impl Iterator<Item = Chunk> {
        self.printed = crate::tool_result::with_remark(&self.output(), "the agent did not say how this call ended");
        self.finished(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chunks(updates: Value) -> Value {
        let mut state = Updates::default();
        let mut all: Vec<_> = updates.as_array().unwrap().iter().flat_map(|update| state.receive(update).0).collect();
        all.extend(state.end());
        json!(all)
    }

    #[test]
    fn a_command_reads_alike_from_each_agent() {
        let codex = json!([
            {"sessionUpdate": "tool_call", "toolCallId": "c", "kind": "execute", "status": "in_progress", "rawInput": {"command": "make"}},
            {"sessionUpdate": "tool_call_update", "toolCallId": "c", "_meta": {"terminal_output_delta": {"data": "no"}}},
            {"sessionUpdate": "tool_call_update", "toolCallId": "c", "status": "failed", "_meta": {"terminal_exit": {"exit_code": 3}}},
        ]);
        let opencode = json!([
            {"sessionUpdate": "tool_call", "toolCallId": "c", "kind": "execute", "status": "pending", "rawInput": {"cwd": "/"}},
            {"sessionUpdate": "tool_call_update", "toolCallId": "c", "status": "in_progress", "rawInput": {"command": "make"}},
            {"sessionUpdate": "something_new"},
            {"sessionUpdate": "tool_call_update", "toolCallId": "c", "status": "completed", "rawOutput": {"metadata": {"exit": 3}},
                "content": [{"type": "content", "content": {"type": "text", "text": "no"}}]},
            {"sessionUpdate": "tool_call_update", "toolCallId": "c", "status": "completed"},
        ]);
        let expected = json!([
            {"type": "assistant_tool_call", "id": "c", "name": "bash", "arguments": r#"{"command":"make"}"#},
            {"type": "tool_response", "id": "c", "content": [{"type": "text", "text": "no"}], "structuredContent": {"exitCode": 3}},
        ]);
        assert_eq!((chunks(codex), chunks(opencode)), (expected.clone(), expected));
    }

    #[test]
    fn an_edit_shows_its_change_and_a_call_that_never_ends_gets_a_result() {
        let diff = json!([{"type": "diff", "path": "/a", "oldText": "x", "newText": "y"}]);
        let all = chunks(json!([{"sessionUpdate": "tool_call", "toolCallId": "c", "kind": "edit", "content": diff}]));
        assert_eq!(
            (&all[0]["name"], &all[0]["arguments"]),
            (&json!("edit_file"), &json!(r#"{"path":"/a","old":"x","new":"y"}"#))
        );
        assert_eq!((&all[1]["isError"], &all[2]), (&json!(true), &Value::Null));
    }
}
