//! Model ids, as users write them.

use std::fmt;
use std::str::FromStr;

use crate::ChoiceError;

pub(crate) const PROVIDER_NAME_CHARS_MAX: usize = 32;

/// The names that no provider in the settings may take.
pub(crate) const BUILT_IN: [&str; 4] = ["anthropic", "openai", "chatgpt", "shell"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ModelId {
    /// A model at `ANTHROPIC_BASE_URL`.
    Anthropic(String),
    /// A model at `OPENAI_BASE_URL`.
    OpenAi(String),
    /// One of OpenAI's models, paid for by the owner's ChatGPT plan.
    ChatGpt(String),
    /// A model of a provider that is named in the settings.
    Named { provider: String, name: String },
    /// No model: each line of a message is a command.
    Shell,
}

impl ModelId {
    /// The part of the id before its first slash.
    pub fn provider(&self) -> &str {
        match self {
            Self::Anthropic(_) => "anthropic",
            Self::OpenAi(_) => "openai",
            Self::ChatGpt(_) => "chatgpt",
            Self::Named { provider, .. } => provider,
            Self::Shell => "shell",
        }
    }

    /// What its provider calls it. `None` for `shell`.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Anthropic(name) | Self::OpenAi(name) | Self::ChatGpt(name) | Self::Named { name, .. } => Some(name),
            Self::Shell => None,
        }
    }
}

/// Whether a provider in the settings can have this name, which must fit in a path and in a variable's name.
pub(crate) fn is_provider_name(name: &str) -> bool {
    (1..=PROVIDER_NAME_CHARS_MAX).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && !BUILT_IN.contains(&name)
}

impl FromStr for ModelId {
    type Err = ChoiceError;

    fn from_str(id: &str) -> Result<Self, ChoiceError> {
        let id = id.trim();
        let (provider, name) = id.split_once('/').map_or((id, None), |(provider, name)| (provider, Some(name.trim())));
        match (provider.trim().to_ascii_lowercase().as_str(), name) {
            ("shell", None) => Ok(Self::Shell),
            (_, Some("")) => Err(ChoiceError::BadId(id.into())),
            ("anthropic", Some(name)) => Ok(Self::Anthropic(name.into())),
            ("openai", Some(name)) => Ok(Self::OpenAi(name.into())),
            ("chatgpt", Some(name)) => Ok(Self::ChatGpt(name.into())),
            (provider, Some(name)) if is_provider_name(provider) => {
                Ok(Self::Named { provider: provider.into(), name: name.into() })
            }
            _ => Err(ChoiceError::BadId(id.into())),
        }
    }
}

impl fmt::Display for ModelId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.provider())?;
        self.name().map_or(Ok(()), |name| write!(f, "/{name}"))
    }
}
