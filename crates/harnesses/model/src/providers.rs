//! The operator's model settings, and the choice of a model from them.

use std::fmt;

use crate::credentials::BEARER;
use crate::endpoint::{Api, Endpoint, Format};
use crate::{AddedModels, ChoiceError, ModelId, NamedProvider, Plan, anthropic, openai};

/// Values may have stray spaces, and an empty one is unset.
#[derive(Clone, Default)]
pub struct Providers {
    /// `TOWLINE_MODEL`.
    pub default_model: Option<String>,
    /// Or `ANTHROPIC_AUTH_TOKEN`, with [`BEARER`] in front.
    pub anthropic_api_key: Option<String>,
    pub anthropic_base_url: Option<String>,
    pub openai_api_key: Option<String>,
    pub openai_base_url: Option<String>,
    /// `TOWLINE_OPENAI_API`.
    pub openai_api: Option<String>,
    pub named: Vec<NamedProvider>,
    /// Only ever set for the server's owner.
    pub plan: Option<Plan>,
    pub added_models: AddedModels,
}

impl Providers {
    /// The model asked for, else the default, else a coding model of the provider whose key is set.
    /// Fails if that model's provider lacks a key that it needs, or has no valid address.
    pub fn choose(&self, asked: Option<&str>) -> Result<ModelId, ChoiceError> {
        let model = if let Some(asked) = asked.filter(|asked| !asked.trim().is_empty()) {
            asked.parse()?
        } else if let Some(default) = set(&self.default_model) {
            default.parse().map_err(|_| ChoiceError::BadDefault(default.into()))?
        } else {
            self.default_by_key().ok_or(ChoiceError::NoModel)?
        };
        if model != ModelId::Shell {
            self.endpoint(&model)?;
        }
        Ok(model)
    }

    fn default_by_key(&self) -> Option<ModelId> {
        let claude = self.key(Api::Anthropic).map(|key| (key, ModelId::Anthropic(anthropic::DEFAULT_MODEL.into())));
        // A bearer token comes last, since a shell often has one that is meant for another program.
        match claude {
            Some((key, model)) if !key.starts_with(BEARER) => Some(model),
            _ if self.key(Api::OpenAi).is_some() => {
                let best = ModelId::OpenAi(openai::DEFAULT_MODEL.into());
                let is_chat = self.format(&best) == Some(Format::ChatCompletions);
                Some(if is_chat { ModelId::OpenAi(openai::DEFAULT_CHAT_MODEL.into()) } else { best })
            }
            _ => (self.plan.as_ref().map(|plan| ModelId::ChatGpt(plan.default_model().into())))
                .or(claude.map(|(_, model)| model)),
        }
    }

    /// What a model's provider is spoken to in. `None` for `shell`, and where [`Self::choose`] says what is wrong.
    pub fn format(&self, model: &ModelId) -> Option<Format> {
        match model {
            ModelId::Anthropic(_) => Some(Format::Messages),
            ModelId::OpenAi(_) => match set(&self.openai_api) {
                Some(name) => name.parse().ok().filter(|format: &Format| format.api() == Api::OpenAi),
                None => Some(Api::OpenAi.format_at(self.base_url(Api::OpenAi))),
            },
            ModelId::ChatGpt(_) => Some(Format::Responses),
            ModelId::Named { provider, .. } => self.find(provider).ok().map(|provider| provider.format),
            ModelId::Shell => None,
        }
    }

    /// The API in which a guest can call a model. `None` for the plan's, which serves Towline's own calls alone.
    pub fn api_for_guest(&self, model: &ModelId) -> Option<Api> {
        self.format(model).filter(|_| !matches!(model, ModelId::ChatGpt(_))).map(Format::api)
    }

    /// For an agent that speaks only one API: the default if that is behind it, else a coding model of its maker's.
    pub fn default_for(&self, api: Api) -> ModelId {
        let default = self.choose(None).ok().filter(|model| self.api_for_guest(model) == Some(api));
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

    fn find(&self, provider: &str) -> Result<&NamedProvider, ChoiceError> {
        self.named.iter().find(|named| named.name() == provider).ok_or_else(|| ChoiceError::NoProvider {
            provider: provider.into(),
            named: self.named.iter().map(|named| named.name().into()).collect(),
        })
    }

    pub(crate) fn endpoint(&self, model: &ModelId) -> Result<Endpoint, ChoiceError> {
        match model {
            ModelId::Anthropic(name) | ModelId::OpenAi(name) => {
                let format = self.format(model).ok_or(ChoiceError::BadFormat)?;
                Endpoint::new(format, name, self.base_url(format.api()), self.key(format.api()))
            }
            ModelId::ChatGpt(name) => self.plan.as_ref().ok_or(ChoiceError::NotSignedIn)?.endpoint(name),
            ModelId::Named { provider, name } => Ok(self.find(provider)?.endpoint(name)),
            ModelId::Shell => Err(ChoiceError::NotAModel),
        }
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
