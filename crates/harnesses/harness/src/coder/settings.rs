//! The agent value of the `coder` harness.

use std::num::NonZeroU64;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_model::Effort;

use crate::Dollars;
use crate::meter::DEFAULT_TOKENS_MAX;

const DEFAULT_STEPS_MAX: u64 = 1_000;

/// Below this, the system prompt and the tools leave no room for a conversation.
const CONTEXT_TOKENS_MIN: u64 = 4_000;
const INSTRUCTIONS_BYTES_MAX: usize = 128 << 10;

/// The settings of Towline's built-in coding agent.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CoderSettings {
    /// `PROVIDER/NAME` or `shell`. Left out: the server's default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Added to the system prompt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// How hard the model thinks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    /// The model's context, near which old steps are summarised. Left out: what is known of the model, or 128,000.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = CONTEXT_TOKENS_MIN))]
    pub context_tokens: Option<u64>,
    /// The most steps of one turn. Left out: 1,000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_steps: Option<NonZeroU64>,
    /// The most tokens of one turn, without those read from the provider's cache. Left out: 20,000,000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<NonZeroU64>,
    /// The most that one turn may cost, in US dollars. It needs a model whose price is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_cost: Option<Dollars>,
    /// Whether the agent gets the caller's MCP tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mcp: Option<bool>,
    /// Whether nobody will answer a question. The model is then told to decide by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unattended: Option<bool>,
}

impl CoderSettings {
    pub fn parse(json: &str) -> Result<Self, String> {
        let settings: Self = crate::harness::parse_settings(json, r#"{"model":"shell"}"#)?;
        if settings.context_tokens.is_some_and(|tokens| tokens < CONTEXT_TOKENS_MIN) {
            return Err(format!("the agent's context_tokens must be at least {CONTEXT_TOKENS_MIN}"));
        }
        if settings.instructions.as_ref().is_some_and(|text| text.len() > INSTRUCTIONS_BYTES_MAX) {
            return Err(format!("the agent's instructions are past {INSTRUCTIONS_BYTES_MAX} bytes: shorten them"));
        }
        Ok(settings)
    }

    pub fn schema() -> Bytes {
        schemars::schema_for!(Self).as_value().to_string().into()
    }

    pub(super) fn steps_max(&self) -> u64 {
        self.max_steps.map_or(DEFAULT_STEPS_MAX, NonZeroU64::get)
    }

    pub(super) fn tokens_max(&self) -> u64 {
        self.max_tokens.map_or(DEFAULT_TOKENS_MAX, NonZeroU64::get)
    }
}
