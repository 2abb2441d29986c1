//! Which files a tool call is about.

use serde_json::Value;
use towline_model::ToolCall;

/// The lines of a patch that name a file, as in `*** Add File: PATH`.
const PATCH_HEADERS: [&str; 4] = ["Add File", "Delete File", "Update File", "Move to"];

/// The files that a call reads or changes, as the model wrote them: absolute, or relative to `/workspace`.
pub(crate) fn touched_paths(call: &ToolCall) -> Vec<String> {
    let argument = |name: &str| Some(serde_json::from_str::<Value>(&call.arguments).ok()?[name].as_str()?.to_owned());
    match call.name.as_str() {
        "read_file" | "write_file" | "edit_file" => Vec::from_iter(argument("path")),
        "apply_patch" => argument("input").unwrap_or_default().lines().filter_map(patched_path).collect(),
        _ => Vec::new(),
    }
}

fn patched_path(line: &str) -> Option<String> {
    let (header, path) = line.strip_prefix("***")?.split_once(':')?;
    PATCH_HEADERS.iter().any(|known| known.eq_ignore_ascii_case(header.trim())).then(|| path.trim().to_owned())
}

#[test]
fn a_patch_touches_the_files_in_its_headers_and_none_in_its_content() {
    let touched = |name: &str, arguments: Value| {
        touched_paths(&ToolCall { id: String::new(), name: name.into(), arguments: arguments.to_string() })
    };
    let input = "*** Begin Patch\r\n*** Update File: a \r\n*** Move to: b:c\n *** Add File: no\n*** delete file: /d\n";
    assert_eq!(touched("apply_patch", serde_json::json!({"input": input})), ["a", "b:c", "/d"]);
    assert_eq!(touched("read_file", serde_json::json!({"path": "a"})), ["a"]);
    assert!(touched("grep", serde_json::json!({"path": "a"})).is_empty());
}
