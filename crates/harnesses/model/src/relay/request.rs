//! What the gateway must know of a call before it passes it on.

use bytes::Bytes;
use http::HeaderMap;
use serde_json::value::RawValue;

use super::json::{Object, each_object};
use super::{answered, only, screen};
use crate::ModelId;
use crate::endpoint::Api;

/// Of a request's headers, only these go on. The rest could choose another organisation, project or account.
const ASKED_HEADERS: [&str; 4] = ["accept", "anthropic-version", "anthropic-beta", "openai-beta"];

/// Each one's path below its provider's, and below the provider's base URL.
const ROUTES: [(&str, Api, &str); 5] = [
    ("/v1/messages", Api::Anthropic, "/v1/messages"),
    ("/v1/messages/count_tokens", Api::Anthropic, COUNT_TOKENS),
    ("/v1/chat/completions", Api::OpenAi, "/chat/completions"),
    ("/v1/responses", Api::OpenAi, RESPONSES),
    ("/v1/responses/compact", Api::OpenAi, COMPACT),
];

/// Followed by the name of a provider from the settings.
const NAMED: &str = "/providers/";

pub(super) const COUNT_TOKENS: &str = "/v1/messages/count_tokens";
const RESPONSES: &str = "/responses";
const COMPACT: &str = "/responses/compact";

/// A call to an inference route.
pub struct Relayed {
    pub model: ModelId,
    /// Whether the agent's turn depends on it, as it does not on a call for a title or the like.
    pub is_step: bool,
    /// The ids of the last step's tool calls, whose results it brings.
    pub answered_calls: Vec<String>,
    /// What in it could make the provider reach the network, if anything could.
    pub network_use: Option<String>,
    pub(super) api: Api,
    pub(super) route: &'static str,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
}

impl Relayed {
    /// The routes, with `{provider}` for any name.
    pub fn paths() -> impl Iterator<Item = String> {
        let both = |(path, api, _)| [format!("{}{path}", built_in(api)), format!("{NAMED}{{provider}}{path}")];
        ROUTES.into_iter().flat_map(both)
    }

    /// The path below which the gateway serves a model's provider.
    pub fn base_path(model: &ModelId) -> String {
        Api::of(model).map_or_else(|| format!("{NAMED}{}", model.provider()), |(api, _)| built_in(api).into())
    }

    /// The error is for whoever made the call.
    pub fn new(path: &str, headers: &HeaderMap, body: Bytes) -> Result<Self, String> {
        let served = |(below, api, route)| {
            let base = path.strip_suffix(below)?;
            let named = base.strip_prefix(NAMED);
            (named.is_some() || base == built_in(api)).then_some((named, api, route))
        };
        let (named, api, route) = ROUTES.into_iter().find_map(served).ok_or("this route is not served")?;
        let invalid = |cause: String| format!("the body must be JSON with a model: {cause}");
        let json: &RawValue = serde_json::from_slice(&body).map_err(|error| invalid(error.to_string()))?;
        let request = Object::parse(json).map_err(invalid)?;
        let model = request.text("model").map_err(invalid)?.ok_or_else(|| invalid("it names none".into()))?;
        if request.get("background").is_some_and(|value| value.get() != "false") {
            return Err("a background response cannot be counted against the budget: leave `background` out".into());
        }
        let network_use = screen::check(&request, &model).err();
        let is_step = is_step(route, &request);
        let answered_calls = answered::calls(&request);
        let model = match (named, api) {
            // Never a ChatGPT plan: its terms allow no general access for other programs.
            (Some(provider), _) => ModelId::Named { provider: provider.to_ascii_lowercase(), name: model },
            (None, Api::Anthropic) => ModelId::Anthropic(model),
            (None, Api::OpenAi) => ModelId::OpenAi(model),
        };
        Ok(Self {
            model,
            is_step,
            answered_calls,
            network_use,
            api,
            route,
            headers: only(headers, &ASKED_HEADERS),
            body,
        })
    }
}

fn built_in(api: Api) -> &'static str {
    match api {
        Api::Anthropic => "/anthropic",
        Api::OpenAi => "/openai",
    }
}

fn is_step(route: &str, request: &Object<'_>) -> bool {
    let has_tools = request.get("tools").is_some();
    match route {
        COUNT_TOKENS => false,
        COMPACT => true,
        // Codex offers tools even when it asks for a title, which it alone wants in a set format. It offers none when
        // it has its history summarised, but names the conversation's cache.
        RESPONSES => {
            let format = request.object("text").and_then(|text| text.object("format"));
            let is_title = format.is_some_and(|format| format.get("schema").is_some());
            !is_title && (has_tools || request.get("prompt_cache_key").is_some() || has_tools_in_input(request))
        }
        _ => has_tools,
    }
}

fn has_tools_in_input(request: &Object<'_>) -> bool {
    let mut found = false;
    let read = request.get("input").map(|input| {
        each_object(input, |item| {
            found |= item.get("tools").is_some();
            Ok(())
        })
    });
    found || matches!(read, Some(Err(_)))
}
