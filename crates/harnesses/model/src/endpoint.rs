//! Where a call goes, and with which key.

use std::str::FromStr;
use std::sync::Arc;

use reqwest::header::HeaderMap;
use url::Url;

use crate::credentials::{BEARER, Credentials};
use crate::plan::AccessTokens;
use crate::{ChoiceError, ModelError, ModelId};

/// A family of routes, and the built-in provider that serves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Anthropic,
    OpenAi,
}

impl Api {
    pub const ALL: [Self; 2] = [Self::Anthropic, Self::OpenAi];

    /// Where calls go with this base URL, in one form however it was written. One that is not valid stays as it is.
    /// Stored keys are bound to it, so it does not vary with the format.
    pub fn address(self, base_url: Option<&str>) -> String {
        let written = base_url.unwrap_or(self.default_url());
        self.usual_format().url(written).map_or_else(|| written.into(), String::from)
    }

    /// The built-in provider of a model, and the model's name there. [`crate::Providers::format`] knows the others too.
    pub fn of(model: &ModelId) -> Option<(Self, &str)> {
        match model {
            ModelId::Anthropic(name) => Some((Self::Anthropic, name)),
            ModelId::OpenAi(name) => Some((Self::OpenAi, name)),
            ModelId::ChatGpt(_) | ModelId::Named { .. } | ModelId::Shell => None,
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

    /// What all servers of this family speak.
    fn usual_format(self) -> Format {
        match self {
            Self::Anthropic => Format::Messages,
            Self::OpenAi => Format::ChatCompletions,
        }
    }

    /// Whether the address is its maker's own. OpenAI has one for each region too, such as `eu.api.openai.com`.
    fn is_makers(self, url: &Url) -> bool {
        let own = Url::parse(self.default_url()).expect("the default is an address");
        let below = url.domain().zip(own.domain()).and_then(|(host, own)| host.strip_suffix(own));
        below.is_some_and(|below| below.is_empty() || below.ends_with('.'))
    }

    /// The format for an address when no setting names one.
    pub(crate) fn format_at(self, base_url: Option<&str>) -> Format {
        let names_route = |url: &Url| url.path().trim_end_matches('/').ends_with(Format::Responses.route());
        match Url::parse(base_url.unwrap_or(self.default_url())) {
            Ok(url) if self == Self::OpenAi && (self.is_makers(&url) || names_route(&url)) => Format::Responses,
            _ => self.usual_format(),
        }
    }

    /// A path without the route, some of which people often give with it.
    fn base(self, path: &str) -> &str {
        let base = path.trim_end_matches('/').trim_end_matches(self.usual_format().route());
        base.trim_end_matches(if self == Self::Anthropic { "/v1" } else { Format::Responses.route() })
    }
}

/// The shape of the requests that Towline itself writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Messages,
    ChatCompletions,
    Responses,
}

impl Format {
    pub fn api(self) -> Api {
        match self {
            Self::Messages => Api::Anthropic,
            Self::ChatCompletions | Self::Responses => Api::OpenAi,
        }
    }

    fn route(self) -> &'static str {
        match self {
            Self::Messages => "/v1/messages",
            Self::ChatCompletions => "/chat/completions",
            Self::Responses => "/responses",
        }
    }

    pub(crate) fn url(self, base_url: &str) -> Option<Url> {
        let mut url = Url::parse(base_url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
        url.set_path(&[self.api().base(url.path()), self.route()].concat());
        Some(url)
    }
}

impl FromStr for Format {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.trim().to_ascii_lowercase().as_str() {
            "messages" => Ok(Self::Messages),
            "chat" => Ok(Self::ChatCompletions),
            "responses" => Ok(Self::Responses),
            _ => Err("messages, chat or responses"),
        }
    }
}

pub(crate) struct Endpoint {
    pub api: Api,
    pub format: Format,
    pub model: String,
    pub url: Url,
    /// What errors call the settings that the address and the key came from.
    pub url_setting: String,
    pub key_setting: String,
    pub credentials: Credentials,
    /// For a ChatGPT plan, which has no credentials until [`Self::authorize`].
    pub plan: Option<Arc<dyn AccessTokens>>,
}

impl Endpoint {
    /// For one of the two built-in providers.
    pub fn new(format: Format, model: &str, base_url: Option<&str>, key: Option<&str>) -> Result<Self, ChoiceError> {
        let api = format.api();
        let url = format.url(base_url.unwrap_or(api.default_url()));
        let url = url.ok_or(ChoiceError::BadUrl { setting: api.url_setting(), example: api.default_url() })?;
        let is_token = api == Api::Anthropic && key.is_some_and(|key| key.starts_with(BEARER));
        let key_setting = if is_token { "ANTHROPIC_AUTH_TOKEN" } else { api.key_setting() };
        let credentials = match key {
            None if api.is_makers(&url) => {
                return Err(ChoiceError::NoKey { key_setting, url_setting: api.url_setting() });
            }
            None => Credentials::default(),
            Some(key) => Credentials::default().with_key(api, key, key_setting)?,
        };
        Ok(Self {
            api,
            format,
            model: model.into(),
            url,
            url_setting: api.url_setting().into(),
            key_setting: key_setting.into(),
            credentials,
            plan: None,
        })
    }

    /// Another route of the same API.
    pub fn beside(&self, route: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(&[self.api.base(self.url.path()), route].concat());
        url
    }

    /// Takes a token from the plan, if this is one's, and returns it. `rejected` is the one before.
    pub async fn authorize(&mut self, rejected: Option<&str>) -> Result<Option<String>, ModelError> {
        let Some(plan) = &self.plan else { return Ok(None) };
        let token = plan.access_token(rejected).await?;
        let credentials = Credentials::default().with_key(self.api, &token, "the token from ChatGPT");
        self.credentials = credentials.map_err(|error| ModelError::Fatal(error.to_string()))?;
        Ok(Some(token))
    }

    /// A request's headers, with the credentials added.
    pub fn with_credentials(&self, mut headers: HeaderMap) -> HeaderMap {
        self.credentials.add_to(&mut headers);
        headers
    }

    /// The address without its password and query, which may be secret.
    pub fn shown(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path())
    }

    pub fn without_key(&self, text: &str) -> String {
        self.credentials.hide_in(text)
    }
}
