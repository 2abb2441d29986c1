//! What the gateway finds in a guest's request.

use serde_json::{Value, json};
use towline_model::Relayed;

/// Of a request with these members, which is the same on every route.
fn network_use(members: &str) -> Option<String> {
    let body = format!(r#"{{"model":"m",{}"#, &members[1..]);
    let read =
        |path: String| Relayed::new(&path, &Default::default(), body.clone().into()).map(|call| call.network_use);
    let found: Vec<_> = Relayed::paths().map(|path| read(path).unwrap_or_else(Some)).collect();
    assert!(found.iter().all(|each| *each == found[0]));
    found[0].clone()
}

fn said(block: Value) -> Value {
    json!({"messages": [{"role": "user", "content": [block]}]})
}

#[test]
fn whatever_could_make_the_provider_reach_the_network_is_named() {
    let search = json!({"type": "web_search"});
    let url = "https://example.com/secret";
    let image = json!({"type": "image", "source": {"type": "url", "url": url}});
    for (members, named) in [
        (json!({"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]}), "web_fetch"),
        (json!({"tools": [{"type": "mcp", "server_url": url}]}), "mcp"),
        (json!({"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}), "shell"),
        (json!({"tools": [{"type": "invented_next_year"}]}), "invented_next_year"),
        (json!({"tools": [{"google_search": {}}]}), "google_search"),
        (json!({"tools": [{"type": "namespace", "tools": [search]}]}), "web_search"),
        (json!({"tool_choice": search}), "web_search"),
        (json!({"tool_choice": {"type": "allowed_tools", "tools": [search]}}), "web_search"),
        (json!({"input": [{"type": "additional_tools", "tools": [search]}]}), "web_search"),
        (json!({"input": [{"type": "tool_search_output", "tools": [search]}]}), "web_search"),
        (
            said(json!({"type": "tool_addition", "tool": {"type": "tool_definition", "definition": search}})),
            "web_search",
        ),
        (json!({"mcp_servers": [{"url": url}]}), "mcp_servers"),
        (json!({"web_search_options": {}}), "web_search_options"),
        (json!({"plugins": [{"id": "web"}]}), "plugins"),
        (json!({"prompt": {"id": "p"}}), "prompt"),
        (json!({"conversation": "c"}), "conversation"),
        (json!({"previous_response_id": "r"}), "previous_response_id"),
        (json!({"input": [{"id": "stored"}]}), "neither a type nor a role"),
        (said(image.clone()), "url"),
        (said(json!({"type": "tool_result", "content": [image]})), "url"),
        (said(json!({"type": "document", "source": {"type": "content", "content": [image]}})), "url"),
        (said(json!({"type": "image_url", "image_url": {"url": url}})), "url"),
        (said(json!({"type": "file", "file": {"file_data": url}})), "file_data"),
        (said(json!({"type": "input_file", "file_url": url})), "file_url"),
        (
            json!({"input": [{"type": "function_call_output", "output": [{"type": "input_image", "image_url": url}]}]}),
            "image_url",
        ),
        (json!({"TOOLS": [search]}), "web_search"),
    ] {
        let found = network_use(&members.to_string());
        assert!(found.as_ref().is_some_and(|found| found.contains(named)), "{members}: {found:?}");
    }
    for twice in [
        r#"{"tools":[{"type":"web_search"}],"tools":[]}"#,
        r#"{"tools":[{"type":"web_search","t\u0079pe":"function"}]}"#,
        r#"{"tools":[{"type":"function","Type":"web_search"}]}"#,
    ] {
        assert!(network_use(twice).is_some_and(|found| found.contains("duplicate")), "{twice}");
    }
    let deep = format!(r#"{{"tools":{}[]{}}}"#, r#"[{"tools":"#.repeat(5_000), "}]".repeat(5_000));
    assert!(network_use(&deep).is_some_and(|found| found.contains("nesting")));
    for model in ["gpt-5-search-api", "openai/gpt-5.5:online"] {
        let body = json!({"model": model}).to_string();
        let call = Relayed::new("/openai/v1/chat/completions", &Default::default(), body.into()).unwrap();
        assert!(call.network_use.is_some());
    }
}

#[test]
fn the_guests_own_tools_and_inline_data_pass() {
    let fetch = json!({"type": "object", "properties": {"url": {"type": "string"}}});
    let picture = "data:image/png;base64,AAAA";
    for members in [
        json!({"tools": [{"name": "web_search", "input_schema": fetch}, {"type": "bash_20250124", "name": "bash"}]}),
        json!({"tools": [{"type": "function", "function": {"name": "f", "parameters": fetch}}], "tool_choice": "auto"}),
        json!({"tool_choice": {"type": "function", "function": {"name": "f"}}, "mcp_servers": [], "prompt": null}),
        json!({"input": "see https://example.com"}),
        said(json!({"type": "tool_use", "input": {"type": "url", "url": "https://example.com"}})),
        said(json!({"type": "image", "source": {"type": "base64", "data": "AA/A"}})),
        said(json!({"type": "document", "source": {"type": "text", "data": "see https://example.com"}})),
        said(json!({"type": "image_url", "image_url": {"url": picture}})),
        said(json!({"type": "input_image", "image_url": picture})),
    ] {
        assert_eq!(network_use(&members.to_string()), None, "{members}");
    }
}
