//! opencode's configuration. It knows nothing of a model behind the gateway, so it is told all of that.

use serde_json::{Value, json};
use towline_model::{Facts, Format, Reasoning};

/// What it is told that a model can write at once, unless the model's own limit is lower.
const OUTPUT_TOKENS_MAX: u64 = 32_000;
/// Assumed of a model whose context is unknown.
const UNKNOWN_CONTEXT_TOKENS: u64 = 128_000;

pub(super) struct Model<'a> {
    pub name: &'a str,
    pub format: Format,
    pub facts: Facts,
    pub reasoning: Option<Reasoning>,
}

pub(super) fn variables(model: &Model, base_url: &str, key: &str) -> Vec<(&'static str, String)> {
    let Model { name, format, facts, .. } = *model;
    let package = match format {
        Format::Messages => "anthropic",
        Format::Responses => "openai/responses",
        Format::ChatCompletions => "openai-compatible",
    };
    let input = if facts.sees_pictures == Some(false) { json!(["text"]) } else { json!(["text", "image"]) };
    let output_tokens = facts.output_tokens.map_or(OUTPUT_TOKENS_MAX, |tokens| tokens.min(OUTPUT_TOKENS_MAX));
    let described = json!({
        "capabilities": { "tools": true, "input": input, "output": ["text"] },
        "limit": { "context": facts.context_tokens.unwrap_or(UNKNOWN_CONTEXT_TOKENS), "output": output_tokens },
        "settings": reasoning_settings(model, output_tokens),
    });
    let provider = json!({
        "package": format!("@opencode/ai/providers/{package}"),
        "settings": { "baseURL": format!("{base_url}/v1"), "apiKey": key },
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
    let off = ["OPENCODE_DISABLE_AUTOUPDATE", "OPENCODE_DISABLE_MODELS_FETCH", "OPENCODE_DISABLE_FREE_MODELS"];
    off.map(|name| (name, "1".into())).into_iter().chain([("OPENCODE_CONFIG_CONTENT", config.to_string())]).collect()
}

fn reasoning_settings(model: &Model, output_tokens: u64) -> Value {
    let Some(reasoning) = &model.reasoning else { return json!({}) };
    match (reasoning, model.format) {
        (Reasoning::Off, Format::Messages) => json!({ "thinking": { "type": "disabled" } }),
        (Reasoning::Off, _) => json!({ "reasoningEffort": "none" }),
        (Reasoning::Effort(effort), Format::Messages) => {
            json!({ "thinking": { "type": "adaptive", "display": "summarized" }, "effort": effort })
        }
        (Reasoning::Effort(effort), _) => json!({ "reasoningEffort": effort }),
        // Thinking counts towards the output, and the answer needs room too.
        (Reasoning::BudgetTokens(tokens), _) => {
            json!({ "thinking": { "type": "enabled", "budgetTokens": (*tokens).min(output_tokens / 2) } })
        }
    }
}
