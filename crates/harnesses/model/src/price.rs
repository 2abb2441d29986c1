//! What a call costs in money.

use serde::Deserialize;

use crate::Usage;
use crate::counts::Counts;

/// A dollar for a million tokens is this many billionths of a dollar for one.
const NANODOLLARS_PER_TOKEN: f64 = 1_000.0;

/// In US dollars for a million tokens. A cache rate that is left out is the one before it: the input's, or the write's.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with the rates `input` and `output`")]
pub(crate) struct Price {
    input: f64,
    output: f64,
    cache_read: Option<f64>,
    cache_write: Option<f64>,
    cache_write_long: Option<f64>,
    /// The rates of a whole call whose input is longer than their `above_tokens`.
    #[serde(default)]
    tiers: Vec<Price>,
    #[serde(default)]
    above_tokens: u64,
}

impl Price {
    pub fn has_cache_rate(&self) -> bool {
        self.cache_read.is_some()
    }

    pub fn check(&self) -> Result<(), String> {
        let rates = |price: &Self| {
            [Some(price.input), Some(price.output), price.cache_read, price.cache_write, price.cache_write_long]
        };
        if self.tiers.iter().chain([self]).flat_map(rates).flatten().any(|rate| rate < 0.0) {
            return Err("price: no rate may be negative".into());
        }
        if self.above_tokens > 0 || self.tiers.iter().any(|tier| tier.above_tokens == 0 || !tier.tiers.is_empty()) {
            return Err(
                "price: each of `tiers`, and nothing else, has an `above_tokens`, and no tiers of its own".into()
            );
        }
        Ok(())
    }

    fn nanodollars(&self, counts: &Counts) -> u64 {
        let reached = self.tiers.iter().filter(|tier| counts.prompt() > tier.above_tokens);
        let rates = reached.max_by_key(|tier| tier.above_tokens).unwrap_or(self);
        let write = rates.cache_write.unwrap_or(rates.input);
        let input = counts.input();
        let items = [
            (input.fresh, rates.input),
            (input.read, rates.cache_read.unwrap_or(rates.input)),
            (input.written, write),
            (input.written_long, rates.cache_write_long.unwrap_or(write)),
            (counts.completion, rates.output),
        ];
        (items.iter().map(|(tokens, rate)| *tokens as f64 * rate).sum::<f64>() * NANODOLLARS_PER_TOKEN).round() as u64
    }
}

/// How a model's calls are paid for.
#[derive(Clone, Debug, Default)]
pub(crate) enum Tariff {
    #[default]
    Unknown,
    Listed(Price),
    /// By a subscription, in which a token has no price.
    Plan,
}

impl Tariff {
    /// What the provider says that it has charged comes before the table.
    pub fn nanodollars(&self, counts: &Counts) -> Option<u64> {
        match self {
            Self::Unknown => counts.nanodollars,
            Self::Listed(price) => Some(counts.nanodollars.unwrap_or_else(|| price.nanodollars(counts))),
            Self::Plan => None,
        }
    }

    pub fn usage(&self, counts: &Counts) -> Usage {
        Usage {
            prompt_tokens: counts.prompt(),
            cached_tokens: counts.input().read,
            completion_tokens: counts.completion,
            nanodollars: self.nanodollars(counts),
        }
    }
}
