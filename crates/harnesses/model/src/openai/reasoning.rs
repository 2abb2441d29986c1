//! Gathers reasoning, for which Chat Completions has no standard member.

use serde_json::{Value, json};

use crate::failure::Failure;
use crate::progress::{Progress, text, within};
use crate::{Event, Part};

/// Entries of `reasoning_details` in one reply, after fragments are joined.
const DETAILS_MAX: usize = 1024;

#[derive(Default)]
pub(super) struct Reasoning {
    text: String,
    /// The member that the text came in, and goes back in.
    field: Option<&'static str>,
    /// Whether `reasoning_content` came, if only empty. Servers that send it so require it back.
    has_content: bool,
    details: Vec<Value>,
}

impl Reasoning {
    pub fn delta(&mut self, delta: &Value, progress: &mut Progress) -> Result<(), Failure> {
        self.has_content |= delta["reasoning_content"].is_string();
        // Some servers send the same words in several members.
        let field = ["reasoning_content", "reasoning"].into_iter().find(|field| !text(&delta[field]).is_empty());
        if let Some(field) = field {
            self.field.get_or_insert(field);
            progress.append(&mut self.text, text(&delta[field]), Event::Reasoning)?;
        }
        for detail in delta["reasoning_details"].as_array().into_iter().flatten().filter(|detail| detail.is_object()) {
            if let (None, Some(member)) = (self.field, words_member(detail)) {
                progress.append(&mut self.text, text(&detail[member]), Event::Reasoning)?;
            }
            self.detail(detail, progress)?;
        }
        Ok(())
    }

    pub fn into_part(self) -> Option<Part> {
        let field = self.field.or((self.has_content && self.details.is_empty()).then_some("reasoning_content"));
        if field.is_none() && self.details.is_empty() {
            return None;
        }
        let mut replay = json!({});
        if let Some(field) = field {
            replay["field"] = field.into();
        }
        if !self.details.is_empty() {
            replay["details"] = self.details.into();
        }
        Some(Part::Reasoning { text: self.text, replay: Some(replay) })
    }

    /// A signature covers a whole block, so the fragments of one are joined before they go back.
    fn detail(&mut self, detail: &Value, progress: &mut Progress) -> Result<(), Failure> {
        if let Some(member) = words_member(detail)
            && let Some(last) = self.details.last_mut()
            && (&last["type"], &last["index"]) == (&detail["type"], &detail["index"])
            && text(&last["signature"]).is_empty()
        {
            for (name, value) in detail.as_object().into_iter().flatten() {
                match (last.get_mut(name), value) {
                    (Some(Value::String(words)), Value::String(more)) if name == member || words.is_empty() => {
                        progress.keep(more.len())?;
                        words.push_str(more);
                    }
                    (None | Some(Value::Null), value) if !value.is_null() => {
                        progress.keep(name.len() + value.to_string().len())?;
                        last[name] = value.clone();
                    }
                    _ => {}
                }
            }
            return Ok(());
        }
        within(self.details.len() + 1, DETAILS_MAX, "reasoning blocks in one reply")?;
        progress.keep(detail.to_string().len())?;
        self.details.push(detail.clone());
        Ok(())
    }
}

/// The member that holds a detail's readable words, if it is of a type that has any.
fn words_member(detail: &Value) -> Option<&'static str> {
    match text(&detail["type"]) {
        "reasoning.text" => Some("text"),
        "reasoning.summary" => Some("summary"),
        _ => None,
    }
}
