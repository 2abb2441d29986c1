//! Which files a tool call is about.

use serde_json::Value;
use towline_model::ToolCall;

/// The lines of a patch that name a file.
const PATCH_HEADERS: [&str; 4] = ["*** Add File:", "*** Delete File:", "*** Update File:", "*** Move to:"];

/// The files that a call reads or changes, as the model wrote them: absolute, or relative to `/workspace`.
#[allow(dead_code)]
pub(crate) fn touched_paths(call: &ToolCall) -> Vec<String> {
    let argument = |name: &str| Some(serde_json::from_str::<Value>(&call.arguments).ok()?[name].as_str()?.to_owned());
    match call.name.as_str() {
        "read_file" | "write_file" | "edit_file" => Vec::from_iter(argument("path")),
        "apply_patch" => argument("input").unwrap_or_default().lines().filter_map(patched_path).collect(),
        _ => Vec::new(),
    }
}

fn patched_path(line: &str) -> Option<String> {
    PATCH_HEADERS.iter().find_map(|header| line.strip_prefix(header)).map(|path| path.trim().to_owned())
}
