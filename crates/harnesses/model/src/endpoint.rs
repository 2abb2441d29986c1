//! Where a call goes, and with which key.

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use url::Url;

use crate::{ChoiceError, ModelId};

/// A shorter key is a placeholder such as `none`, and hiding it would garble ordinary words.
const SECRET_BYTES_MIN: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Anthropic,
    OpenAi,
}

impl Api {
    pub const ALL: [Self; 2] = [Self::Anthropic, Self::OpenAi];

    /// Where calls go with this base URL, in one form however it was written. One that is not valid stays as it is.
    pub fn address(self, base_url: Option<&str>) -> String {
        let written = base_url.unwrap_or(self.default_url());
        self.url(written).map_or_else(|| written.into(), String::from)
    }

    fn url(self, base_url: &str) -> Option<Url> {
        let mut url = Url::parse(base_url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
        url.set_path(&[self.base(url.path()), self.route()].concat());
        Some(url)
    }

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

    /// The route of Towline's own calls.
    fn route(self) -> &'static str {
        match self {
            Self::Anthropic => "/v1/messages",
            Self::OpenAi => "/chat/completions",
        }
    }

    /// A path without the route, some of which people often give with it.
    fn base(self, path: &str) -> &str {
        let base = path.trim_end_matches('/').trim_end_matches(self.route());
        if self == Self::Anthropic { base.trim_end_matches("/v1") } else { base }
    }
}

/// The shape of the requests that Towline itself writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Messages,
    ChatCompletions,
    Responses,
}

pub(crate) struct Endpoint {
    pub api: Api,
    pub format: Format,
    pub model: String,
    pub url: Url,
    key: Option<String>,
}

impl Endpoint {
    pub fn new(api: Api, model: &str, base_url: Option<&str>, key: Option<&str>) -> Result<Self, ChoiceError> {
        let url = api.url(base_url.unwrap_or(api.default_url()));
        let url = url.ok_or(ChoiceError::BadUrl { setting: api.url_setting(), example: api.default_url() })?;
        match key {
            None if Url::parse(api.default_url()).is_ok_and(|default| default.host() == url.host()) => {
                Err(ChoiceError::NoKey { key_setting: api.key_setting(), url_setting: api.url_setting() })
            }
            Some(key) if !key.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) => {
                Err(ChoiceError::BadKey { setting: api.key_setting() })
            }
            _ => Ok(Self {
                api,
                format: if api == Api::Anthropic { Format::Messages } else { Format::ChatCompletions },
                model: model.into(),
                url,
                key: key.map(Into::into),
            }),
        }
    }

    /// Another route of the same API.
    pub fn beside(&self, route: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(&[self.api.base(self.url.path()), route].concat());
        url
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
