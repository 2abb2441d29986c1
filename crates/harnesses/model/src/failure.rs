//! Sorts what went wrong by whether a retry can help, and words it with the remedy.

use std::iter;
use std::time::Duration;

use serde_json::Value;

use crate::endpoint::{Api, Endpoint, Format};
use crate::{ModelError, plan};

/// How much of a server's own words an error quotes.
const QUOTE_CHARS_MAX: usize = 600;

/// Phrases, in lower case, of errors that mean that the history is too long.
const OVERFLOW_PHRASES: &[&str] = &[
    "prompt is too long",                // Anthropic
    "exceed context limit",              // Anthropic, when the input and `max_tokens` are too long together
    "context_length_exceeded",           // OpenAI
    "exceeds the context window",        // OpenAI
    "maximum context length",            // OpenAI, OpenRouter, vLLM, Mistral
    "maximum model length",              // vLLM
    "context length is only",            // vLLM
    "exceed_context_size",               // llama.cpp
    "available context size",            // llama.cpp
    "context size has been exceeded",    // llama.cpp, in mid-stream
    "exceeds the context length",        // Ollama
    "input is too long",                 // Bedrock
    "input token count",                 // Gemini
    "maximum prompt length",             // xAI
    "reduce the length of the messages", // Groq
];

/// Phrases that mean that the account has no credit. Some servers send them with a 429.
const QUOTA_PHRASES: &[&str] =
    &["insufficient_quota", "credit_balance_exhausted", "billing_error", "credit balance is too low"];

/// Phrases that mean that the month's spending has reached a limit. Most of these come with a 429 too.
const SPEND_LIMIT_PHRASES: &[&str] = &[
    "enforced_spend_limit_reached", // Anthropic, the tier's
    "api usage limits",             // Anthropic, one that the customer set
    "spend_limit_exceeded",         // OpenAI, an organisation's or a project's
    "usage_limit_exceeded",         // OpenAI, the tier's
];

/// Phrases that reject the list of tools, which only an MCP server can cause. OpenAI takes at most 128.
const TOOLS_PHRASES: &[&str] = &["invalid 'tools': array too long", "invalid_function_parameters", ".input_schema"];

/// Phrases that mean that a content filter has blocked the request or its reply.
const FILTER_PHRASES: &[&str] = &[
    "content filtering policy", // Anthropic
    "content_policy_violation", // OpenAI
    "our usage policy",         // OpenAI
    "bio_policy",               // OpenAI
    "misalignment_policy",      // OpenAI
    "cyber_policy",             // OpenAI
    "\"content_filter\"",       // Azure
    "requires moderation",      // OpenRouter
];

/// The status that an error inside a 200 stands for, by its type or code. Any other is retried.
const STATUS_BY_KIND: &[(&str, u16)] = &[
    ("authentication_error", 401),
    ("invalid_api_key", 401),
    ("permission_error", 403),
    ("not_found_error", 404),
    ("model_not_found", 404),
    ("request_too_large", 413),
    ("invalid_prompt", 400),
    ("invalid_image", 400),
    ("data_residency_mismatch", 400),
];

#[derive(Debug)]
pub(crate) enum Failure {
    NoClient(reqwest::Error),
    /// The ChatGPT plan gave no token.
    SignIn(ModelError),
    Transport(reqwest::Error),
    Status {
        status: u16,
        retry_after: Option<Duration>,
        body: Vec<u8>,
    },
    /// An error in the body of a response with status 200.
    Reported(Value),
    /// The context filled up while the model wrote.
    ContextFull,
    Cut,
    Stalled(Duration),
    Endless(Duration),
    Malformed(serde_json::Error),
    WebPage,
    TooLarge {
        what: &'static str,
        limit: usize,
    },
}

impl Failure {
    /// Whether a request that failed so may have been worked on, and billed.
    pub fn may_be_billed(&self) -> bool {
        match self {
            Self::NoClient(_) | Self::SignIn(_) | Self::Status { .. } => false,
            Self::Transport(error) => !error.is_connect(),
            _ => true,
        }
    }

    pub fn explain(self, endpoint: &Endpoint) -> ModelError {
        let at = endpoint.shown();
        let setting = &endpoint.url_setting;
        let transient = |message| ModelError::Transient { message, retry_after: None };
        match self {
            Self::NoClient(error) => ModelError::Fatal(format!(
                "cannot set up a client for {at}: {}; install the system's CA certificates, or set SSL_CERT_FILE",
                root_cause(error)
            )),
            Self::SignIn(error) => error,
            Self::Transport(error) if error.is_connect() => {
                transient(format!("cannot connect to {at}: {}; check the network and {setting}", root_cause(error)))
            }
            Self::Transport(error) => transient(format!("the connection to {at} broke: {}", root_cause(error))),
            Self::Status { status, retry_after, body } => {
                let body = serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into());
                rejection(endpoint, Some(status), retry_after, &body)
            }
            Self::Reported(body) => rejection(endpoint, None, None, &body),
            Self::ContextFull => ModelError::ContextOverflow(format!("the context of {} is full", endpoint.model)),
            Self::Cut => transient(format!("the stream from {at} ended before the reply did")),
            Self::Stalled(wait) => transient(format!("{at} sent nothing for {} s", wait.as_secs())),
            Self::Endless(wait) => transient(format!("{at} had not finished its reply after {} s", wait.as_secs())),
            Self::Malformed(error) => transient(format!("{at} sent an event that is not JSON: {error}")),
            Self::WebPage => ModelError::Fatal(format!("{at} answered with a web page; {}", check_url(endpoint))),
            Self::TooLarge { what, limit } => ModelError::Fatal(format!(
                "{at} sent more than {limit} {what}; ask for less at a time, or use another model"
            )),
        }
    }
}

/// Whether an event or a body reports an error, in any server's format.
pub(crate) fn has_error(value: &Value) -> bool {
    let described = match &value["error"] {
        Value::String(message) => !message.is_empty(),
        Value::Object(members) => !members.is_empty(),
        _ => false,
    };
    described || value["type"] == "error" || value["object"] == "error"
}

/// `status` is `None` for an error inside a 200.
fn rejection(endpoint: &Endpoint, status: Option<u16>, retry_after: Option<Duration>, body: &Value) -> ModelError {
    let model = &endpoint.model;
    let mut message = match status {
        Some(status) => format!("{} answered {status}", endpoint.shown()),
        None => format!("{} reported an error", endpoint.shown()),
    };
    let words = quote(endpoint, body);
    if !words.is_empty() {
        message = format!("{message}: {words}");
    }
    let all = body.to_string().to_ascii_lowercase();
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| all.contains(phrase));
    let implied = || STATUS_BY_KIND.iter().find(|(kind, _)| all.contains(kind)).map(|(_, status)| *status);
    let status = status.or_else(implied);
    if let Some(remedy) = plan::remedy(status, &all).filter(|_| endpoint.plan.is_some()) {
        return ModelError::Fatal(format!("{message}; {remedy}"));
    }
    let remedy = match status {
        _ if retry_after.is_none() && mentions(SPEND_LIMIT_PHRASES) => {
            format!("raise the spend limit of the account of {}, or set another key", endpoint.key_setting)
        }
        _ if status == Some(402) || mentions(QUOTA_PHRASES) => {
            format!("add credit to the account of {}, or set another key", endpoint.key_setting)
        }
        // Rate limits speak of token counts too, and a summary would not lift one.
        _ if status == Some(413) || (status != Some(429) && mentions(OVERFLOW_PHRASES)) => {
            return ModelError::ContextOverflow(message);
        }
        None | Some(400 | 403) if mentions(FILTER_PHRASES) => return ModelError::Refused(message),
        None | Some(408 | 409 | 429 | 500..) => return ModelError::Transient { message, retry_after },
        Some(300..=399) => format!("redirects are not followed, so set {} to the final address", endpoint.url_setting),
        Some(400 | 404) if endpoint.format == Format::ChatCompletions && all.contains("v1/responses") => {
            "this model needs the Responses API: set TOWLINE_OPENAI_API=responses, or the same for its provider".into()
        }
        Some(400) if mentions(TOOLS_PHRASES) => {
            "attach fewer MCP servers, or leave out the one that is at fault".into()
        }
        Some(401) => format!("check {}", endpoint.key_setting),
        Some(403) => format!("check that {} may use the model {model:?}", endpoint.key_setting),
        Some(404 | 405) => format!("check the model name {model:?}, and {}", check_url(endpoint)),
        Some(_) => format!("check the model name {model:?}, and that the model takes tools and this effort"),
    };
    ModelError::Fatal(format!("{message}; {remedy}"))
}

fn check_url(Endpoint { api, url_setting, .. }: &Endpoint) -> String {
    match api {
        Api::Anthropic => format!("check that {url_setting} is a server of the Messages API"),
        Api::OpenAi => format!("check that {url_setting} ends in /v1"),
    }
}

/// The server's own words, on one line that is safe to print.
fn quote(endpoint: &Endpoint, body: &Value) -> String {
    // OpenRouter keeps the real cause in `raw`, and Gemini wraps its error in a list.
    let places = ["/error/metadata/raw", "/error/message", "/0/error/message", "/error", "/message", "/detail", ""];
    let words = places.iter().find_map(|place| body.pointer(place)?.as_str());
    let words = endpoint.without_key(&words.map_or_else(|| body.to_string(), Into::into));
    let words = words.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let line: String =
        words.flat_map(|word| iter::once(' ').chain(word.chars())).skip(1).take(QUOTE_CHARS_MAX).collect();
    line.trim_end_matches('.').into()
}

/// The innermost cause, since the outer ones only repeat that a request failed.
fn root_cause(error: reqwest::Error) -> String {
    towline_http::root_cause(&error.without_url())
}
