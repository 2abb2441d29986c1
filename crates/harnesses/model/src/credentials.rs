//! The headers by which a provider knows its caller, and keeping them out of what is shown.

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};

use crate::ChoiceError;
use crate::endpoint::Api;

/// A key that is written with this in front is sent as a bearer token, whatever the API.
pub const BEARER: &str = "Bearer ";

/// Begins the token of a Claude subscription, which Anthropic allows no other program to store or pass on.
pub const CLAUDE_SUBSCRIPTION_PREFIX: &str = "sk-ant-oat";

/// A shorter key is a placeholder such as `none`, and hiding it would garble ordinary words.
const SECRET_BYTES_MIN: usize = 8;

#[derive(Clone, Default)]
pub(crate) struct Credentials(HeaderMap);

impl Credentials {
    /// `setting` is where the key came from.
    pub fn with_key(self, api: Api, key: &str, setting: &str) -> Result<Self, ChoiceError> {
        match key.strip_prefix(BEARER) {
            None if api == Api::Anthropic => self.with_header(HeaderName::from_static("x-api-key"), key, setting),
            token => self.with_header(AUTHORIZATION, &format!("{BEARER}{}", token.unwrap_or(key).trim()), setting),
        }
    }

    pub fn with_header(mut self, name: HeaderName, value: &str, setting: &str) -> Result<Self, ChoiceError> {
        if value.contains(CLAUDE_SUBSCRIPTION_PREFIX) {
            return Err(ChoiceError::ClaudeSubscription { setting: setting.into() });
        }
        let is_printable = value.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
        let value = HeaderValue::try_from(value).ok().filter(|_| is_printable);
        let mut value = value.ok_or_else(|| ChoiceError::BadKey { setting: setting.into() })?;
        value.set_sensitive(true);
        self.0.insert(name, value);
        Ok(self)
    }

    pub fn has(&self, name: &HeaderName) -> bool {
        self.0.contains_key(name)
    }

    /// They replace a request's own headers, but for `anthropic-beta`, which is a list that both add to.
    pub fn add_to(&self, headers: &mut HeaderMap) {
        for (name, value) in &self.0 {
            let own = headers.get_all(name).into_iter().filter(|_| name == "anthropic-beta");
            let values: Vec<_> = own.chain([value]).map(HeaderValue::as_bytes).collect();
            let mut joined = HeaderValue::from_bytes(&values.join(&b',')).expect("each part is a header's value");
            joined.set_sensitive(true);
            headers.insert(name, joined);
        }
    }

    /// Some servers quote the key in their errors. Any header of a gateway's may be one.
    pub fn hide_in(&self, text: &str) -> String {
        let values = self.0.values().filter_map(|value| value.to_str().ok());
        // A secret may be one word of a value, as after `Bearer`.
        let secrets = values.flat_map(|value| value.split([' ', ';']).chain([value.trim_start_matches(BEARER)]));
        let mut secrets: Vec<_> = secrets.filter(|secret| secret.len() >= SECRET_BYTES_MIN).collect();
        // One may be part of another.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets.iter().fold(text.into(), |text, secret| text.replace(secret, "[key]"))
    }
}
