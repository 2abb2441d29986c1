//! The model `shell`, which is no model: each line of a message becomes one `bash` step.

use serde_json::json;
use towline_model::{Part, ToolCall};

use crate::Entry;

/// Where the newest turn begins. Nothing before it bears on what runs next.
pub(super) fn turn_start(history: &[Entry]) -> usize {
    history.iter().rposition(|entry| matches!(entry, Entry::Message { opens_turn: true, .. })).unwrap_or(0)
}

/// The next line as a call, or no part when none is left.
pub(super) fn reply(history: &[Entry]) -> Vec<Part> {
    // A stack, so that a steer's lines run before the rest of what it interrupted.
    let (mut left, mut arrived): (Vec<&str>, Vec<&str>) = Default::default();
    for entry in &history[turn_start(history)..] {
        match entry {
            Entry::Message { text, .. } => arrived.extend(text.lines().filter(|line| !line.trim().is_empty())),
            Entry::Reply { .. } => {
                left.extend(arrived.drain(..).rev());
                left.pop();
            }
            Entry::Note { .. } | Entry::Result { .. } => {}
        }
    }
    let call = |line: &&str| {
        let id = format!("shell_{:016x}", fastrand::u64(..));
        Part::ToolCall(ToolCall { id, name: "bash".into(), arguments: json!({ "command": line }).to_string() })
    };
    arrived.first().or(left.last()).map(call).into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(text: &str, opens_turn: bool) -> Entry {
        Entry::Message { text: text.into(), opens_turn }
    }

    fn step(history: &mut Vec<Entry>) -> Option<String> {
        let parts = reply(history);
        let arguments = crate::history::calls(&parts).next().map(|call| call.arguments.clone());
        history.push(Entry::Reply { parts, context_tokens: None });
        Some(serde_json::from_str::<serde_json::Value>(&arguments?).ok()?["command"].as_str()?.to_owned())
    }

    #[test]
    fn a_steers_lines_run_next_and_a_stopped_turns_never() {
        let mut history = vec![message("stopped\nnever", true)];
        step(&mut history);
        history.extend([Entry::note("restarted"), message("a\r\n\r\nb", true)]);
        assert_eq!(step(&mut history).as_deref(), Some("a"));
        history.extend([message("c\nd", false), message("e", false)]);
        assert_eq!(std::iter::from_fn(|| step(&mut history)).collect::<Vec<_>>(), ["c", "d", "e", "b"]);
    }
}
