//! Builds the prompt of a guest that has just been started, so that it gets each message exactly once. No I/O.

use std::borrow::Borrow;

use towline_model::{Part, ToolCall};

use crate::attachments::with_paths;
use crate::history::clip;
use crate::{Entry, GuestEvent};

/// A guest that has lost the conversation is told at most this much of its end.
const RECAP_BYTES_MAX: usize = 64 << 10;

/// In a recap, the size of what a guest said with a tool call, of the call's arguments, and of its result.
const RECAP_STEP_BYTES_MAX: usize = 400;

const RESTARTED: &str = "You have been restarted, and your files are kept.";
const DIVERGED: &str = "The conversation has been rewound or forked. Disregard whatever else you remember of it.";

const CARRY_ON: &str = "Carry on with the user's last request.";

/// What a guest remembers of the conversation from before it was last started.
pub(crate) enum GuestMemory {
    /// Nothing: it has a new session.
    Blank,
    /// Nothing that can be relied on, since the conversation has been rewound or forked.
    Diverged,
    /// All that it has acknowledged.
    Acknowledged,
    /// It has resumed its session, and is assumed to have all that it was sent.
    Whole,
    /// The user's messages, as it replayed them while loading its session.
    Replayed(String),
}

pub(crate) fn join_messages(texts: impl IntoIterator<Item: Borrow<str>>) -> String {
    texts.into_iter().collect::<Vec<_>>().join("\n\n")
}

/// In a guest's history, an answer says that the guest has all that came before it.
pub(crate) fn acknowledged(history: &[Entry]) -> usize {
    history.iter().rposition(Entry::is_answer).map_or(0, |place| place + 1)
}

fn messages(entries: &[Entry]) -> impl Iterator<Item = String> {
    entries.iter().filter(|entry| matches!(entry, Entry::Message { .. })).map(message_text)
}

fn message_text(message: &Entry) -> String {
    with_paths(message.text(), message.attachments())
}

/// How often `text` stands in `replayed` on lines of its own.
fn count(replayed: &str, text: &str) -> usize {
    let is_edge = |side: Option<char>| side.is_none_or(|side| side == '\n');
    let whole = |(at, _): &(usize, _)| {
        is_edge(replayed[..*at].chars().next_back()) && is_edge(replayed[at + text.len()..].chars().next())
    };
    replayed.match_indices(text).filter(whole).count()
}

fn without_notes(replayed: &str) -> String {
    let mut pieces = replayed.split("<towline>\n");
    let first = pieces.next();
    first
        .into_iter()
        .chain(pieces.map(|piece| piece.split_once("\n</towline>").map_or(piece, |(_, after)| after)))
        .collect()
}

/// What the history keeps of a guest's step: only as much as a recap tells.
pub(crate) fn for_recap(event: &GuestEvent) -> Option<Entry> {
    let short = |text: &str| clip(text, RECAP_STEP_BYTES_MAX);
    let shorten = |part: &Part| match part {
        Part::Text { text } => Some(Part::Text { text: short(text) }),
        Part::ToolCall(ToolCall { id, name, arguments }) => {
            Some(Part::ToolCall(ToolCall { id: id.clone(), name: name.clone(), arguments: short(arguments) }))
        }
        Part::Reasoning { .. } | Part::Refusal { .. } => None,
    };
    match event {
        // Output with no call would read as an acknowledgement.
        GuestEvent::Output(parts) => {
            Some(Entry::reply(parts.iter().filter_map(shorten).collect())).filter(|reply| !reply.is_answer())
        }
        GuestEvent::Result { id, result } => Some(Entry::result(id, short(&result.for_model()), result.is_error)),
        _ => None,
    }
}

/// Finished turns are told by their messages and answers, and an unfinished last turn by its steps too.
fn recap(history: &[Entry], introduction: &str) -> Option<Entry> {
    let (finished, unfinished) = history.split_at(acknowledged(history));
    let finished = finished.iter().filter(|entry| matches!(entry, Entry::Message { .. }) || entry.is_answer());
    let all: String = finished.chain(unfinished).map(recap_entry).collect();
    let start = all.ceil_char_boundary(all.len().saturating_sub(RECAP_BYTES_MAX));
    let gap = if start > 0 { "[the beginning is left out]\n" } else { "" };
    let note = format!("{introduction} This is how the conversation went:\n\n{gap}{}", &all[start..]);
    (!all.is_empty()).then(|| Entry::note(&note))
}

fn recap_entry(entry: &Entry) -> String {
    match entry {
        Entry::Message { .. } => format!("[user]\n{}\n", message_text(entry)),
        Entry::Reply { parts, .. } => parts
            .iter()
            .map(|part| match part {
                Part::Text { text } => format!("[you]\n{text}\n"),
                Part::ToolCall(call) => format!("[call] {} {}\n", call.name, call.arguments),
                Part::Reasoning { .. } | Part::Refusal { .. } => String::new(),
            })
            .collect(),
        Entry::Result { .. } => format!("[result]\n{}\n", entry.text()),
        _ => String::new(),
    }
}

/// `entered` has just been taken from the inbox, and follows `history`.
pub(crate) fn prompt(history: &[Entry], memory: &GuestMemory, entered: &[Entry]) -> String {
    let worked_on = match memory {
        // A replay lacks what the guest has summarised away.
        GuestMemory::Replayed(_) => history.iter().rposition(|entry| *entry == Entry::Absorbed),
        // A message that was being worked on goes into the recap, so that the work is not begun again.
        GuestMemory::Diverged => history
            .iter()
            .rposition(|entry| matches!(entry, Entry::Reply { .. } | Entry::Result { .. } | Entry::Absorbed)),
        _ => None,
    };
    let (known, unconfirmed) = history.split_at(acknowledged(history).max(worked_on.map_or(0, |last| last + 1)));
    let mut to_send: Vec<_> = messages(if matches!(memory, GuestMemory::Whole) { &[] } else { unconfirmed })
        .chain(messages(entered))
        .collect();
    if let GuestMemory::Replayed(replayed) = memory {
        let replayed = without_notes(replayed);
        let mut accounted = without_notes(&join_messages(messages(known)));
        to_send.retain(|text| {
            let text = without_notes(text);
            accounted += &format!("\n{text}");
            text.is_empty() || count(&replayed, &text) < count(&accounted, &text)
        });
    }
    let recap = match memory {
        GuestMemory::Blank => recap(known, RESTARTED),
        GuestMemory::Diverged => recap(known, DIVERGED),
        _ => None,
    };
    let nudge = (to_send.is_empty() && entered.iter().all(|entry| !matches!(entry, Entry::Note { .. })))
        .then(|| Entry::note(CARRY_ON));
    let retracted = unconfirmed.iter().rfind(|entry| entry.is_retraction_note());
    let notes = recap.iter().chain(retracted).chain(entered).chain(&nudge);
    join_messages(notes.filter(|entry| matches!(entry, Entry::Note { .. })).map(Entry::text).chain(to_send))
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

    fn after_replay(history: &[&str], replayed: &str, entered: &[&str]) -> String {
        prompt(&entries(history), &GuestMemory::Replayed(replayed.into()), &entries(entered))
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
        assert_eq!(prompt(&entries(&["task", "~"]), &GuestMemory::Blank, &[]).lines().last(), Some("task"));
    }

    #[test]
    fn words_that_were_said_before_or_by_towline_are_no_proof() {
        assert_eq!(after_replay(&["yes", ".", "yes"], "\nyes", &["yes"]), "yes\n\nyes");
        assert_eq!(after_replay(&["yes\nno", ".", "yes"], "\nyes\nno\neyes", &[]), "yes");
        assert_eq!(after_replay(&["task"], "\n<towline>\ngo\n</towline>\n\ntask", &["go"]), "go");
    }

    #[test]
    fn after_a_rewind_the_unfinished_turn_is_recapped_with_its_steps_and_not_asked_for_again() {
        let step = |command: &str, output: &str| {
            let call = ToolCall { id: "c".into(), name: "bash".into(), arguments: command.into() };
            let result = crate::ToolResult::done(output.into());
            let events = [
                GuestEvent::Output(vec![Part::Text { text: "no acknowledgement".into() }]),
                GuestEvent::Output(vec![Part::ToolCall(call)]),
                GuestEvent::Result { id: "c".into(), result },
            ];
            events.iter().filter_map(for_recap).collect::<Vec<_>>()
        };
        let history = [
            entries(&["old"]),
            step("ls", "a"),
            entries(&[".", "task"]),
            step("make", &"x".repeat(9_000)),
            entries(&["unseen"]),
        ];
        let text = prompt(&history.concat(), &GuestMemory::Diverged, &entries(&["new"]));
        let clipped = format!("{0}[…]{0}", "x".repeat(RECAP_STEP_BYTES_MAX / 2));
        let end = format!(
            ":\n\n[user]\nold\n[user]\ntask\n[call] bash make\n[result]\n{clipped}\n\n</towline>\n\nunseen\n\nnew"
        );
        assert!(text.contains(DIVERGED) && text.ends_with(&end), "{text}");
    }

    #[test]
    fn a_program_gets_again_what_it_never_acknowledged_and_a_blank_agent_a_recap() {
        let history = entries(&["old", ".", "lost"]);
        let entered = entries(&["new"]);
        assert_eq!(prompt(&history, &GuestMemory::Acknowledged, &entered), "lost\n\nnew");
        assert_eq!(prompt(&history, &GuestMemory::Whole, &entered), "new");
        assert!(prompt(&history, &GuestMemory::Blank, &entered).ends_with("[user]\nold\n\n</towline>\n\nlost\n\nnew"));
    }
}
