//! The agents that are known by name, and how each is pointed at the model gateway.

use agent_client_protocol_schema::v1::Meta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_model::{Api, Effort, Format, ModelId, Providers, Reasoning, Relayed};

use super::opencode;

/// What an agent gets in place of a key.
pub const DUMMY_KEY: &str = "towline-adds-the-key";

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

    /// What it calls a model in. Codex has only the Responses API.
    pub fn format(self, providers: &Providers, model: &ModelId) -> Option<Format> {
        if self == Self::Codex { Some(Format::Responses) } else { providers.format(model) }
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
        providers: &Providers,
        model: &ModelId,
        effort: Option<Effort>,
        services: &str,
    ) -> Variables {
        let Some((name, format)) = model.name().zip(self.format(providers, model)) else { return Vec::new() };
        let base_url = format!("{services}{}", Relayed::base_path(model));
        let reasoning = providers.reasoning(model, format, effort);
        match self {
            Self::Codex => codex(name, &base_url, reasoning),
            Self::Claude => {
                let mut variables = claude(name, reasoning);
                // The sandbox's own variables lead to the provider `anthropic`, unless its user has set them.
                if matches!(model, ModelId::Named { .. }) {
                    variables.extend([("ANTHROPIC_BASE_URL", base_url), ("ANTHROPIC_API_KEY", DUMMY_KEY.into())]);
                }
                variables
            }
            Self::Opencode => {
                let facts = providers.facts(model);
                let model = opencode::Model { name, format, facts, reasoning };
                opencode::variables(&model, &base_url, DUMMY_KEY)
            }
        }
    }
}

type Variables = Vec<(&'static str, String)>;

fn codex(name: &str, base_url: &str, reasoning: Option<Reasoning>) -> Variables {
    let url = format!("{base_url}/v1");
    let provider = json!({ "name": "towline", "base_url": url, "wire_api": "responses", "env_key": "OPENAI_API_KEY" });
    let mut config = json!({
        "model": name,
        "model_provider": "towline",
        "model_providers": { "towline": provider },
        "web_search": "disabled",
        "analytics": { "enabled": false },
        "features": { "apps": false, "plugins": false, "remote_plugin": false },
    });
    match reasoning {
        Some(Reasoning::Off) => config["model_reasoning_effort"] = "none".into(),
        Some(Reasoning::Effort(effort)) => config["model_reasoning_effort"] = effort.into(),
        Some(Reasoning::BudgetTokens(_)) | None => {}
    }
    vec![
        ("CODEX_CONFIG", config.to_string()),
        ("MODEL_PROVIDER", "towline".into()),
        ("DEFAULT_AUTH_REQUEST", json!({ "methodId": "api-key" }).to_string()),
        ("INITIAL_AGENT_MODE", "agent-full-access".into()),
        ("NO_BROWSER", "1".into()),
    ]
}

fn claude(name: &str, reasoning: Option<Reasoning>) -> Variables {
    let mut variables = vec![
        ("ANTHROPIC_MODEL", name.into()),
        ("IS_SANDBOX", "1".into()),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1".into()),
        // Otherwise it calls the model once more after its answer, for a suggestion that nobody sees.
        ("CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION", "false".into()),
    ];
    variables.extend(reasoning.map(|reasoning| match reasoning {
        Reasoning::Off => ("MAX_THINKING_TOKENS", "0".into()),
        Reasoning::Effort(effort) => ("CLAUDE_CODE_EFFORT_LEVEL", effort),
        Reasoning::BudgetTokens(tokens) => ("MAX_THINKING_TOKENS", tokens.to_string()),
    }));
    variables
}
