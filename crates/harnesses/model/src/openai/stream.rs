//! Reads the chunks of a Chat Completions stream, or a whole completion.

use serde_json::Value;

use super::calls::Calls;
use super::reasoning::Reasoning;
use crate::failure::Failure;
use crate::progress::{Progress, text};
use crate::{Event, Finish, Part};

#[derive(Default)]
pub(crate) struct Parser {
    reasoning: Reasoning,
    text: String,
    refusal: String,
    calls: Calls,
}

impl Parser {
    pub fn chunk(&mut self, chunk: &Value, progress: &mut Progress) -> Result<(), Failure> {
        let choice = &chunk["choices"][0];
        for usage in [&choice["usage"], &chunk["usage"]].into_iter().filter(|usage| usage.is_object()) {
            progress.counts.read(usage);
        }
        if choice["error"].is_object() {
            return Err(Failure::Reported(choice.clone()));
        }
        if choice["delta"].is_object() {
            self.delta(&choice["delta"], false, progress)?;
        } else if choice["message"].is_object() {
            // After deltas, a whole message only repeats them.
            if progress.bytes() == 0 {
                self.delta(&choice["message"], true, progress)?;
            }
            progress.stop.get_or_insert(Finish::Complete);
        }
        let Some(finish) = Finish::from_reason(text(&choice["finish_reason"]))? else { return Ok(()) };
        if finish == Finish::Refused && self.refusal.is_empty() {
            progress.append(&mut self.refusal, "The provider's content filter ended the reply.", Event::Refusal)?;
        }
        // A closing chunk may say `stop` after the one that said why.
        if finish != Finish::Complete || progress.stop.is_none() {
            progress.stop = Some(finish);
        }
        Ok(())
    }

    pub fn into_parts(self, progress: &mut Progress) -> Vec<Part> {
        let mut parts = Vec::from_iter(self.reasoning.into_part());
        parts.extend((!self.text.is_empty()).then_some(Part::Text { text: self.text }));
        parts.extend((!self.refusal.is_empty()).then_some(Part::Refusal { text: self.refusal }));
        self.calls.append_to(&mut parts, progress);
        parts
    }

    fn delta(&mut self, delta: &Value, whole: bool, progress: &mut Progress) -> Result<(), Failure> {
        self.reasoning.delta(delta, progress)?;
        progress.append(&mut self.text, text(&delta["content"]), Event::Text)?;
        for piece in delta["content"].as_array().into_iter().flatten() {
            progress.append(&mut self.text, text(&piece["text"]), Event::Text)?;
        }
        progress.append(&mut self.refusal, text(&delta["refusal"]), Event::Refusal)?;
        for (position, call) in (0..).zip(delta["tool_calls"].as_array().into_iter().flatten()) {
            let index = if whole { Some(position) } else { call["index"].as_u64() };
            self.calls.fragment(index, call, progress)?;
        }
        Ok(())
    }
}
