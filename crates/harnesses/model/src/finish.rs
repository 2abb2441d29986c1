//! Why a reply ended, read from the finish reasons of every API and server.

use serde_json::json;

use crate::failure::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    /// The model ended the reply itself, with text or a tool call.
    Complete,
    OutputLimit,
    /// The provider ended it early for a reason of its own, and the model can go on.
    Interrupted,
    /// It has neither text nor a tool call.
    Empty,
    /// The model refused, or a filter ended the reply.
    Refused,
}

impl Finish {
    /// Of a response whose status is `incomplete`, which is never a normal end.
    pub(crate) fn of_incomplete(reason: &str) -> Result<Self, Failure> {
        Ok(Self::from_reason(reason)?.filter(|finish| *finish != Self::Complete).unwrap_or(Self::Interrupted))
    }

    /// `None` while the server has given no reason. Servers have many words for a normal end, so one that is not
    /// listed here counts as that.
    pub(crate) fn from_reason(reason: &str) -> Result<Option<Self>, Failure> {
        let reason = reason.to_ascii_lowercase();
        // Gemini adds a detail, as in `content_filter: RECITATION`.
        Ok(Some(match reason.split(':').next().unwrap_or_default().trim() {
            "" | "null" => return Ok(None),
            "length" | "max_tokens" | "max_output_tokens" | "token_limit" => Self::OutputLimit,
            "pause_turn" | "server_timeout" | "compaction" | "repetition" | "time_limit" => Self::Interrupted,
            "refusal"
            | "content_filter"
            | "content_filtered"
            | "guardrail_intervened"
            | "sensitive"
            | "safety"
            | "recitation"
            | "blocklist"
            | "prohibited_content"
            | "spii" => Self::Refused,
            "model_length" | "model_context_window_exceeded" => return Err(Failure::ContextFull),
            failed @ ("error"
            | "abort"
            | "cancelled"
            | "timeout"
            | "network_error"
            | "insufficient_system_resource"
            | "schema_enforcement_failed"
            | "malformed_function_call"
            | "function_call_filter") => {
                return Err(Failure::Reported(json!(format!("the reply finished with {failed:?}"))));
            }
            _ => Self::Complete,
        }))
    }
}
