//! The `usage` of any of the three APIs.

use serde_json::Value;

const NANODOLLARS_PER_DOLLAR: f64 = 1e9;

/// What a provider has reported of one call so far.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Counts {
    /// The input as it is reported. The Messages API leaves out what it read from the cache or wrote to it.
    input: u64,
    has_cache_apart: bool,
    read: u64,
    written: u64,
    written_long: u64,
    pub completion: u64,
    /// What a router says that it has charged.
    pub nanodollars: Option<u64>,
}

/// The input of a call, by the rate at which it is billed.
pub(crate) struct Input {
    pub fresh: u64,
    pub read: u64,
    pub written: u64,
    /// Written for the longer of the provider's two lifetimes.
    pub written_long: u64,
}

impl Counts {
    /// Counts are totals so far. An event may leave out those that have not changed, or give zeros for them.
    pub fn read(&mut self, usage: &Value) {
        let count = |place: &str| usage.pointer(place)?.as_u64().filter(|count| *count > 0);
        let update = |total: &mut u64, places: &[&str]| {
            *total = places.iter().find_map(|place| count(place)).unwrap_or(*total);
        };
        update(&mut self.input, &["/prompt_tokens", "/input_tokens"]);
        update(&mut self.completion, &["/completion_tokens", "/output_tokens"]);
        update(
            &mut self.read,
            &[
                "/prompt_tokens_details/cached_tokens",
                "/input_tokens_details/cached_tokens",
                "/prompt_cache_hit_tokens",
                "/cache_read_input_tokens",
            ],
        );
        update(
            &mut self.written,
            &[
                "/prompt_tokens_details/cache_write_tokens",
                "/input_tokens_details/cache_write_tokens",
                "/cache_creation_input_tokens",
            ],
        );
        update(
            &mut self.written_long,
            &[
                "/cache_creation/ephemeral_1h_input_tokens",
                "/input_tokens_details/cache_write_tokens_details/ttl_12h_tokens",
            ],
        );
        // Gateways add the Messages API's members to a `prompt_tokens` that already includes them.
        let is_apart = count("/cache_read_input_tokens").or(count("/cache_creation_input_tokens")).is_some();
        self.has_cache_apart |= is_apart && count("/prompt_tokens").is_none();
        // Some servers count reasoning in the total alone.
        if let (Some(total), Some(prompt)) = (count("/total_tokens"), count("/prompt_tokens")) {
            self.completion = self.completion.max(total.saturating_sub(prompt));
        }
        self.nanodollars = charge(usage).or(self.nanodollars);
    }

    pub fn is_empty(&self) -> bool {
        self.prompt() == 0 && self.completion == 0
    }

    /// All input, cached or not.
    pub fn prompt(&self) -> u64 {
        if self.has_cache_apart {
            self.input.saturating_add(self.read).saturating_add(self.written)
        } else {
            self.input
        }
    }

    pub fn input(&self) -> Input {
        let read = self.read.min(self.prompt());
        let written = self.written.min(self.prompt() - read);
        let written_long = self.written_long.min(written);
        Input { fresh: self.prompt() - read - written, read, written: written - written_long, written_long }
    }

    pub fn plus(self, input: u64, completion: u64) -> Self {
        Self { input: self.input.saturating_add(input), completion: self.completion.saturating_add(completion), ..self }
    }
}

/// With the caller's own key at the maker, OpenRouter's `cost` is only its fee.
fn charge(usage: &Value) -> Option<u64> {
    let upstream = usage["cost_details"]["upstream_inference_cost"].as_f64().filter(|_| usage["is_byok"] == true);
    let dollars = usage["cost"].as_f64()? + upstream.unwrap_or(0.0);
    (dollars >= 0.0).then(|| (dollars * NANODOLLARS_PER_DOLLAR).round() as u64)
}
