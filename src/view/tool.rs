//! How a tool call and its outcome read.

mod edit;

use std::time::Duration;

use serde_json::Value;
use towline_client::wire::api::{ToolPart, ToolState};

use crate::print::{Line, Tone, text, units};

/// How many lines of a command or an output are shown, unless all are asked for.
const LINES_SHOWN_MAX: usize = 8;
/// How many of those are from the start. The end of an output says more.
const HEAD_LINES: usize = 2;
/// How much of each such line is shown.
const COLUMNS_SHOWN_MAX: usize = 200;
/// How much of one argument of an unknown tool is shown.
const ARGUMENT_COLUMNS_MAX: usize = 60;

#[derive(Clone, Copy, Default)]
pub struct Detail {
    /// Whether all of each call's output is wanted.
    pub full: bool,
    /// On a terminal, a diff has its context, and a file that is written whole is shown too.
    pub on_screen: bool,
}

/// A command is shown when it starts. Other calls are quick, and get one line with their outcome.
pub fn opening(call: &ToolPart, full: bool) -> Vec<Line> {
    let lines = command(call).unwrap_or_default().trim().lines().enumerate();
    let line = |(index, line)| Line::of(Tone::Accent, if index == 0 { "$ " } else { "  " }).and(Tone::Strong, line);
    // The start of a script says more than its end.
    excerpt(lines.map(line).collect(), LINES_SHOWN_MAX, full)
}

pub fn outcome(call: &ToolPart, detail: Detail) -> Vec<Line> {
    let full = detail.full;
    let output = call.output.as_ref();
    let said = call.error_text.as_deref().or(output.map(|output| &*output.text)).unwrap_or_default();
    let failed = call.state == ToolState::OutputError;
    let time = output.and_then(|output| output.milliseconds).map(|time| units::duration(Duration::from_millis(time)));
    let details =
        |first: Option<String>| first.into_iter().chain(time.clone()).map(|it| format!(" · {it}")).collect::<String>();

    if command(call).is_some() {
        let verdict = match output.and_then(|output| output.exit_code) {
            _ if failed => Line::of(Tone::Bad, "  ✗ did not finish"),
            None if said.contains("background job") => Line::of(Tone::Warning, "  → goes on in the background"),
            // Not every agent tells an exit code.
            Some(0) | None => Line::of(Tone::Good, "  ✓ done"),
            Some(code) => Line::of(Tone::Bad, format!("  ✗ exit {code}")),
        };
        let mut lines = body(said, if full { Tone::Plain } else { Tone::Dim }, full);
        lines.push(verdict.and(Tone::Dim, details(None)));
        return lines;
    }

    let bad_exit =
        output.and_then(|output| output.exit_code).filter(|&code| code != 0).map(|code| format!("exit {code}"));
    let failed = failed || bad_exit.is_some();
    let (size, below) = match call.name() {
        _ if failed => (bad_exit, body(said, Tone::Dim, full)),
        "plan" if call.input["steps"].is_array() => return plan(call),
        "ask" if argument(call, "question").is_some() => {
            let unasked =
                said.starts_with("Nobody").then(|| Line::of(Tone::Dim, "  Nobody is there, so the model decides."));
            return question(call).into_iter().chain(unasked).collect();
        }
        "read_file" if output.is_some_and(|output| !output.pictures.is_empty()) => {
            (Some("a picture".into()), Vec::new())
        }
        "read_file" if !full => {
            // Remarks follow the file's lines, in brackets.
            (Some(units::count(said.lines().filter(|line| !line.starts_with('[')).count(), "line")), Vec::new())
        }
        name => {
            let written = argument(call, "content").filter(|_| name == "write_file");
            let size = written.map(|content| units::count(content.lines().count(), "line"));
            (size, edit::diff(call, detail).unwrap_or_else(|| body(said, Tone::Dim, full)))
        }
    };
    let mark = if failed { Line::of(Tone::Bad, "✗ ") } else { Line::of(Tone::Good, "✓ ") };
    let heading = mark.and(Tone::Strong, summary(call)).clipped(COLUMNS_SHOWN_MAX).and(Tone::Dim, details(size));
    [heading].into_iter().chain(below).collect()
}

/// For the spinner. A command is on the screen already.
pub fn activity(call: &ToolPart) -> String {
    command(call).map_or_else(|| summary(call), |_| "running".into())
}

/// The call in a few words, on one line.
pub fn summary(call: &ToolPart) -> String {
    let name = call.name();
    let has = |name| !call.input[name].is_null();
    let input = |name| {
        argument(call, name)
            .map_or_else(|| if has(name) { call.input[name].to_string() } else { String::new() }, Into::into)
    };
    text::one_line(&match name {
        _ if call.input.is_null() => name.into(),
        _ if !call.input.is_object() => format!("{name} {}", call.input),
        "apply_patch" if has("input") => "patch".into(),
        "plan" | "ask" if has("steps") || has("question") => format!("{name} {}", input("question")),
        "pull_request" => format!("pull request: {}", input("title")),
        // An MCP tool, whose `title` is an argument like any other.
        _ if name.contains("__") => format!("{} {}", name.replacen("__", ": ", 1), arguments(call)),
        // Another agent's own words for the call.
        _ if input("title").to_lowercase().starts_with(&name.to_lowercase()) => input("title"),
        _ if has("title") => format!("{name} {}", input("title")),
        "bash" if has("command") => format!("$ {}", input("command")),
        "read_file" | "write_file" | "edit_file" if has("path") => {
            format!("{} {}", name.replace("_file", ""), input("path"))
        }
        "grep" | "glob" if has("pattern") => format!("{name} {} {}", input("pattern"), input("path")),
        "job" if has("action") => format!("job {} {}", input("action"), input("id")),
        _ => format!("{name} {}", arguments(call)),
    })
}

/// Each is cut short by itself, so that a long one does not hide those after it.
fn arguments(call: &ToolPart) -> String {
    let shown = call.input.as_object().into_iter().flatten().map(|(name, value)| {
        let value = value.to_string();
        let kept = text::fitting(&value, ARGUMENT_COLUMNS_MAX);
        format!("{name}={kept}{}", if kept.len() < value.len() { "…" } else { "" })
    });
    shown.collect::<Vec<_>>().join(" ")
}

fn argument<'a>(call: &'a ToolPart, name: &str) -> Option<&'a str> {
    call.input.get(name)?.as_str()
}

fn command(call: &ToolPart) -> Option<&str> {
    argument(call, "command").filter(|command| call.name() == "bash" && !command.trim().is_empty())
}

fn body(text: &str, tone: Tone, full: bool) -> Vec<Line> {
    let line = |line| match format!("  {}", text::settled(line)) {
        blank if blank.trim().is_empty() => Line::default(),
        line => Line::of(tone, line),
    };
    excerpt(text.trim_end_matches(['\r', '\n']).lines().map(line).collect(), HEAD_LINES, full)
}

fn items<'a>(call: &'a ToolPart, name: &str) -> impl Iterator<Item = &'a Value> {
    call.input[name].as_array().into_iter().flatten()
}

fn plan(call: &ToolPart) -> Vec<Line> {
    let step = |step: &Value| {
        let (mark, tone) = match step["status"].as_str() {
            Some("completed") => ("  [x] ", Tone::Dim),
            Some("in_progress") => ("  [>] ", Tone::Accent),
            _ => ("  [ ] ", Tone::Plain),
        };
        Line::of(tone, mark).and(tone, text::one_line(step["text"].as_str().unwrap_or_default()))
    };
    [Line::of(Tone::Strong, "Plan")].into_iter().chain(items(call, "steps").map(step)).collect()
}

fn question(call: &ToolPart) -> Vec<Line> {
    let lines = argument(call, "question").unwrap_or_default().lines().enumerate();
    let lines = lines
        .map(|(index, line)| Line::of(Tone::Warning, if index == 0 { "? " } else { "  " }).and(Tone::Strong, line));
    let choices = items(call, "choices").filter_map(Value::as_str).zip(1..);
    lines
        .chain(choices.map(|(choice, number)| Line::plain(format!("  {number}. {}", text::one_line(choice)))))
        .collect()
}

/// Keeps `head` lines from the start, and the rest of the allowance from the end.
fn excerpt(mut lines: Vec<Line>, head: usize, full: bool) -> Vec<Line> {
    if full {
        return lines;
    }
    // Saying that one line is left out would take as much room as the line.
    if let hidden @ 2.. = lines.len().saturating_sub(LINES_SHOWN_MAX) {
        lines.splice(head..head + hidden, [Line::of(Tone::Dim, format!("  … {hidden} more lines"))]);
    }
    lines.iter().map(|line| line.clipped(COLUMNS_SHOWN_MAX)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::print::Palette;

    fn shown(name: &str, input: Value, output: Value, full: bool) -> String {
        shown_in(name, input, output, Detail { full, on_screen: false })
    }

    fn shown_in(name: &str, input: Value, output: Value, detail: Detail) -> String {
        let call =
            json!({"type": name, "toolCallId": "c", "state": "output-available", "input": input, "output": output});
        let call = serde_json::from_value(call).unwrap();
        [opening(&call, detail.full), outcome(&call, detail)]
            .concat()
            .iter()
            .map(|line| line.painted(Palette::None) + "\n")
            .collect()
    }

    #[test]
    fn a_long_output_shows_its_ends_unless_all_is_asked_for() {
        let text: String = (1..=20).map(|number| format!("{number}\n")).collect();
        let output = json!({"exitCode": 2, "text": text, "milliseconds": 1500});
        let shown = |full| shown("tool-bash", json!({"command": "seq 20"}), output.clone(), full);
        assert_eq!(
            shown(false),
            "$ seq 20\n  1\n  2\n  … 12 more lines\n  15\n  16\n  17\n  18\n  19\n  20\n  ✗ exit 2 · 1.5 s\n"
        );
        assert_eq!(shown(true).lines().count(), 22);
    }

    #[test]
    fn an_edit_shows_only_the_lines_that_change() {
        let edit = |old, new| {
            shown("tool-edit_file", json!({"path": "f", "old": old, "new": new}), json!({"text": ""}), false)
        };
        assert_eq!(edit("a\nb\nc", "a\nB\nc"), "✓ edit f\n  - b\n  + B\n");
        assert_eq!(edit("a", "a\na"), "✓ edit f\n  + a\n");
    }

    #[test]
    fn on_a_terminal_every_edit_is_a_bounded_diff_with_context() {
        let shown = |name, input| shown_in(name, input, json!({"text": ""}), Detail { full: false, on_screen: true });
        let edit = json!({"title": "Edit f", "file_path": "f", "old_string": "a\n1\n2\n3\n4\n5\nb", "new_string": "1\n2\n3\n4\n5\nB"});
        assert_eq!(shown("tool-edit", edit), "✓ Edit f\n  - a\n    1\n    2\n  ⋮\n    4\n    5\n  - b\n  + B\n");
        let written = shown("tool-write_file", json!({"path": "f", "content": "x\x1b\r\n".repeat(100)}));
        assert!(
            written.starts_with("✓ write f · 100 lines\n  + x␛\n") && written.contains("… 60 more lines"),
            "{written}"
        );
        let patch = "*** Begin Patch\n*** Update File: a\n@@\n kept\n-x\n@@\n+y\n*** End Patch";
        assert_eq!(
            shown("tool-apply_patch", json!({"input": patch})),
            "✓ patch\n  Update File: a\n    kept\n  - x\n  ⋮\n  + y\n"
        );
    }

    #[test]
    fn tools_of_any_name_read_well() {
        let shown = |name: &str, input| shown(&format!("tool-{name}"), input, json!({"text": "ok"}), false);
        let issue = shown("hub__new_issue", json!({"body": "x".repeat(99), "title": "Bug", "pin": true}));
        assert_eq!(issue, format!("✓ hub: new_issue body=\"{}… title=\"Bug\" pin=true\n  ok\n", "x".repeat(59)));
        assert_eq!(shown("pull_request", json!({"title": "Fix", "body": "Long"})), "✓ pull request: Fix\n  ok\n");
        assert_eq!(shown("read", json!({"title": "Read a.rs", "file": "a.rs"})), "✓ Read a.rs\n  ok\n");
        assert_eq!(shown("execute", json!({"title": "ls\n-l\x1b"})), "✓ execute ls -l␛\n  ok\n");
        assert_eq!(shown("edit_file", json!({"file": "a"})), "✓ edit_file file=\"a\"\n  ok\n");
        assert_eq!(shown("bash", json!({"command": "ls"})), "$ ls\n  ok\n  ✓ done\n");
        assert_eq!([shown("think", json!({})), shown("think", json!(null))], ["✓ think\n  ok\n"; 2]);
    }

    #[test]
    fn a_plan_a_question_and_a_patch_read_as_such() {
        let shown = |name: &str, input| shown(&format!("tool-{name}"), input, json!({"text": "ok"}), false);
        let steps = json!([{"text": "Read", "status": "completed"}, {"text": "Fix", "status": "in_progress"}]);
        assert_eq!(shown("plan", json!({"steps": steps})), "Plan\n  [x] Read\n  [>] Fix\n");
        assert_eq!(shown("ask", json!({"question": "Which?", "choices": ["a", "b"]})), "? Which?\n  1. a\n  2. b\n");
        let patch = "*** Begin Patch\n*** Update File: a\n@@\n kept\n-x\n+y\n*** Delete File: b\n*** End Patch";
        assert_eq!(
            shown("apply_patch", json!({"input": patch})),
            "✓ patch\n  Update File: a\n  - x\n  + y\n  Delete File: b\n"
        );
    }

    #[test]
    fn any_tool_that_exits_badly_is_marked() {
        let output = json!({"text": "no", "exitCode": 3});
        assert_eq!(shown("tool-execute", json!({"title": "make"}), output, false), "✗ execute make · exit 3\n  no\n");
    }

    #[test]
    fn broken_arguments_are_shown_as_they_came() {
        assert_eq!(shown("tool-bash", json!("{\"comm"), json!({"text": ""}), false), "✓ bash \"{\\\"comm\"\n");
    }
}
