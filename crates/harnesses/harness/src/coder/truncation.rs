//! Notices a server that drops part of a long request without an error, as Ollama does. No I/O.
//!
//! Its count of the prompt then falls below the least that the request can hold. So does the count of a server that
//! leaves out what it had cached. To tell the two apart, the call is made again with a start that no cache has.

use towline_model::{Block, Part};

use crate::Entry;
use crate::history::{BYTES_PER_TOKEN, PromptCount};

/// No server cuts a prompt to less than this, so a smaller count has left out what was cached.
const CUT_PROMPT_TOKENS_MIN: u64 = 1_000;

/// How far two counts of the same text may differ, as they do between the hosts behind a router.
const COUNT_SLACK_PERCENT: u64 = 3;

/// A count that grows by more than this once the cache is avoided had left out what was cached.
const UNCACHED_GAIN_TOKENS: u64 = 200;

/// No token of ordinary text is larger than this, on average.
const BYTES_PER_TOKEN_MAX: u64 = 6;

/// No token holds more letters and digits than this, on average.
const WORD_BYTES_PER_TOKEN_MAX: usize = 12;

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    /// The count covers the whole request.
    Whole,
    /// The model saw the whole request, but the count is no measure of it.
    Partial,
    /// Make the call again with [`Detector::cache_breaker`].
    Unsure,
    /// The most that the server has been seen to take.
    Truncated { context_tokens: u64 },
}

#[derive(Default)]
pub(super) struct Detector {
    /// The count that made the last verdict `Unsure`.
    suspect_count: Option<u64>,
    omits_cached: bool,
    /// Whether calls may go to hosts that count differently.
    pub is_routed: bool,
    /// Goes at the start of the system prompt and of the tools, for the rest of the turn.
    pub cache_breaker: Option<String>,
}

impl Detector {
    /// `count` is of a request with this history. `may_truncate` is false for a model whose context is known.
    pub fn classify(&mut self, history: &[Entry], count: &PromptCount, may_truncate: bool) -> Verdict {
        let suspect_count = self.suspect_count.take();
        let has_stalled = may_truncate && !self.is_routed && has_stalled(history, count);
        if count.tokens >= CUT_PROMPT_TOKENS_MIN.max(least_tokens(history, count)) && !has_stalled {
            self.omits_cached |= suspect_count.is_some();
            return Verdict::Whole;
        }
        if !may_truncate
            || count.tokens < CUT_PROMPT_TOKENS_MIN
            || suspect_count.is_some_and(|before| count.tokens > before.saturating_add(UNCACHED_GAIN_TOKENS))
        {
            self.omits_cached = true;
            return Verdict::Partial;
        }
        if suspect_count.is_some() {
            let earlier = history.iter().filter_map(Entry::prompt_count).map(|count| count.tokens);
            return Verdict::Truncated { context_tokens: earlier.fold(count.tokens, u64::max) };
        }
        if self.omits_cached && is_of_last_step(history, count.tokens) {
            return Verdict::Partial;
        }
        self.suspect_count = Some(count.tokens);
        self.break_cache();
        Verdict::Unsure
    }

    /// The last call was cut or has failed, and the server may have cached it.
    pub fn call_again(&mut self) {
        if self.suspect_count.is_some() {
            self.break_cache();
        }
    }

    fn break_cache(&mut self) {
        self.cache_breaker = Some(format!("[{:08x}] ", fastrand::u32(..)));
    }
}

/// Whether the count has grown by less than half of what the last step's results must have added. One host counts the
/// same text alike each time, so this notices a small step too, which the slack in [`least_tokens`] hides.
fn has_stalled(history: &[Entry], count: &PromptCount) -> bool {
    let results = history.iter().rev().take_while(|entry| matches!(entry, Entry::Result { .. }));
    let Some(before) = history.iter().rev().nth(results.clone().count()).and_then(Entry::prompt_count) else {
        return false;
    };
    let added: u64 = results.map(least_entry_tokens).sum();
    // A server that always reports the same number does not count at all.
    before.preamble_bytes == count.preamble_bytes
        && before.hidden_pictures == count.hidden_pictures
        && count.tokens != before.tokens
        && count.tokens < before.tokens + added / 2
}

/// Whether `tokens` is about the size of what the last step has added.
fn is_of_last_step(history: &[Entry], tokens: u64) -> bool {
    let reply = history.iter().rposition(|entry| matches!(entry, Entry::Reply { .. })).unwrap_or(0);
    let least: u64 = history.iter().skip(reply + 1).map(least_entry_tokens).sum();
    let most: u64 = history[reply..].iter().map(Entry::estimated_tokens).sum();
    (least..=most + most / 2).contains(&tokens)
}

/// A lower bound on a request's tokens: an earlier count, and the least of what has been added since.
fn least_tokens(history: &[Entry], &PromptCount { tokens, preamble_bytes, hidden_pictures, .. }: &PromptCount) -> u64 {
    let mut from_text = preamble_bytes / BYTES_PER_TOKEN_MAX;
    let mut from_count = 0_u64;
    let mut reasoning_tokens = 0;
    for entry in history {
        if let Some(count) = entry.prompt_count().filter(|count| count.hidden_pictures == hidden_pictures) {
            let sure = count.tokens / 100 * (100 - COUNT_SLACK_PERCENT);
            let preamble_lost = count.preamble_bytes.saturating_sub(preamble_bytes) / BYTES_PER_TOKEN as u64;
            from_count = from_count.max(sure.saturating_sub(preamble_lost));
        }
        match entry {
            // Chat templates leave out the reasoning that came before the user's last message.
            Entry::Message { .. } | Entry::Note { .. } | Entry::Briefing { in_system: false, .. } => {
                from_count = from_count.saturating_sub(std::mem::take(&mut reasoning_tokens));
            }
            Entry::Reply { parts, .. } => reasoning_tokens += parts.iter().map(most_reasoning_tokens).sum::<u64>(),
            Entry::Result { .. }
            | Entry::Briefing { in_system: true, .. }
            | Entry::Summary { .. }
            | Entry::Retraction
            | Entry::Absorbed => {}
        }
        let added = least_entry_tokens(entry);
        from_text += added;
        from_count = from_count.saturating_add(added);
    }
    // A number that has been the same from the first request on is no count, and only the text can show it to be a limit.
    let is_constant = history.iter().filter_map(Entry::prompt_count).all(|count| count.tokens == tokens);
    if is_constant { from_text } else { from_text.max(from_count) }
}

fn most_reasoning_tokens(part: &Part) -> u64 {
    let Part::Reasoning { text, replay } = part else { return 0 };
    (text.len() + replay.as_ref().map_or(0, |replay| replay.to_string().len())) as u64 / 2
}

fn least_entry_tokens(entry: &Entry) -> u64 {
    match entry {
        Entry::Message { content, .. }
        | Entry::Note { content }
        | Entry::Briefing { content, in_system: false, .. }
        | Entry::Result { content, .. } => least_text_tokens(&Block::join_text(content)),
        Entry::Reply { parts, .. } => parts
            .iter()
            .map(|part| match part {
                Part::Text { text } => least_text_tokens(text),
                Part::ToolCall(call) => least_text_tokens(&call.arguments),
                Part::Reasoning { .. } | Part::Refusal { .. } => 0,
            })
            .sum(),
        Entry::Briefing { in_system: true, .. } | Entry::Summary { .. } | Entry::Retraction | Entry::Absorbed => 0,
    }
}

/// Tokenizers split text between words, and may pack long runs of spaces or punctuation into one token.
fn least_text_tokens(text: &str) -> u64 {
    let words = text.as_bytes().split(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric());
    let by_words: usize = words.map(|word| word.len().div_ceil(WORD_BYTES_PER_TOKEN_MAX)).sum();
    (by_words as u64).min(text.len() as u64 / BYTES_PER_TOKEN_MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(tokens: u64) -> PromptCount {
        PromptCount { tokens, preamble_bytes: 6_000, model: None, hidden_pictures: None }
    }

    /// A step whose request was counted as `tokens`, and whose result is `text`.
    fn step(tokens: u64, parts: Vec<Part>, text: String) -> Vec<Entry> {
        let reply = Entry::Reply { parts, context_tokens: None, prompt: Some(count(tokens)) };
        vec![reply, Entry::result("c", text, false)]
    }

    #[test]
    fn a_count_that_stops_growing_is_checked_once_more_and_then_believed() {
        let history = step(7_900, Vec::new(), "a word ".repeat(500));
        let mut detector = Detector::default();
        assert_eq!(detector.classify(&history, &count(7_800), true), Verdict::Unsure);
        assert_eq!(detector.classify(&history, &count(7_810), true), Verdict::Truncated { context_tokens: 7_900 });
    }

    #[test]
    fn a_small_step_that_does_not_raise_the_count_is_noticed_unless_hosts_differ() {
        let history = step(32_723, Vec::new(), "a word ".repeat(300));
        let mut detector = Detector::default();
        assert_eq!(detector.classify(&history, &count(33_300), true), Verdict::Whole);
        assert_eq!(detector.classify(&history, &count(32_711), true), Verdict::Unsure);
        assert_eq!(detector.classify(&history, &count(32_727), true), Verdict::Truncated { context_tokens: 32_727 });
        let mut routed = Detector { is_routed: true, ..Detector::default() };
        assert_eq!(routed.classify(&history, &count(32_711), true), Verdict::Whole);
    }

    #[test]
    fn a_number_that_never_changes_is_doubted_only_when_the_text_cannot_fit_in_it() {
        let history = |words| vec![step(4_000, Vec::new(), "a word ".repeat(words)); 3].concat();
        assert_eq!(Detector::default().classify(&history(200), &count(4_000), true), Verdict::Whole);
        assert_eq!(Detector::default().classify(&history(2_000), &count(4_000), true), Verdict::Unsure);
    }

    #[test]
    fn a_count_may_fall_when_old_pictures_are_left_out() {
        let history = step(23_000, Vec::new(), "a picture".into());
        let fewer = PromptCount { hidden_pictures: 10.try_into().ok(), ..count(14_000) };
        assert_eq!(Detector::default().classify(&history, &fewer, true), Verdict::Whole);
        assert_eq!(Detector::default().classify(&history, &count(14_000), true), Verdict::Unsure);
    }

    #[test]
    fn a_server_that_counts_only_what_is_new_is_found_out_once() {
        let history = step(7_900, Vec::new(), "a word ".repeat(800));
        let mut detector = Detector::default();
        assert_eq!(detector.classify(&history, &count(1_600), true), Verdict::Unsure);
        assert_eq!(detector.classify(&history, &count(9_500), true), Verdict::Whole);
        assert_eq!(detector.classify(&history, &count(1_600), true), Verdict::Partial);
    }

    #[test]
    fn text_that_packs_well_and_reasoning_that_is_left_out_are_no_sign() {
        let rules = step(2_000, Vec::new(), format!("{}\n", "=".repeat(79)).repeat(700));
        assert_eq!(Detector::default().classify(&rules, &count(3_400), true), Verdict::Whole);

        let thought = Part::Reasoning { text: "hmm ".repeat(3_000), replay: None };
        let history =
            [step(2_000, vec![thought], "".into()), step(5_000, Vec::new(), "".into()), vec![Entry::note("a")]];
        assert_eq!(Detector::default().classify(&history.concat(), &count(2_050), true), Verdict::Whole);
    }
}
