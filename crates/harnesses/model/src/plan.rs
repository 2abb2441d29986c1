//! Calls that the owner's ChatGPT plan pays for: the Responses API, with a token that expires and within narrower rules.
//!
//! The rules are at <https://developers.openai.com/siwc/token-sharing-open-source/preview-limitations>.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use url::Url;

use crate::credentials::Credentials;
use crate::endpoint::{Api, Endpoint, Format};
use crate::{ChoiceError, ModelError, openai};

/// Where a subscriber sees what is left of the plan, and sets each app's share.
pub const PLAN_USAGE_URL: &str = "https://chatgpt.com/settings/usage";

/// The keeper of the sign-in. It is a trait because that needs the store, which this crate must not know.
pub trait AccessTokens: Send + Sync {
    /// A token that has not expired, and is not the one that OpenAI has just `rejected`.
    fn access_token<'a>(&'a self, rejected: Option<&'a str>) -> BoxFuture<'a, Result<String, ModelError>>;
}

/// The owner's plan, while they are signed in.
#[derive(Clone)]
pub struct Plan {
    /// The API that the tokens were issued for.
    pub base_url: Url,
    /// Those that the plan offers, in OpenAI's order. Empty if it did not say.
    pub models: Vec<String>,
    pub tokens: Arc<dyn AccessTokens>,
}

impl Plan {
    pub fn default_model(&self) -> &str {
        let lacks_usual = !self.models.iter().any(|model| model == openai::DEFAULT_MODEL);
        self.models.first().filter(|_| lacks_usual).map_or(openai::DEFAULT_MODEL, String::as_str)
    }

    pub(crate) fn endpoint(&self, model: &str) -> Result<Endpoint, ChoiceError> {
        Ok(Endpoint {
            api: Api::OpenAi,
            format: Format::Responses,
            model: model.into(),
            url: Format::Responses.url(self.base_url.as_str()).ok_or(ChoiceError::NotSignedIn)?,
            url_setting: "the server's proxy settings".into(),
            key_setting: "the ChatGPT plan".into(),
            credentials: Credentials::default(),
            plan: Some(self.tokens.clone()),
        })
    }
}

/// What to do about an error that no retry mends. `error` is its body in lower case.
pub(crate) fn remedy(status: Option<u16>, error: &str) -> Option<String> {
    let has = |code: &str| error.contains(&format!("subscription_sharing_{code}"));
    Some(if has("usage_limit_exceeded") {
        format!("a usage limit of the ChatGPT plan is reached. Manage usage: {PLAN_USAGE_URL}")
    } else if has("user_not_eligible") {
        "this ChatGPT account or workspace cannot use its plan in other apps: use an API key".into()
    } else if has("unsupported_capability") {
        "the plan does not offer this: `towline login openai --status` lists its models".into()
    } else if has("invalid_user") || status == Some(401) {
        "ChatGPT does not accept the sign-in: run `towline login openai`".into()
    } else {
        return None;
    })
}
