//! The operator's model settings, and the choice of a model from them.

use std::fmt;

use crate::endpoint::{Api, Endpoint};
use crate::{ChoiceError, ModelId, anthropic, openai};

/// Values may have stray spaces, and an empty one is unset.
#[derive(Clone, Default)]
pub struct Providers {
    /// `TOWLINE_MODEL`.
    pub default_model: Option<String>,
    pub anthropic_api_key: Option<String>,
    pub anthropic_base_url: Option<String>,
    pub openai_api_key: Option<String>,
    pub openai_base_url: Option<String>,
}

impl Providers {
    /// The model asked for, else the default, else a coding model of the provider whose key is set.
    /// Fails if that model's provider lacks a key that it needs, or has no valid address.
    pub fn choose(&self, asked: Option<&str>) -> Result<ModelId, ChoiceError> {
        let model = if let Some(asked) = asked.filter(|asked| !asked.trim().is_empty()) {
            asked.parse()?
        } else if let Some(default) = set(&self.default_model) {
            default.parse().map_err(|_| ChoiceError::BadDefault(default.into()))?
        } else if set(&self.anthropic_api_key).is_some() {
            ModelId::Anthropic(anthropic::DEFAULT_MODEL.into())
        } else if set(&self.openai_api_key).is_some() {
            ModelId::OpenAi(openai::DEFAULT_MODEL.into())
        } else {
            return Err(ChoiceError::NoModel);
        };
        if let Some((api, name)) = Api::of(&model) {
            self.endpoint(api, name)?;
        }
        Ok(model)
    }

    /// For an agent that speaks only one API: the default if that is behind it, else a coding model of its maker's.
    pub fn default_for(&self, api: Api) -> ModelId {
        let default = self.choose(None).ok().filter(|model| Api::of(model).is_some_and(|(its, _)| its == api));
        default.unwrap_or_else(|| match api {
            Api::Anthropic => ModelId::Anthropic(anthropic::DEFAULT_MODEL.into()),
            Api::OpenAi => ModelId::OpenAi(openai::DEFAULT_MODEL.into()),
        })
    }

    pub fn base_url(&self, api: Api) -> Option<&str> {
        set(match api {
            Api::Anthropic => &self.anthropic_base_url,
            Api::OpenAi => &self.openai_base_url,
        })
    }

    pub fn key(&self, api: Api) -> Option<&str> {
        set(match api {
            Api::Anthropic => &self.anthropic_api_key,
            Api::OpenAi => &self.openai_api_key,
        })
    }

    pub fn set(&mut self, api: Api, base_url: Option<String>, key: Option<String>) {
        match api {
            Api::Anthropic => (self.anthropic_base_url, self.anthropic_api_key) = (base_url, key),
            Api::OpenAi => (self.openai_base_url, self.openai_api_key) = (base_url, key),
        }
    }

    pub(crate) fn endpoint(&self, api: Api, model: &str) -> Result<Endpoint, ChoiceError> {
        Endpoint::new(api, model, self.base_url(api), self.key(api))
    }
}

fn set(setting: &Option<String>) -> Option<&str> {
    setting.as_deref().map(str::trim).filter(|value| !value.is_empty())
}

impl fmt::Debug for Providers {
    // An address can hold a password too.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Providers").field("default_model", &self.default_model).finish_non_exhaustive()
    }
}
