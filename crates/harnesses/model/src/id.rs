//! Model ids, as users write them.

use std::fmt;
use std::str::FromStr;

use crate::ChoiceError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ModelId {
    /// A model behind the Messages API.
    Anthropic(String),
    /// A model behind Chat Completions.
    OpenAi(String),
    /// No model: each line of a message is a command.
    Shell,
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
