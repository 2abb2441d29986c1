//! A call that changes files, as a diff.

use std::time::{Duration, Instant};

use similar::{Algorithm, ChangeTag, capture_diff_slices_deadline, group_diff_ops};
use towline_client::wire::api::ToolPart;

use super::{COLUMNS_SHOWN_MAX, Detail, argument};
use crate::print::{Line, Tone, units};

/// How many lines of one file's diff are shown, unless all are asked for.
const LINES_SHOWN_MAX: usize = 40;
/// Unchanged lines on each side of a change, on a terminal.
const CONTEXT_LINES: usize = 2;
/// After this, the diff is still right but may not be the shortest.
const DIFF_TIME_MAX: Duration = Duration::from_millis(200);

/// The names that the built-in agent, Claude Code and opencode give their arguments.
const PATH: [&str; 3] = ["path", "file_path", "filePath"];
const OLD: [&str; 3] = ["old", "old_string", "oldString"];
const NEW: [&str; 3] = ["new", "new_string", "newString"];

/// None if the call is no edit.
pub fn diff(call: &ToolPart, detail: Detail) -> Option<Vec<Line>> {
    let any = |names: [&str; 3]| names.into_iter().find_map(|name| argument(call, name));
    match call.name() {
        "apply_patch" => Some(patch(argument(call, "input").or_else(|| argument(call, "patchText"))?, detail)),
        // What the arguments of an MCP tool mean is unknown.
        name if name.contains("__") || any(PATH).is_none() => None,
        _ => match any(NEW) {
            Some(new) => Some(replacement(any(OLD).unwrap_or_default(), new, detail)),
            None => {
                argument(call, "content").map(|new| replacement("", if detail.on_screen { new } else { "" }, detail))
            }
        },
    }
}

fn replacement(old: &str, new: &str, detail: Detail) -> Vec<Line> {
    let old: Vec<_> = old.lines().collect();
    let new: Vec<_> = new.lines().collect();
    let steps = capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(Instant::now() + DIFF_TIME_MAX));
    let mut lines = Vec::new();
    for hunk in group_diff_ops(steps, if detail.on_screen { CONTEXT_LINES } else { 0 }) {
        lines.extend((detail.on_screen && !lines.is_empty()).then(between_hunks));
        let changes = hunk.iter().flat_map(|step| step.iter_changes(&old, &new));
        lines.extend(changes.map(|change| line(change.tag(), change.value())));
    }
    bounded(lines, detail)
}

/// A patch in OpenAI's format. Every file's name is shown.
fn patch(patch: &str, detail: Detail) -> Vec<Line> {
    let file = |file: &str| {
        let (name, hunks) = file.split_once('\n').unwrap_or((file, ""));
        let lines = hunks.lines().enumerate().filter_map(|(index, text)| match text.split_at_checked(1)? {
            ("+", rest) => Some(line(ChangeTag::Insert, rest)),
            ("-", rest) => Some(line(ChangeTag::Delete, rest)),
            (" ", rest) if detail.on_screen => Some(line(ChangeTag::Equal, rest)),
            ("@", _) if detail.on_screen && index > 0 => Some(between_hunks()),
            _ => None,
        });
        [vec![Line::plain(format!("  {}", name.trim()))], bounded(lines.collect(), detail)].concat()
    };
    patch.split("\n*** ").skip(1).filter(|file| !file.starts_with("End ")).flat_map(file).collect()
}

fn line(tag: ChangeTag, text: &str) -> Line {
    match tag {
        ChangeTag::Equal => Line::of(Tone::Dim, format!("    {text}")),
        ChangeTag::Delete => Line::of(Tone::Bad, format!("  - {text}")),
        ChangeTag::Insert => Line::of(Tone::Good, format!("  + {text}")),
    }
}

fn between_hunks() -> Line {
    Line::of(Tone::Dim, "  ⋮")
}

fn bounded(mut lines: Vec<Line>, detail: Detail) -> Vec<Line> {
    if detail.full {
        return lines;
    }
    if let hidden @ 1.. = lines.len().saturating_sub(LINES_SHOWN_MAX) {
        lines.truncate(LINES_SHOWN_MAX);
        lines.push(Line::of(
            Tone::Dim,
            format!("  … {}: `towline log --full` has all", units::count(hidden, "more line")),
        ));
    }
    lines.iter().map(|line| line.clipped(COLUMNS_SHOWN_MAX)).collect()
}
