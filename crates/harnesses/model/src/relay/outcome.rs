//! Follows a relayed answer, in the format of any of the three APIs, to learn how much it said and how it ended.

use serde_json::Value;

use crate::Finish;
use crate::failure::{Failure, has_error};
use crate::progress::text;

#[derive(Default)]
pub(super) struct Outcome {
    /// The bytes of text, reasoning and tool calls, as they streamed.
    streamed_bytes: usize,
    /// The same in Responses items, which repeat what has streamed.
    item_bytes: usize,
    /// Whether it has text or a tool call.
    has_answer: bool,
    has_refusal: bool,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The bytes of all that a model has written in `value`, without ids, signatures and the like.
fn written_bytes(value: &Value) -> usize {
    const WRITTEN: [&str; 12] = [
        "text",
        "content",
        "refusal",
        "thinking",
        "reasoning",
        "reasoning_content",
        "summary",
        "partial_json",
        "tool_calls",
        "function",
        "arguments",
        "input",
    ];
    match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(written_bytes).sum(),
        Value::Object(_) if value["type"] == "tool_use" => value["input"].to_string().len(),
        Value::Object(_) => WRITTEN.iter().map(|name| written_bytes(&value[name])).sum(),
        _ => 0,
    }
}

/// Whether a delta, message, block or item has text or a tool call.
fn is_answer(value: &Value) -> bool {
    let has_text = |value: &Value| !text(value).trim().is_empty();
    match text(&value["type"]) {
        "" | "message" | "text" | "text_delta" | "output_text" => {
            has_text(&value["text"])
                || has_text(&value["content"])
                || items(&value["content"]).any(is_answer)
                || items(&value["tool_calls"]).next().is_some()
        }
        kind => !kind.contains("thinking") && !matches!(kind, "reasoning" | "signature_delta" | "refusal"),
    }
}

impl Outcome {
    pub fn reply_bytes(&self) -> usize {
        self.streamed_bytes.max(self.item_bytes)
    }

    /// Reads an event, or an answer that is not streamed. Gives the finish if this has one.
    pub fn read(&mut self, event: &Value) -> Result<Option<Finish>, Failure> {
        let response = event.get("response").unwrap_or(event);
        let choice = &event["choices"][0];
        if let Some(failed) = [event, response, choice].into_iter().find(|value| has_error(value)) {
            return Err(Failure::Reported(failed.clone()));
        }
        let streamed = [&event["delta"], &event["content_block"], &choice["delta"], &choice["message"]];
        for piece in streamed.into_iter().chain(items(&event["content"])) {
            self.streamed_bytes += written_bytes(piece);
            self.note(piece);
        }
        if event["type"] == "response.output_item.done" {
            self.item_bytes += written_bytes(&event["item"]);
            self.note(&event["item"]);
        }
        self.item_bytes = self.item_bytes.max(written_bytes(&response["output"]));
        items(&response["output"]).for_each(|item| self.note(item));

        let status = text(&event["type"]).strip_prefix("response.").unwrap_or(text(&event["status"]));
        let reasons = [&choice["finish_reason"], &event["delta"]["stop_reason"], &event["stop_reason"]];
        let finish = match status {
            "completed" => Some(Finish::Complete),
            "incomplete" => Some(Finish::of_incomplete(text(&response["incomplete_details"]["reason"]))?),
            "failed" | "cancelled" => return Err(Failure::Reported(response.clone())),
            _ => Finish::from_reason(reasons.into_iter().find_map(Value::as_str).unwrap_or_default())?,
        };
        Ok(finish.map(|finish| match finish {
            Finish::Complete if self.has_refusal => Finish::Refused,
            Finish::Complete if !self.has_answer => Finish::Empty,
            finish => finish,
        }))
    }

    fn note(&mut self, piece: &Value) {
        self.has_answer |= is_answer(piece);
        self.has_refusal |= items(&piece["content"]).chain([piece]).any(|part| !text(&part["refusal"]).is_empty());
    }
}
