//! The size of each model's context.

use crate::ModelId;
use crate::anthropic::Claude;
use crate::openai::Gpt;

/// Assumed for a model that is not known by name.
const UNKNOWN_CONTEXT_TOKENS: u64 = 128_000;

impl ModelId {
    /// How many tokens of input the model can take.
    pub fn context_tokens(&self) -> u64 {
        self.known_context_tokens().unwrap_or(UNKNOWN_CONTEXT_TOKENS)
    }

    /// `None` for a model that is not known by name, as those on local servers are not.
    pub fn known_context_tokens(&self) -> Option<u64> {
        let name = self.name()?;
        // Gateways serve each maker's models in the other's format too.
        let known = Claude::named(name).map(Claude::context_tokens);
        known.or_else(|| Gpt::named(name)?.context_tokens())
    }
}
