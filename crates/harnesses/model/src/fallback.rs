//! Rewrites a request that a provider has refused over something that the request can do without.

use serde_json::Value;

/// The request to send in place of `body`, after a 400 with this `error`. Each rewrite removes something, so they end.
pub(crate) fn without_refused(body: &[u8], error: &[u8]) -> Option<Vec<u8>> {
    let rewrite = if refuses_reasoning(error) {
        remove_reasoning
    } else if String::from_utf8_lossy(error).to_ascii_lowercase().contains("reasoning.summary") {
        // OpenAI gives summaries only to organisations that it has verified.
        remove_summary
    } else {
        return None;
    };
    let mut request = serde_json::from_slice(body).ok()?;
    rewrite(&mut request).then(|| request.to_string().into_bytes())
}

/// Reasoning is tied to the account that made it, and the key may now be another's.
pub(crate) fn refuses_reasoning(error: &[u8]) -> bool {
    let error = String::from_utf8_lossy(error).to_ascii_lowercase();
    error.contains("invalid_encrypted_content") || error.contains("`signature` in `thinking`")
}

fn remove_summary(request: &mut Value) -> bool {
    request.get_mut("reasoning").and_then(|reasoning| reasoning.as_object_mut()?.shift_remove("summary")).is_some()
}

fn remove_reasoning(request: &mut Value) -> bool {
    let mut removed = false;
    let mut filter = |list: Option<&mut Value>| {
        let Some(Value::Array(items)) = list else { return };
        let before = items.len();
        items.retain(|item| !matches!(item["type"].as_str(), Some("reasoning" | "thinking" | "redacted_thinking")));
        removed |= items.len() < before;
    };
    filter(request.get_mut("input"));
    for message in request.get_mut("messages").and_then(Value::as_array_mut).into_iter().flatten() {
        filter(message.get_mut("content"));
    }
    removed
}
