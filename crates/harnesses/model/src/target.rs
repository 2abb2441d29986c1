//! The model that a request is written for: what it accepts, and what of a history it can be given.

use std::borrow::Cow;

use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use crate::effort::Level;
use crate::endpoint::Endpoint;
use crate::price::Tariff;
use crate::table::{ChatTools, Entry, OPENROUTER_HOST};
use crate::{AddedModels, Effort, Format, ModelId, Part};

/// The member of a reasoning part's `replay` that says who can read it.
const ORIGIN: &str = "origin";

pub(crate) struct Target {
    pub name: String,
    pub format: Format,
    pub entry: Entry,
    pub is_openrouter: bool,
    /// Whether a ChatGPT plan pays for it.
    pub is_plan: bool,
    /// The same for all models that can read each other's reasoning. A hash, since an address may be private.
    origin: String,
}

impl Target {
    pub fn new(model: &ModelId, endpoint: &Endpoint, added: &AddedModels) -> Self {
        let host = endpoint.url.host_str().unwrap_or_default();
        let entry = added.look_up(&model.to_string(), &endpoint.model, host);
        let is_plan = matches!(model, ModelId::ChatGpt(_));
        // The Messages API takes any Claude's thinking, and itself drops what the model cannot read.
        let is_shared = endpoint.format == Format::Messages && entry.is_by("anthropic");
        let reader = if is_shared { "claude" } else { &endpoint.model };
        let origin = format!("{} {reader} {is_plan}", endpoint.shown());
        Self {
            name: endpoint.model.clone(),
            format: endpoint.format,
            entry,
            is_openrouter: host == OPENROUTER_HOST,
            is_plan,
            origin: format!("{:016x}", xxh3_64(origin.as_bytes())),
        }
    }

    pub fn tariff(&self) -> Tariff {
        if self.is_plan { Tariff::Plan } else { self.entry.price.clone().map_or(Tariff::Unknown, Tariff::Listed) }
    }

    /// Notes in a reply's reasoning that this model made it.
    pub fn sign(&self, parts: &mut [Part]) {
        for part in parts {
            if let Part::Reasoning { replay: Some(replay), .. } = part {
                replay[ORIGIN] = self.origin.clone().into();
            }
        }
    }

    /// Providers refuse reasoning that another has signed or encrypted. What release 0.1.0 stored has no origin.
    pub fn can_read(&self, replay: &Value) -> bool {
        replay.get(ORIGIN).is_none_or(|origin| *origin == *self.origin)
    }

    /// The effort to name in a request, if any.
    pub fn level(&self, effort: Option<Effort>, has_tools: bool) -> Option<Level> {
        match self.chat_tools().filter(|_| has_tools) {
            Some(ChatTools::NoReasoning) => Some(Level::None),
            Some(ChatTools::NoEffort) if effort != Some(Effort::None) => None,
            _ => Level::nearest(effort?, self.entry.efforts.as_deref()),
        }
    }

    /// A name with a slash goes to a router, which calls the model through another API with no such rules.
    pub fn chat_tools(&self) -> Option<ChatTools> {
        self.entry.chat_tools.filter(|_| self.format == Format::ChatCompletions && !self.name.contains('/'))
    }
}

/// A call's id, or if the provider would refuse it, nine letters and digits that always stand for it.
pub(crate) fn accepted_id(id: &str, is_accepted: bool) -> Cow<'_, str> {
    if is_accepted { id.into() } else { format!("{:09x}", xxh3_64(id.as_bytes()) >> 28).into() }
}
