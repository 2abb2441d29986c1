//! Sums up what an agent's model calls have used and cost.

use towline_harness::Record;

use super::Ledger;

const NANODOLLARS_PER_DOLLAR: f64 = 1e9;

impl Ledger {
    pub(super) fn count_usage(&mut self, record: &Record) {
        let usage = record.usage().unwrap_or_default();
        let total = &mut self.state.usage;
        if usage.nanodollars.is_some() || record.nanodollars() > 0 {
            // Tokens with no cost are of a model whose price is unknown, and so the sum stays unknown.
            let before = total.cost_usd.or((total.total_tokens == 0).then_some(0.0));
            let sum = |before: f64| (before * NANODOLLARS_PER_DOLLAR).round() + record.nanodollars() as f64;
            total.cost_usd = before.map(|before| sum(before) / NANODOLLARS_PER_DOLLAR);
        } else if usage != Default::default() {
            total.cost_usd = None;
        }
        total.prompt_tokens = total.prompt_tokens.saturating_add(usage.prompt_tokens);
        total.cached_tokens = total.cached_tokens.saturating_add(usage.cached_tokens);
        total.completion_tokens = total.completion_tokens.saturating_add(usage.completion_tokens);
        total.total_tokens = total.prompt_tokens.saturating_add(total.completion_tokens);
    }
}
