//! What an agent's model calls have cost, and how full its context is.

use towline_client::wire::api::{Agent, ContextUse, Usage};

/// Empty before any call.
pub fn cost(usage: &Usage) -> String {
    match usage.cost_usd {
        Some(dollars) if dollars > 0.0 && dollars < 0.01 => "<$0.01".into(),
        Some(dollars) => format!("${dollars:.2}"),
        None if usage.total_tokens > 0 => "unknown".into(),
        None => String::new(),
    }
}

pub fn cached(usage: &Usage) -> String {
    if usage.prompt_tokens == 0 { String::new() } else { percent(usage.cached_tokens, usage.prompt_tokens) }
}

pub fn context(agent: &Agent) -> String {
    match agent.context {
        Some(ContextUse { tokens, limit: Some(limit) }) => percent(tokens, limit),
        Some(ContextUse { tokens, limit: None }) => format!("{}k", tokens.div_ceil(1000)),
        None => String::new(),
    }
}

/// All three on one line. `None` before any call.
pub fn summary(agent: &Agent) -> Option<String> {
    let all = [("cost", cost(&agent.usage)), ("cached", cached(&agent.usage)), ("context", context(agent))];
    let known = all.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!("{name} {value}"));
    known.reduce(|line, next| format!("{line} · {next}"))
}

fn percent(part: u64, whole: u64) -> String {
    format!("{}%", part.saturating_mul(100) / whole.max(1))
}
