//! Errors, shaped by what the caller does next. None holds a key.

use std::time::Duration;

const CHOICES: &str = "anthropic/NAME, openai/NAME or shell";

/// Why no model can be called.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChoiceError {
    #[error("{0:?} is not a model id: use {CHOICES}, or PROVIDER/NAME for a provider that the settings name")]
    BadId(String),
    #[error("TOWLINE_MODEL is {0:?}, which is not a model id: use {CHOICES}")]
    BadDefault(String),
    #[error(
        "no model is chosen: set ANTHROPIC_API_KEY or OPENAI_API_KEY for the server, or name one ({CHOICES}) in the \
         request or in TOWLINE_MODEL, or use a ChatGPT plan with `towline login openai`"
    )]
    NoModel,
    #[error(
        "this model needs a key: for the server, set {key_setting}, or set {url_setting} to a server that needs none"
    )]
    NoKey { key_setting: &'static str, url_setting: &'static str },
    #[error("{setting} holds characters that no key has: set it to the key alone")]
    BadKey { setting: String },
    #[error(
        "{setting} is the token of a Claude subscription, which Anthropic's terms allow no other program to store or \
         pass on: use an API key from the Claude Console"
    )]
    ClaudeSubscription { setting: String },
    #[error("TOWLINE_OPENAI_API (openai_api in settings.toml) must be responses or chat")]
    BadFormat,
    #[error(
        "the server has no provider {provider:?}: add [providers.{provider}] to its settings.toml, or use {}{CHOICES}",
        named.iter().map(|name| format!("{name}/NAME, ")).collect::<String>()
    )]
    NoProvider { provider: String, named: Vec<String> },
    #[error("chatgpt/NAME is for the server's owner alone, once they have signed in with `towline login openai`")]
    NotSignedIn,
    #[error("shell is not a model: use anthropic/NAME or openai/NAME")]
    NotAModel,
    #[error("{setting} is not an http or https address: set it to one such as {example}")]
    BadUrl { setting: &'static str, example: &'static str },
}

/// Why a call gave no reply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ModelError {
    /// The same request may work later.
    #[error("{message}")]
    Transient { message: String, retry_after: Option<Duration> },
    /// A shorter history may work.
    #[error("{0}")]
    ContextOverflow(String),
    /// A content filter has blocked the request or its reply.
    #[error("{0}")]
    Refused(String),
    /// Someone has to change a setting or the request.
    #[error("{0}")]
    Fatal(String),
}
