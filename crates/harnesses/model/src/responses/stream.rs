//! Reads the events of a Responses stream, or a whole response.

use serde_json::{Value, json};

use super::item::{Item, Kind};
use crate::failure::Failure;
use crate::progress::{Progress, text, within};
use crate::{Event, Finish, Part};

/// Output items in one reply.
const ITEMS_MAX: usize = 1024;

#[derive(Default)]
pub(crate) struct Parser {
    items: Vec<Item>,
    /// Why the provider ended the reply, where the model has not refused.
    refusal: String,
}

impl Parser {
    pub fn event(&mut self, name: &str, event: &Value, progress: &mut Progress) -> Result<(), Failure> {
        let index = event["output_index"].as_u64();
        let name = event["type"].as_str().unwrap_or(name).trim_start_matches("response.");
        let kind = match name {
            "output_item.added" => return self.add(index, &event["item"], progress),
            "output_item.done" => return self.finish(index, &event["item"], progress),
            "completed" | "incomplete" | "failed" => return self.end(name, &event["response"], progress),
            _ if event["output"].is_array() => return self.end(text(&event["status"]), event, progress),
            "output_text.delta" | "refusal.delta" => Kind::Message,
            "reasoning_summary_text.delta" | "reasoning_text.delta" => Kind::Reasoning,
            "function_call_arguments.delta" => Kind::FunctionCall,
            "custom_tool_call_input.delta" => Kind::CustomCall,
            _ => return Ok(()),
        };
        let latest = || self.items.iter().rposition(|item| item.kind == kind && !item.is_done);
        let at = match self.named(kind, index, text(&event["item_id"])).or_else(latest) {
            Some(at) => at,
            None => self.open(kind, index, progress)?,
        };
        match name {
            "refusal.delta" => self.items[at].refuse(text(&event["delta"]), progress),
            _ => self.items[at].delta(event, progress),
        }
    }

    pub fn into_parts(self, progress: &mut Progress) -> Vec<Part> {
        let is_early = matches!(progress.stop, Some(Finish::OutputLimit | Finish::Interrupted));
        let count = self.items.len();
        let mut parts = Vec::new();
        for (number, item) in (1..).zip(self.items) {
            item.append_to(&mut parts, is_early && number == count, progress);
        }
        parts.extend((!self.refusal.is_empty()).then_some(Part::Refusal { text: self.refusal }));
        parts
    }

    /// Some servers give no index, and some gateways give an item a new id with each event.
    fn named(&self, kind: Kind, index: Option<u64>, id: &str) -> Option<usize> {
        let by_id = self.items.iter().rposition(|item| item.kind == kind && !id.is_empty() && item.id == id);
        by_id
            .or_else(|| self.items.iter().rposition(|item| item.kind == kind && index.is_some() && item.index == index))
    }

    fn open(&mut self, kind: Kind, index: Option<u64>, progress: &mut Progress) -> Result<usize, Failure> {
        within(self.items.len() + 1, ITEMS_MAX, "output items in one reply")?;
        if matches!(kind, Kind::FunctionCall | Kind::CustomCall) {
            progress.begin_call()?;
        }
        self.items.push(Item::new(kind, index));
        Ok(self.items.len() - 1)
    }

    fn add(&mut self, index: Option<u64>, item: &Value, progress: &mut Progress) -> Result<(), Failure> {
        let Some(kind) = Kind::of(item) else { return Ok(()) };
        let at = self.open(kind, index, progress)?;
        self.items[at].describe(item, progress)
    }

    fn finish(&mut self, index: Option<u64>, item: &Value, progress: &mut Progress) -> Result<(), Failure> {
        let Some(kind) = Kind::of(item) else { return Ok(()) };
        let earliest = || self.items.iter().position(|item| item.kind == kind && !item.is_done);
        let at = match self.named(kind, index, text(&item["id"])).or_else(earliest) {
            Some(at) => at,
            None => self.open(kind, index, progress)?,
        };
        self.items[at].describe(item, progress)?;
        self.items[at].finish(item, progress)
    }

    fn end(&mut self, status: &str, response: &Value, progress: &mut Progress) -> Result<(), Failure> {
        progress.counts.read(&response["usage"]);
        let finish = match response["status"].as_str().unwrap_or(status) {
            // The rest of a response repeats the request, whose words must not be taken for the error's.
            "failed" if response["error"].is_object() => {
                return Err(Failure::Reported(json!({"error": response["error"]})));
            }
            "incomplete" => Finish::of_incomplete(text(&response["incomplete_details"]["reason"]))?,
            "completed" | "" => Finish::Complete,
            other => return Err(Failure::Reported(json!(format!("the response ended as {other:?}")))),
        };
        if self.items.is_empty() {
            for (index, item) in (0..).zip(response["output"].as_array().into_iter().flatten()) {
                self.finish(Some(index), item, progress)?;
            }
        }
        if finish == Finish::Refused {
            progress.append(&mut self.refusal, "The provider's content filter ended the reply.", Event::Refusal)?;
        }
        progress.stop = Some(finish);
        progress.over = true;
        Ok(())
    }
}
