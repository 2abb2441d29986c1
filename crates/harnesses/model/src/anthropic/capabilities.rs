//! What each generation of Claude accepts. A version newer than any known here is treated as the newest.

use serde_json::{Value, json};

use crate::Effort;

pub(crate) const DEFAULT_MODEL: &str = "claude-opus-5-5";

/// `max_tokens` is required, and other makers' models behind this API accept at least about this much.
const UNKNOWN_OUTPUT_TOKENS: u32 = 16_000;
/// Thinking budgets by effort, for models that do not set their own.
const BUDGET_TOKENS_LOW: u32 = 2_000;
const BUDGET_TOKENS_MEDIUM: u32 = 8_000;
const BUDGET_TOKENS_HIGH: u32 = 16_000;
const BUDGET_TOKENS_MAX: u32 = 32_000;

/// The first version that thinks at all.
const BUDGETED_SINCE: (u8, u8) = (3, 7);
/// The first version that takes an effort in place of a budget.
const ADAPTIVE_SINCE: (u8, u8) = (4, 6);
/// The first version whose thinking blocks are valid only after the exact history that led to them.
const BOUND_SINCE: (u8, u8) = (5, 1);

#[derive(Clone, Copy)]
pub(crate) struct Claude {
    version: (u8, u8),
    opus: bool,
    always_thinks: bool,
}

impl Claude {
    /// Reads names such as `claude-opus-4-6`, `claude-3-5-haiku-20241022` and `anthropic/claude-sonnet-4.5`.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let words = name.split_once("claude")?.1.split(|c: char| !c.is_ascii_alphanumeric());
        // A date does not fit in a byte, so it is not taken for a minor version.
        let mut numbers = words.map(|word| word.parse::<u8>().ok()).skip_while(Option::is_none);
        let version = (numbers.next()??, numbers.next().flatten().unwrap_or(0));
        let always_thinks = version >= BOUND_SINCE || name.contains("fable") || name.contains("mythos");
        Some(Self { version, opus: name.contains("opus"), always_thinks })
    }

    pub fn context_tokens(self) -> u64 {
        if self.version >= ADAPTIVE_SINCE { 1_000_000 } else { 200_000 }
    }

    fn output_tokens(self) -> u32 {
        match self.version {
            version if version > ADAPTIVE_SINCE => 128_000,
            (4, 0 | 1) if self.opus => 32_000,
            version if version >= BUDGETED_SINCE => 64_000,
            (3, 5) => 8_192,
            _ => 4_096,
        }
    }

    /// The `anthropic-beta` header that [`generation`] relies on.
    pub(super) fn beta(self) -> Option<&'static str> {
        match self.version {
            version if version >= BOUND_SINCE => Some("thinking-binding-controls-2026-08-01"),
            version if ((4, 0)..ADAPTIVE_SINCE).contains(&version) => Some("interleaved-thinking-2025-05-14"),
            _ => None,
        }
    }

    fn adaptive(self, effort: Option<Effort>, members: &mut Value) {
        if effort == Some(Effort::None) && !self.always_thinks {
            members["thinking"] = json!({"type": "disabled"});
            return;
        }
        // Newer models send no text of their thinking unless asked.
        members["thinking"] = json!({"type": "adaptive", "display": "summarized"});
        if self.version >= BOUND_SINCE {
            // A summary, or a change of instructions or tools, would otherwise make every later request a 400.
            members["thinking"]["block_binding"] = json!({"prefix_mismatch_behavior": "drop_block"});
        }
        if let Some(effort) = effort {
            members["output_config"] = json!({"effort": if effort == Effort::None { Effort::Low } else { effort }});
        }
    }
}

/// The members of a request that set how much a model thinks and writes.
pub(super) fn generation(name: &str, effort: Option<Effort>) -> Value {
    let claude = Claude::named(name);
    let output_tokens = claude.map_or(UNKNOWN_OUTPUT_TOKENS, Claude::output_tokens);
    let mut members = json!({"max_tokens": output_tokens});
    let budgeted = match claude {
        Some(claude) if claude.version >= ADAPTIVE_SINCE => {
            claude.adaptive(effort, &mut members);
            return members;
        }
        Some(claude) if claude.version >= BUDGETED_SINCE => effort.unwrap_or(Effort::Medium),
        Some(_) => Effort::None,
        None => effort.unwrap_or(Effort::None),
    };
    let budget = match budgeted {
        Effort::None => return members,
        Effort::Low => BUDGET_TOKENS_LOW,
        Effort::Medium => BUDGET_TOKENS_MEDIUM,
        Effort::High => BUDGET_TOKENS_HIGH,
        Effort::Max => BUDGET_TOKENS_MAX,
    };
    // Thinking counts towards `max_tokens`, and the answer needs room too.
    members["thinking"] = json!({"type": "enabled", "budget_tokens": budget.min(output_tokens / 2)});
    members
}
