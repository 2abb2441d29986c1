//! How a tool call reads in an editor.

use serde_json::{Value, json};
use towline_client::wire::api::{ToolPart, ToolState};

use super::chat::fenced;
use super::tree::Tree;
use crate::view::call_summary;

/// All that is known of the call, as the members of a `tool_call` or a `tool_call_update`.
pub fn describe(call: &ToolPart, status: &str, tree: &Tree) -> Value {
    let edits = edits(call);
    let line = call.input["offset"].as_u64().and_then(|line| u32::try_from(line).ok());
    let mut paths: Vec<_> = edits.iter().map(|edit| edit.path).collect();
    // The path that an MCP tool takes is not the sandbox's.
    paths.extend(call.input["path"].as_str().filter(|_| kind(call) != "other"));
    paths.dedup();
    let locations = paths.iter().filter_map(|path| tree.in_editor(path)).map(|path| match line {
        Some(line) => json!({"path": path, "line": line}),
        None => json!({"path": path}),
    });
    let diffs = edits.iter().filter(|_| status != "failed").filter_map(|Edit { path, old, new }| {
        Some(json!({"type": "diff", "path": tree.in_editor(path)?, "oldText": old, "newText": new}))
    });
    let mut content: Vec<_> = diffs.collect();
    let output = call.output.as_ref();
    let said = call.error_text.as_ref().or(output.map(|output| &output.text)).or(call.progress.as_ref());
    let mut texts = Vec::from_iter(said.filter(|said| !said.trim().is_empty()).map(|said| fenced("", said)));
    texts.extend(bad_exit(call).map(|code| format!("Exit code {code}")));
    if content.is_empty() {
        content.extend(texts.iter().map(|text| json!({"type": "content", "content": {"type": "text", "text": text}})));
    }
    let title = call_summary(call);
    json!({
        "title": title.strip_prefix("$ ").unwrap_or(&title),
        "kind": kind(call),
        "status": status,
        "rawInput": call.input,
        "locations": Value::from_iter(locations),
        "content": content,
    })
}

/// `None` until it has ended.
pub fn outcome(call: &ToolPart) -> Option<&'static str> {
    match call.state {
        ToolState::InputAvailable => None,
        ToolState::OutputAvailable if bad_exit(call).is_none() => Some("completed"),
        _ => Some("failed"),
    }
}

/// The update that a call of the tool `plan` stands for.
pub fn plan(call: &ToolPart) -> Option<Value> {
    let entries = call.input["steps"].as_array().filter(|_| call.name() == "plan")?.iter().map(|step| {
        let status = step["status"].as_str().filter(|status| ["in_progress", "completed"].contains(status));
        let content = step["text"].as_str().unwrap_or_default();
        json!({"content": content, "priority": "medium", "status": status.unwrap_or("pending")})
    });
    Some(json!({"sessionUpdate": "plan", "entries": Value::from_iter(entries)}))
}

/// The Markdown that a call of the tool `ask` stands for.
pub fn question(call: &ToolPart) -> Option<String> {
    let question = call.input["question"].as_str().filter(|_| call.name() == "ask")?;
    let choices = call.input["choices"].as_array().into_iter().flatten().filter_map(Value::as_str).zip(1..);
    let choices: String = choices.map(|(choice, number)| format!("\n{number}. {choice}")).collect();
    Some(format!("{question}\n{choices}").trim_end().into())
}

fn bad_exit(call: &ToolPart) -> Option<i32> {
    call.output.as_ref()?.exit_code.filter(|&code| code != 0)
}

fn kind(call: &ToolPart) -> &str {
    match call.name() {
        "bash" | "job" => "execute",
        "read_file" => "read",
        "write_file" | "edit_file" | "apply_patch" => "edit",
        "grep" | "glob" => "search",
        // Another agent's calls may be named by their kind.
        kind @ ("read" | "edit" | "delete" | "move" | "search" | "execute" | "think" | "fetch") => kind,
        _ => "other",
    }
}

/// A whole file that was written, or one passage of a file before and after.
#[derive(Debug, PartialEq)]
struct Edit<'a> {
    path: &'a str,
    old: Option<String>,
    new: String,
}

fn edits(call: &ToolPart) -> Vec<Edit<'_>> {
    let text = |name: &str| call.input[name].as_str();
    let edit =
        |old: Option<&str>, new| Some(Edit { path: text("path")?, old: old.map(Into::into), new: text(new)?.into() });
    match call.name() {
        "write_file" => Vec::from_iter(edit(None, "content")),
        "edit_file" => Vec::from_iter(edit(text("old"), "new")),
        "apply_patch" => hunks(text("input").unwrap_or_default()),
        _ => Vec::new(),
    }
}

/// Of a patch in OpenAI's format. That does not hold the text of a file which it deletes.
fn hunks(patch: &str) -> Vec<Edit<'_>> {
    let mut edits = Vec::<Edit>::new();
    for line in patch.lines() {
        let changed = |path| Edit { path, old: Some(String::new()), new: String::new() };
        let header = line.strip_prefix("*** ").and_then(|rest| rest.split_once(':'));
        match (header.map(|(verb, path)| (verb, path.trim())), edits.last_mut()) {
            (Some(("Add File", path)), _) => edits.push(Edit { old: None, ..changed(path) }),
            (Some(("Move to", path)), Some(edit)) => edit.path = path,
            (Some((_, path)), _) => edits.push(changed(path)),
            (None, Some(edit)) if line.starts_with("@@") => {
                let next = changed(edit.path);
                if *edit != next {
                    edits.push(next);
                }
            }
            (None, Some(edit)) => {
                let (mark, text) = line.split_at_checked(1).unwrap_or((" ", line));
                if let (" " | "-", Some(old)) = (mark, &mut edit.old) {
                    old.extend([text, "\n"]);
                }
                if let " " | "+" = mark {
                    edit.new.extend([text, "\n"]);
                }
            }
            (None, None) => {}
        }
    }
    edits.retain(|edit| edit.old.as_ref() != Some(&edit.new));
    edits
}

#[test]
fn a_patch_gives_an_edit_for_each_hunk() {
    let patch = "*** Begin Patch\n*** Update File: a\n*** Move to: b\n@@\n kept\n-x\n+y\n@@ fn f\n+z\n\
                 *** Delete File: c\n*** Add File: d\n+new\n*** End Patch";
    let edit = |path, old: Option<&str>, new: &str| Edit { path, old: old.map(Into::into), new: new.into() };
    let expected = [edit("b", Some("kept\nx\n"), "kept\ny\n"), edit("b", Some(""), "z\n"), edit("d", None, "new\n")];
    assert_eq!(hunks(patch), expected);
}
