//! Chooses the old steps that a summary replaces, and renders them for the model that writes it.

use towline_model::{Block, Part, ToolCall};

use crate::Entry;
use crate::history::{BYTES_PER_TOKEN, calls, clip};

pub(super) const SYSTEM: &str = "\
You are given the earlier part of a conversation between a user and a coding agent. The agent will carry on with \
your summary in its place, and can see nothing that you leave out. Write the summary and nothing else. Give: every \
request and constraint of the user, in their own words where the wording matters; what has been done, with the paths \
of the files changed; what was learned about the project, such as how to build and test it; what was tried and \
failed, and why; any background jobs; and what remains, beginning with the step in progress.";

/// Added to the request after a summary that was cut or empty.
pub(super) const BE_BRIEF: &str = " Keep it under 400 words.";

/// No entry is clipped to less than this.
const CLIPPED_BYTES_MIN: usize = 128;

/// The index from which entries are kept as they are: about `keep_tokens` of whole steps, and always the messages
/// that the model has not seen.
pub(super) fn split(history: &[Entry], keep_tokens: u64) -> usize {
    let is_step = |entry: &Entry| matches!(entry, Entry::Reply { .. } | Entry::Result { .. });
    let mut split = history.iter().rposition(is_step).map_or(0, |last| last + 1);
    let mut tokens = 0;
    // At least the first step goes, or nothing would be gained.
    let first_step = history.iter().position(is_step).unwrap_or(history.len());
    for (index, entry) in history.iter().enumerate().skip(first_step + 1).rev() {
        tokens += entry.estimated_tokens();
        if tokens > keep_tokens {
            break;
        }
        if !matches!(entry, Entry::Result { .. }) {
            split = split.min(index);
        }
    }
    split
}

/// `old` as one text of at most about `tokens`. The agent's own steps are clipped before the user's words are.
pub(super) fn render(old: &[Entry], tokens: u64) -> String {
    let room = usize::try_from(tokens).unwrap_or(usize::MAX).saturating_mul(BYTES_PER_TOKEN);
    let mut each = 8 << 10;
    loop {
        let text: String = old.iter().map(|entry| render_entry(entry, each)).collect();
        if text.len() <= room || each <= CLIPPED_BYTES_MIN {
            return format!("<conversation>\n{}</conversation>\n\nWrite the summary now.", clip(&text, room));
        }
        each /= 2;
    }
}

fn render_entry(entry: &Entry, bytes: usize) -> String {
    match entry {
        Entry::Message { .. } => format!("[user]\n{}\n", entry.text()),
        Entry::Note { .. } | Entry::Summary { .. } => format!("{}\n", entry.text()),
        Entry::Briefing { in_system: true, .. } | Entry::Retraction | Entry::Absorbed => String::new(),
        Entry::Briefing { .. } => format!("{}\n", clip(&entry.text(), bytes)),
        Entry::Result { .. } => format!("[result]\n{}\n", clip(&entry.text(), bytes)),
        Entry::Reply { parts, .. } => parts
            .iter()
            .map(|part| match part {
                Part::Text { text } | Part::Refusal { text } => format!("[agent]\n{}\n", clip(text, bytes)),
                Part::ToolCall(call) => format!("[call] {} {}\n", call.name, clip(&call.arguments, bytes)),
                Part::Reasoning { .. } => String::new(),
            })
            .collect(),
    }
}

/// Stands for `history` up to `split`.
pub(super) fn entry(summary: String, history: &[Entry], split: usize) -> Entry {
    // The provider's counts took in what is now gone.
    let uncounted = history[split..].iter().cloned().map(|entry| match entry {
        Entry::Reply { parts, .. } => Entry::reply(parts),
        other => other,
    });
    let plan = newest_plan(history).filter(|(place, _)| *place < split).map(|(_, plan)| plan);
    Entry::Summary { text: Some(summary), kept: plan.into_iter().chain(uncounted).collect() }
}

/// The last plan that the tool accepted, word for word, and its place.
fn newest_plan(history: &[Entry]) -> Option<(usize, Entry)> {
    const PLAN: &str = "plan";
    history.iter().enumerate().rev().find_map(|(place, entry)| {
        let Entry::Reply { parts, .. } = entry else { return entry.told(PLAN).map(|_| (place, entry.clone())) };
        let was_accepted = |call: &&ToolCall| {
            history[place..].iter().any(|it| matches!(it, Entry::Result { id, is_error: false, .. } if *id == call.id))
        };
        let call = calls(parts).filter(|call| call.name == PLAN).filter(was_accepted).last()?;
        let content =
            vec![Block::text(Entry::note_text(&format!("Your plan, as you last set it: {}", call.arguments)))];
        Some((place, Entry::Briefing { topics: [(PLAN.into(), 0)].into(), content, in_system: false }))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn history() -> Vec<Entry> {
        let message = |text: &str| Entry::message(text, false);
        let reply = Entry::reply(Vec::new());
        let result = Entry::result("c", "é".repeat(1500), false);
        vec![message("task"), reply.clone(), result.clone(), reply, result.clone(), result, message("unseen")]
    }

    #[test]
    fn a_step_is_kept_whole_or_not_at_all_and_an_unseen_message_always() {
        assert_eq!([0, 1_500, 2_100, 1_000_000].map(|keep| split(&history(), keep)), [6, 6, 3, 3]);
        assert_eq!(split(&history()[..1], 0), 0);
    }

    #[test]
    fn results_are_clipped_to_fit_and_the_users_words_stay() {
        let text = render(&history(), 300);
        assert!(text.len() < 1_000 && text.contains("[user]\ntask\n") && text.contains("[user]\nunseen\n"), "{text}");
    }
}
