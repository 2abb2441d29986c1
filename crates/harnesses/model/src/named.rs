//! A provider that the settings name, beside Anthropic and OpenAI: a company's gateway, a router or a local server.

use reqwest::header::HeaderName;
use url::Url;

use crate::credentials::Credentials;
use crate::endpoint::{Endpoint, Format};
use crate::id::{BUILT_IN, PROVIDER_NAME_CHARS_MAX, is_provider_name};

const HEADERS_MAX: usize = 32;

/// These belong to the connection or describe the body, so another value would only break the call.
const OWN_HEADERS: [&str; 7] = [
    "host",
    "connection",
    "content-length",
    "content-type",
    "content-encoding",
    "transfer-encoding",
    "accept-encoding",
];

/// One that has been checked, so that every call to it can be sent.
#[derive(Clone)]
pub struct NamedProvider {
    name: String,
    pub(crate) format: Format,
    url: Url,
    credentials: Credentials,
}

impl NamedProvider {
    /// The error holds no value but the name.
    pub fn new(
        name: &str,
        format: Format,
        base_url: &str,
        key: Option<&str>,
        headers: &[(String, String)],
    ) -> Result<Self, String> {
        if !is_provider_name(name) {
            return Err(format!(
                "a provider's name is 1 to {PROVIDER_NAME_CHARS_MAX} letters, digits and dashes, and none of {}",
                BUILT_IN.join(", ")
            ));
        }
        let url = format.url(base_url.trim()).ok_or("base_url is not an http or https address")?;
        let mut credentials = Credentials::default();
        if let Some(key) = key {
            let setting = "api_key or auth_token";
            credentials = credentials.with_key(format.api(), key.trim(), setting).map_err(|error| error.to_string())?;
        }
        if headers.len() > HEADERS_MAX {
            return Err(format!("it has {} headers, and may have {HEADERS_MAX}", headers.len()));
        }
        for (header, value) in headers {
            let header = HeaderName::try_from(header.trim()).map_err(|_| "a name among its headers is not valid")?;
            if OWN_HEADERS.contains(&header.as_str()) {
                return Err(format!("the header {header} is Towline's to set: leave it out"));
            }
            if credentials.has(&header) {
                return Err(format!("the header {header} is given twice, or beside the key that goes in it"));
            }
            let setting = format!("the header {header}");
            credentials = credentials.with_header(header, value.trim(), &setting).map_err(|error| error.to_string())?;
        }
        Ok(Self { name: name.into(), format, url, credentials })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn endpoint(&self, model: &str) -> Endpoint {
        Endpoint {
            api: self.format.api(),
            format: self.format,
            model: model.into(),
            url: self.url.clone(),
            url_setting: format!("providers.{}.base_url", self.name),
            key_setting: format!("the key of providers.{}", self.name),
            credentials: self.credentials.clone(),
            plan: None,
        }
    }
}
