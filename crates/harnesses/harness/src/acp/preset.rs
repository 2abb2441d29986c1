//! The agents that are known by name, and how each is pointed at the model gateway.

use agent_client_protocol_schema::v1::Meta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_model::{Api, Format, ModelId, Relayed};

/// What an agent gets in place of a key.
pub const DUMMY_KEY: &str = "towline-adds-the-key";

/// What opencode is told that a model can write at once.
const OPENCODE_OUTPUT_TOKENS: u64 = 32_000;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Preset {
    Codex,
    Claude,
    Opencode,
}

impl Preset {
    pub fn command(self) -> &'static [&'static str] {
        match self {
            Self::Codex => &["codex-acp"],
            Self::Claude => &["claude-agent-acp"],
            Self::Opencode => &["opencode", "acp"],
        }
    }

    /// The only API that it speaks, if it is tied to one.
    pub fn api(self) -> Option<Api> {
        match self {
            Self::Codex => Some(Api::OpenAi),
            Self::Claude => Some(Api::Anthropic),
            Self::Opencode => None,
        }
    }

    pub fn how_to_install(self) -> String {
        let (package, key) = match self {
            Self::Codex => ("@agentclientprotocol/codex-acp", "OPENAI_API_KEY"),
            Self::Claude => ("@agentclientprotocol/claude-agent-acp", "ANTHROPIC_API_KEY"),
            Self::Opencode => ("--allow-scripts=@opencode/cli @opencode/cli", "ANTHROPIC_API_KEY or OPENAI_API_KEY"),
        };
        format!(
            "install {} with `npm install -g {package}`, on the server's machine or else in the image. It needs an API \
             key in the server's {key}: a subscription's sign-in is not lent to sandboxes",
            self.command()[0]
        )
    }

    /// Claude Code's usual mode asks a second model about each command.
    pub(super) fn mode(self) -> Option<&'static str> {
        (self == Self::Claude).then_some("bypassPermissions")
    }

    /// The `_meta` of a session that leaves out the tools that run at the provider. Only Claude Code has one by default.
    pub(super) fn session_without_web_tools(self) -> Option<Meta> {
        let options = json!({ "options": { "disallowedTools": ["WebSearch"] } });
        (self == Self::Claude).then(|| Meta::from_iter([("claudeCode".into(), options)]))
    }

    /// Their own sandboxes and updates are turned off, and so are Codex's and opencode's searches.
    pub(super) fn variables(
        self,
        model: &ModelId,
        format: Option<Format>,
        services: &str,
    ) -> Vec<(&'static str, String)> {
        let Some(name) = model.name() else { return Vec::new() };
        let package = if format == Some(Format::Messages) { "anthropic" } else { "openai-compatible" };
        let base_url = format!("{services}{}", Relayed::base_path(model));
        let url = format!("{base_url}/v1");
        match self {
            Self::Codex => {
                let provider =
                    json!({ "name": "towline", "base_url": url, "wire_api": "responses", "env_key": "OPENAI_API_KEY" });
                let config = json!({
                    "model": name,
                    "model_provider": "towline",
                    "model_providers": { "towline": provider },
                    "web_search": "disabled",
                    "analytics": { "enabled": false },
                    "features": { "apps": false, "plugins": false, "remote_plugin": false },
                });
                vec![
                    ("CODEX_CONFIG", config.to_string()),
                    ("MODEL_PROVIDER", "towline".into()),
                    ("DEFAULT_AUTH_REQUEST", json!({ "methodId": "api-key" }).to_string()),
                    ("INITIAL_AGENT_MODE", "agent-full-access".into()),
                    ("NO_BROWSER", "1".into()),
                ]
            }
            Self::Claude => {
                let mut variables = vec![
                    ("ANTHROPIC_MODEL", name.into()),
                    ("IS_SANDBOX", "1".into()),
                    ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1".into()),
                ];
                // The sandbox's own variable leads to the built-in provider.
                variables.extend(Api::of(model).is_none().then_some(("ANTHROPIC_BASE_URL", base_url)));
                variables
            }
            Self::Opencode => {
                let context = model.context_tokens();
                let described = json!({
                    "capabilities": { "tools": true, "input": ["text"], "output": ["text"] },
                    "limit": { "context": context, "output": OPENCODE_OUTPUT_TOKENS },
                });
                let provider = json!({
                    "package": format!("@opencode/ai/providers/{package}"),
                    "settings": { "baseURL": url, "apiKey": DUMMY_KEY },
                    "models": { name: described },
                });
                let config = json!({
                    "model": format!("towline/{name}"),
                    "providers": { "towline": provider },
                    "permissions": [{ "action": "*", "resource": "*", "effect": "allow" }],
                    "update": "disable",
                    "share": "disabled",
                    "websearch": false,
                });
                let off =
                    ["OPENCODE_DISABLE_AUTOUPDATE", "OPENCODE_DISABLE_MODELS_FETCH", "OPENCODE_DISABLE_FREE_MODELS"];
                off.map(|name| (name, "1".into()))
                    .into_iter()
                    .chain([("OPENCODE_CONFIG_CONTENT", config.to_string())])
                    .collect()
            }
        }
    }
}
