//! A reply's usage, as each API reports it.

use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    /// All input, of which `cached` and `written` are parts.
    pub prompt: u64,
    pub cached: u64,
    pub written: u64,
    pub completion: u64,
    pub cost: Option<f64>,
}

impl Usage {
    pub fn in_messages(self) -> Value {
        self.with_cost(json!({
            "input_tokens": self.prompt - self.cached - self.written,
            "cache_read_input_tokens": self.cached,
            "cache_creation_input_tokens": self.written,
            "output_tokens": self.completion,
        }))
    }

    pub fn in_chat(self) -> Value {
        self.in_openai(["prompt_tokens", "prompt_tokens_details", "completion_tokens"])
    }

    pub fn in_responses(self) -> Value {
        self.in_openai(["input_tokens", "input_tokens_details", "output_tokens"])
    }

    fn in_openai(self, [input, details, output]: [&str; 3]) -> Value {
        self.with_cost(json!({
            input: self.prompt,
            details: {"cached_tokens": self.cached, "cache_write_tokens": self.written},
            output: self.completion,
            "total_tokens": self.prompt.saturating_add(self.completion),
        }))
    }

    fn with_cost(self, mut usage: Value) -> Value {
        if let Some(cost) = self.cost {
            usage["cost"] = cost.into();
        }
        usage
    }
}
