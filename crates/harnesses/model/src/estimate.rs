//! Estimates the cost of a call whose provider has not reported it.

use crate::Usage;

const BYTES_PER_TOKEN: usize = 4;

/// What is known of a call that the provider has begun to work on.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    pub request_bytes: usize,
    /// The bytes of text, reasoning and tool calls.
    pub reply_bytes: usize,
    pub reported: Usage,
    /// Whether `reported` was counted after the reply had ended.
    pub is_final: bool,
}

impl Traffic {
    /// The tokens to charge beyond those reported. Servers that do not count report zeros.
    pub fn unreported_tokens(&self) -> u64 {
        let tokens = |bytes: usize| bytes.div_ceil(BYTES_PER_TOKEN) as u64;
        let Usage { prompt_tokens, completion_tokens, .. } = self.reported;
        let input = if prompt_tokens == 0 { tokens(self.request_bytes) } else { 0 };
        let has_output = self.is_final && completion_tokens > 0;
        let output = if has_output { 0 } else { tokens(self.reply_bytes).saturating_sub(completion_tokens) };
        input + output
    }

    pub fn budget_tokens(&self) -> u64 {
        self.reported.budget_tokens().saturating_add(self.unreported_tokens())
    }
}
