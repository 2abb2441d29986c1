//! The owner's sign-in with ChatGPT, by which their plan pays for the models `chatgpt/NAME`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The path on 127.0.0.1 to which the browser comes back. OpenAI holds a registration to the one that it began with.
pub const CHATGPT_CALLBACK_PATH: &str = "/auth/callback";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ChatgptStatus {
    pub signed_in: bool,
    /// Of the account that is signed in, or was last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub email: Option<String>,
    /// The ids of the models that the plan offers, with the default first.
    pub models: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct NewChatgptAttempt {
    /// Where the caller listens for the browser, on 127.0.0.1 of the browser's machine.
    pub port: u16,
    /// Register for another account or workspace than the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new_account: Option<bool>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ChatgptAttempt {
    /// For the browser.
    pub url: String,
    /// The `state` in the query with which the browser comes back. A request with another is not this attempt's.
    pub state: String,
    /// Opaque, and good for 15 minutes.
    pub ticket: String,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChatgptCallback {
    /// The attempt's.
    pub ticket: String,
    /// The query of the browser's request for `/auth/callback`, without the `?`.
    pub query: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChatgptSignOut {
    /// False if OpenAI did not confirm that the tokens are void. The server has forgotten them either way.
    pub revoked: bool,
}
