//! What the table, or a setting, says of one model. `None` is unknown.

use serde::Deserialize;

use crate::effort::Level;
use crate::price::Price;

/// The least context or output. Half of the output must hold the smallest thinking budget, which is 1,024.
const TOKENS_MIN: u64 = 2_048;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object that describes a model")]
pub(crate) struct Entry {
    /// In a setting: the model of the table that supplies the rest.
    pub like: Option<String>,
    pub maker: Option<String>,
    /// For open weights: the maker's hosts, at which all this holds.
    #[serde(default)]
    pub hosts: Vec<String>,
    /// Of input.
    pub context_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub pictures: Option<bool>,
    /// Empty for a model that does not reason.
    pub efforts: Option<Vec<Level>>,
    pub thinking: Option<Thinking>,
    /// Whether it writes its notes between tool calls as thinking blocks.
    pub progress_updates: Option<bool>,
    /// Whether it is trained on `apply_patch`.
    pub patches: Option<bool>,
    pub chat_tools: Option<ChatTools>,
    /// Whether every assistant message must have a `reasoning_content`.
    pub reasoning_content: Option<bool>,
    pub price: Option<Price>,
}

/// How a model is asked to think in the Messages API.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Thinking {
    Budget,
    Adaptive,
    /// Adaptive, and a thinking block is valid only after the exact history that led to it.
    Bound,
}

/// What OpenAI asks of a request with tools in Chat Completions.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ChatTools {
    /// Nothing: for a gateway that calls the Responses API itself.
    Any,
    /// It names no effort but `none`.
    NoEffort,
    /// It turns reasoning off.
    NoReasoning,
}

impl Entry {
    pub fn is_by(&self, maker: &str) -> bool {
        self.maker.as_deref() == Some(maker)
    }

    /// With what it leaves unknown taken from `base`.
    pub(super) fn over(self, base: Self) -> Self {
        Self {
            like: None,
            maker: self.maker.or(base.maker),
            hosts: base.hosts,
            context_tokens: self.context_tokens.or(base.context_tokens),
            output_tokens: self.output_tokens.or(base.output_tokens),
            pictures: self.pictures.or(base.pictures),
            efforts: self.efforts.or(base.efforts),
            thinking: self.thinking.or(base.thinking),
            progress_updates: self.progress_updates.or(base.progress_updates),
            patches: self.patches.or(base.patches),
            chat_tools: self.chat_tools.or(base.chat_tools),
            reasoning_content: self.reasoning_content.or(base.reasoning_content),
            price: self.price.or(base.price),
        }
    }

    pub(super) fn check(&self) -> Result<(), String> {
        for (name, tokens) in [("context_tokens", self.context_tokens), ("output_tokens", self.output_tokens)] {
            if tokens.is_some_and(|tokens| tokens < TOKENS_MIN) {
                return Err(format!("{name} must be at least {TOKENS_MIN}"));
            }
        }
        self.price.as_ref().map_or(Ok(()), Price::check)
    }
}
