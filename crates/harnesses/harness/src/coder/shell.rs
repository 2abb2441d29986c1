//! The model `shell`, which is no model: each line of a message becomes one `bash` step.

use std::collections::VecDeque;

use serde_json::json;
use towline_model::{Block, Part, ToolCall};

use crate::Entry;

/// Where the newest turn begins. Nothing before it bears on what runs next.
pub(super) fn turn_start(history: &[Entry]) -> usize {
    history.iter().rposition(|entry| matches!(entry, Entry::Message { opens_turn: true, .. })).unwrap_or(0)
}

/// The next line as a call, or no part when none is left.
pub(super) fn reply(history: &[Entry]) -> Vec<Part> {
    // Each message's lines that are left, and whether it has begun.
    let mut left: VecDeque<(VecDeque<&str>, bool)> = VecDeque::new();
    for entry in &history[turn_start(history)..] {
        match entry {
            // It goes ahead of what is under way, but not of an earlier message that still waits.
            Entry::Message { content, .. } => {
                let lines = content.iter().take(1).filter_map(Block::as_text).flat_map(str::lines);
                let place = left.iter().rposition(|(_, begun)| !begun).map_or(0, |last| last + 1);
                left.insert(place, (lines.filter(|line| !line.trim().is_empty()).collect(), false));
            }
            Entry::Reply { .. } => {
                if let Some((lines, begun)) = left.front_mut() {
                    lines.pop_front();
                    *begun = true;
                }
            }
            _ => {}
        }
        left.retain(|(lines, _)| !lines.is_empty());
    }
    let call = |line: &&str| {
        let id = format!("shell_{:016x}", fastrand::u64(..));
        Part::ToolCall(ToolCall { id, name: "bash".into(), arguments: json!({ "command": line }).to_string() })
    };
    left.front().and_then(|(lines, _)| lines.front()).map(call).into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(history: &mut Vec<Entry>) -> Option<String> {
        let parts = reply(history);
        let arguments = crate::history::calls(&parts).next().map(|call| call.arguments.clone());
        history.push(Entry::reply(parts));
        Some(serde_json::from_str::<serde_json::Value>(&arguments?).ok()?["command"].as_str()?.to_owned())
    }

    #[test]
    fn the_lines_left_in_a_rewound_turn_never_run() {
        let mut history = vec![Entry::message("a\nnever", true)];
        step(&mut history);
        history.extend([Entry::result("c", "", false), Entry::message("never either", false)]);
        history.extend([Entry::note("rewound"), Entry::message("b", true)]);
        assert_eq!(std::iter::from_fn(|| step(&mut history)).collect::<Vec<_>>(), ["b"]);
    }

    #[test]
    fn a_steers_lines_run_next_and_a_stopped_turns_never() {
        let mut history = vec![Entry::message("stopped\nnever", true)];
        step(&mut history);
        history.extend([Entry::note("restarted"), Entry::message("a\r\n\r\nb", true)]);
        assert_eq!(step(&mut history).as_deref(), Some("a"));
        history.extend([Entry::message("c\nd", false), Entry::message("e", false)]);
        assert_eq!(step(&mut history).as_deref(), Some("c"));
        history.push(Entry::message("f", false));
        assert_eq!(std::iter::from_fn(|| step(&mut history)).collect::<Vec<_>>(), ["d", "e", "f", "b"]);
    }
}
