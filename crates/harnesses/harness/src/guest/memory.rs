//! What to say to a guest that has just been started, so that it has each message once. No I/O.

use std::borrow::Borrow;

use crate::Entry;

/// How much of the conversation's end a guest that has lost it is told.
const RECAP_BYTES_MAX: usize = 64 << 10;

const CARRY_ON: &str = "Carry on with the user's last request.";

/// What a guest has of the conversation in its earlier lives.
pub(crate) enum Memory {
    Blank,
    /// All that it has acknowledged.
    Acknowledged,
    /// All that it was sent, for all that anyone knows.
    Whole,
    /// What it says that the user has said.
    Replayed(String),
}

pub(crate) fn join_messages(texts: impl IntoIterator<Item: Borrow<str>>) -> String {
    texts.into_iter().collect::<Vec<_>>().join("\n\n")
}

/// In a guest's history, an answer says that the guest has all that came before it.
pub(super) fn acknowledged(history: &[Entry]) -> usize {
    history.iter().rposition(Entry::is_answer).map_or(0, |place| place + 1)
}

fn messages(entries: &[Entry]) -> impl Iterator<Item = String> {
    entries.iter().filter(|entry| matches!(entry, Entry::Message { .. })).map(Entry::text)
}

/// How often `text` stands in `said` on lines of its own.
fn count(said: &str, text: &str) -> usize {
    let is_edge = |side: Option<char>| side.is_none_or(|side| side == '\n');
    let whole = |(at, _): &(usize, _)| {
        is_edge(said[..*at].chars().next_back()) && is_edge(said[at + text.len()..].chars().next())
    };
    said.match_indices(text).filter(whole).count()
}

fn without_notes(said: &str) -> String {
    let mut pieces = said.split("<towline>\n");
    let first = pieces.next();
    first
        .into_iter()
        .chain(pieces.map(|piece| piece.split_once("\n</towline>").map_or(piece, |(_, after)| after)))
        .collect()
}

fn recap(history: &[Entry]) -> Option<Entry> {
    let line = |entry: &Entry| match entry {
        Entry::Message { .. } => format!("[user]\n{}\n", entry.text()),
        Entry::Reply { parts, .. } => match &parts[..] {
            [towline_model::Part::Text { text }] => format!("[you]\n{text}\n"),
            _ => String::new(),
        },
        _ => String::new(),
    };
    let all: String = history.iter().map(line).collect();
    let end = &all[all.ceil_char_boundary(all.len().saturating_sub(RECAP_BYTES_MAX))..];
    let note = format!("You have been restarted, and your files are kept. This is how the conversation went:\n\n{end}");
    (!end.is_empty()).then(|| Entry::note(&note))
}

/// `entered` has just been taken from the inbox, and follows `history`.
pub(super) fn prompt(history: &[Entry], memory: &Memory, entered: &[Entry]) -> String {
    // A replay lacks what the guest has summarised away.
    let absorbed = history.iter().rposition(|entry| *entry == Entry::Absorbed);
    let absorbed = absorbed.filter(|_| matches!(memory, Memory::Replayed(_))).unwrap_or(0);
    let (sure, unsure) = history.split_at(acknowledged(history).max(absorbed));
    let mut due: Vec<_> =
        messages(if matches!(memory, Memory::Whole) { &[] } else { unsure }).chain(messages(entered)).collect();
    if let Memory::Replayed(said) = memory {
        let said = without_notes(said);
        let mut accounted = without_notes(&join_messages(messages(sure)));
        due.retain(|text| {
            let text = without_notes(text);
            accounted += &format!("\n{text}");
            text.is_empty() || count(&said, &text) < count(&accounted, &text)
        });
    }
    let recap = matches!(memory, Memory::Blank).then(|| recap(sure)).flatten();
    let nudge = (due.is_empty() && entered.iter().all(|entry| !matches!(entry, Entry::Note { .. })))
        .then(|| Entry::note(CARRY_ON));
    let retracted = unsure.iter().rfind(|entry| entry.is_retraction_note());
    let notes = recap.iter().chain(retracted).chain(entered).chain(&nudge);
    join_messages(notes.filter(|entry| matches!(entry, Entry::Note { .. })).map(Entry::text).chain(due))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `.` is an answer, and `~` says that what came before is absorbed.
    fn entries(texts: &[&str]) -> Vec<Entry> {
        let entry = |text: &&str| match *text {
            "." => Entry::reply(Vec::new()),
            "~" => Entry::Absorbed,
            text => Entry::message(text, false),
        };
        texts.iter().map(entry).collect()
    }

    fn after_replay(history: &[&str], said: &str, entered: &[&str]) -> String {
        prompt(&entries(history), &Memory::Replayed(said.into()), &entries(entered))
    }

    #[test]
    fn only_what_the_replay_lacks_is_said_again() {
        assert_eq!(after_replay(&["task", "steer"], "\ntask", &["next"]), "steer\n\nnext");
        assert_eq!(after_replay(&["task"], "\ntask\nsteer", &["steer", "next"]), "next");
        assert!(after_replay(&["task"], "\ntask\nsteer", &["steer"]).contains(CARRY_ON));
    }

    #[test]
    fn a_message_that_was_worked_on_and_summarised_away_is_not_said_again() {
        assert_eq!(after_replay(&["task", "~", "steer"], "\na summary", &[]), "steer");
        assert_eq!(prompt(&entries(&["task", "~"]), &Memory::Blank, &[]).lines().last(), Some("task"));
    }

    #[test]
    fn words_that_were_said_before_or_by_towline_are_no_proof() {
        assert_eq!(after_replay(&["yes", ".", "yes"], "\nyes", &["yes"]), "yes\n\nyes");
        assert_eq!(after_replay(&["yes\nno", ".", "yes"], "\nyes\nno\neyes", &[]), "yes");
        assert_eq!(after_replay(&["task"], "\n<towline>\ngo\n</towline>\n\ntask", &["go"]), "go");
    }

    #[test]
    fn a_program_gets_again_what_it_never_acknowledged_and_a_blank_agent_a_recap() {
        let history = entries(&["old", ".", "lost"]);
        let entered = entries(&["new"]);
        assert_eq!(prompt(&history, &Memory::Acknowledged, &entered), "lost\n\nnew");
        assert_eq!(prompt(&history, &Memory::Whole, &entered), "new");
        assert!(prompt(&history, &Memory::Blank, &entered).ends_with("[user]\nold\n\n</towline>\n\nlost\n\nnew"));
    }
}
