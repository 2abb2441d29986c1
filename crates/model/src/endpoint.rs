//! Where a call goes, and with which key.

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use url::{Host, Url};

use crate::{ChoiceError, ModelId};

/// A shorter key is a placeholder such as `none`, and hiding it would garble ordinary words.
const SECRET_BYTES_MIN: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Api {
    Anthropic,
    OpenAi,
}

impl Api {
    /// The API that serves a model, and the model's name there.
    pub fn of(model: &ModelId) -> Option<(Self, &str)> {
        match model {
            ModelId::Anthropic(name) => Some((Self::Anthropic, name)),
            ModelId::OpenAi(name) => Some((Self::OpenAi, name)),
            ModelId::Shell => None,
        }
    }

    pub fn key_setting(self) -> &'static str {
        match self {
            Self::Anthropic => "ANTHROPIC_API_KEY",
            Self::OpenAi => "OPENAI_API_KEY",
        }
    }

    pub fn url_setting(self) -> &'static str {
        match self {
            Self::Anthropic => "ANTHROPIC_BASE_URL",
            Self::OpenAi => "OPENAI_BASE_URL",
        }
    }

    fn default_url(self) -> &'static str {
        match self {
            Self::Anthropic => "https://api.anthropic.com",
            Self::OpenAi => "https://api.openai.com/v1",
        }
    }

    /// The route under a base path, which people often give with some of the route already on it.
    fn route(self, base: &str) -> String {
        let base = base.trim_end_matches('/');
        match self {
            Self::Anthropic => format!("{}/v1/messages", base.trim_end_matches("/v1/messages").trim_end_matches("/v1")),
            Self::OpenAi => format!("{}/chat/completions", base.trim_end_matches("/chat/completions")),
        }
    }
}

pub(crate) struct Endpoint {
    pub api: Api,
    pub model: String,
    pub url: Url,
    key: Option<String>,
}

impl Endpoint {
    pub fn new(api: Api, model: &str, base_url: Option<&str>, key: Option<&str>) -> Result<Self, ChoiceError> {
        let mut url = Url::parse(base_url.unwrap_or(api.default_url()))
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or(ChoiceError::BadUrl { setting: api.url_setting(), example: api.default_url() })?;
        url.set_path(&api.route(url.path()));
        match key {
            None if Url::parse(api.default_url()).is_ok_and(|default| default.host() == url.host()) => {
                Err(ChoiceError::NoKey { key_setting: api.key_setting(), url_setting: api.url_setting() })
            }
            Some(key) if !key.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) => {
                Err(ChoiceError::BadKey { setting: api.key_setting() })
            }
            _ => Ok(Self { api, model: model.into(), url, key: key.map(Into::into) }),
        }
    }

    pub fn credentials(&self) -> HeaderMap {
        let Some(key) = &self.key else { return HeaderMap::new() };
        let (name, value) = match self.api {
            Api::Anthropic => (HeaderName::from_static("x-api-key"), key.clone()),
            Api::OpenAi => (AUTHORIZATION, format!("Bearer {key}")),
        };
        let mut value = HeaderValue::try_from(value).expect("the key was checked to be printable");
        value.set_sensitive(true);
        HeaderMap::from_iter([(name, value)])
    }

    pub fn is_loopback(&self) -> bool {
        match self.url.host() {
            Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
            Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
            Some(Host::Ipv6(address)) => address.to_canonical().is_loopback() || address.is_unspecified(),
            None => false,
        }
    }

    /// The address without its password and query, which may be secret.
    pub fn shown(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path())
    }

    /// Some servers quote the key in their errors.
    pub fn without_key(&self, text: &str) -> String {
        match &self.key {
            Some(key) if key.len() >= SECRET_BYTES_MIN => text.replace(key, "[key]"),
            _ => text.into(),
        }
    }
}
