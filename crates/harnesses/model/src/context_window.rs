//! The size of a model's context, for callers that do not have the settings.

use crate::{ModelId, table};

/// Assumed for a model that is not in the table.
const UNKNOWN_CONTEXT_TOKENS: u64 = 128_000;

impl ModelId {
    /// How many tokens of input the model can take.
    pub fn context_tokens(&self) -> u64 {
        self.known_context_tokens().unwrap_or(UNKNOWN_CONTEXT_TOKENS)
    }

    /// `None` for a model that is not in the table, as those on local servers are not.
    pub fn known_context_tokens(&self) -> Option<u64> {
        table::look_up(self.name()?, "").context_tokens
    }
}
