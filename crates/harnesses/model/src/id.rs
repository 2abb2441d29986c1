//! Model ids, as users write them.

use std::fmt;
use std::str::FromStr;

use crate::ChoiceError;
use crate::anthropic::Claude;
use crate::openai::Gpt;

/// What a model that is not known by name is taken to have.
const UNKNOWN_CONTEXT_TOKENS: u64 = 128_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ModelId {
    /// A model behind the Messages API.
    Anthropic(String),
    /// A model behind Chat Completions.
    OpenAi(String),
    /// No model: each line of a message is a command.
    Shell,
}

impl ModelId {
    /// How many tokens of input the model can take.
    pub fn context_tokens(&self) -> u64 {
        self.known_context_tokens().unwrap_or(UNKNOWN_CONTEXT_TOKENS)
    }

    /// `None` for a model that is not known by name, as those on local servers are not.
    pub fn known_context_tokens(&self) -> Option<u64> {
        let (Self::Anthropic(name) | Self::OpenAi(name)) = self else { return None };
        // Gateways serve each maker's models in the other's format too.
        let known = Claude::named(name).map(Claude::context_tokens);
        known.or_else(|| Gpt::named(name)?.context_tokens())
    }
}

impl FromStr for ModelId {
    type Err = ChoiceError;

    fn from_str(id: &str) -> Result<Self, ChoiceError> {
        let id = id.trim();
        let (provider, name) = id.split_once('/').map_or((id, None), |(provider, name)| (provider, Some(name.trim())));
        match (provider.trim().to_ascii_lowercase().as_str(), name) {
            ("shell", None) => Ok(Self::Shell),
            ("anthropic", Some(name)) if !name.is_empty() => Ok(Self::Anthropic(name.into())),
            ("openai", Some(name)) if !name.is_empty() => Ok(Self::OpenAi(name.into())),
            _ => Err(ChoiceError::BadId(id.into())),
        }
    }
}

impl fmt::Display for ModelId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Anthropic(name) => write!(f, "anthropic/{name}"),
            Self::OpenAi(name) => write!(f, "openai/{name}"),
            Self::Shell => f.write_str("shell"),
        }
    }
}
