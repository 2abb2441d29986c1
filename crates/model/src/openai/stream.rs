//! Reads the chunks of a Chat Completions stream, or a whole completion.

use serde_json::{Value, json};

use super::calls::Calls;
use super::reasoning::Reasoning;
use crate::failure::Failure;
use crate::progress::{Progress, Stop, text};
use crate::{Event, Part, Usage};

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
        progress.usage = usage(&chunk["usage"]).or_else(|| usage(&choice["usage"])).or(progress.usage);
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
            progress.stop.get_or_insert(Stop::Finished);
        }
        progress.stop = Some(match text(&choice["finish_reason"]).to_ascii_lowercase().as_str() {
            "" | "null" => return Ok(()),
            "length" | "max_tokens" => Stop::OutputLimit,
            "model_length" | "model_context_window_exceeded" => return Err(Failure::ContextFull),
            reason @ ("error" | "abort" | "network_error" | "insufficient_system_resource") => {
                return Err(Failure::Reported(json!(format!("the reply finished with {reason:?}"))));
            }
            "content_filter" => {
                if self.refusal.is_empty() {
                    progress.say(
                        &mut self.refusal,
                        "The provider's content filter ended the reply.",
                        Event::Refusal,
                    )?;
                }
                Stop::Refused
            }
            // A closing chunk may say `stop` after the one that said why.
            _ => progress.stop.unwrap_or(Stop::Finished),
        });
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
        progress.say(&mut self.text, text(&delta["content"]), Event::Text)?;
        for piece in delta["content"].as_array().into_iter().flatten() {
            progress.say(&mut self.text, text(&piece["text"]), Event::Text)?;
        }
        progress.say(&mut self.refusal, text(&delta["refusal"]), Event::Refusal)?;
        for (position, call) in (0..).zip(delta["tool_calls"].as_array().into_iter().flatten()) {
            let index = if whole { Some(position) } else { call["index"].as_u64() };
            self.calls.fragment(index, call, progress)?;
        }
        Ok(())
    }
}

fn usage(counts: &Value) -> Option<Usage> {
    let prompt_tokens = counts["prompt_tokens"].as_u64().unwrap_or(0);
    let completion_tokens = counts["completion_tokens"].as_u64().unwrap_or(0);
    let cached =
        counts["prompt_tokens_details"]["cached_tokens"].as_u64().or(counts["prompt_cache_hit_tokens"].as_u64());
    let usage = Usage { prompt_tokens, cached_tokens: cached.unwrap_or(0).min(prompt_tokens), completion_tokens };
    // Zeros stand for "not counted yet".
    (usage != Usage::default()).then_some(usage)
}
