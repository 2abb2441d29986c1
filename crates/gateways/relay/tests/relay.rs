//! The relay over HTTP and as the built-in agent calls it, with the test as the caller.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use towline_relay::{Called, Relay};
use towline_wire::channel::{Mcp, ServerChannel};
use towline_wire::{Answer, Failure};

fn ok(result: Value) -> Bytes {
    Answer(Ok(result.to_string().into())).encode()
}

fn answering(responses: impl Fn(ServerChannel) -> Vec<Bytes> + Send + Sync + 'static) -> Relay {
    Relay::new(move |request| stream::iter(responses(request)).boxed())
}

fn meta(version: &str) -> Value {
    json!({"io.modelcontextprotocol/protocolVersion": version, "io.modelcontextprotocol/clientCapabilities": {}})
}

async fn reply(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), serde_json::from_str(&response.text().await.unwrap()).unwrap())
}

/// Hands each channel to the test, as the sender of its responses. That closes when the channel is abandoned.
fn by_hand() -> (Relay, mpsc::UnboundedReceiver<mpsc::Sender<Bytes>>) {
    let (ask, asked) = mpsc::unbounded_channel();
    let relay = Relay::new(move |_| {
        let (respond, mut responses) = mpsc::channel(8);
        ask.send(respond).unwrap();
        stream::poll_fn(move |context| responses.poll_recv(context)).boxed()
    });
    (relay, asked)
}

struct Served(String, reqwest::Client);

impl Served {
    async fn new(relay: Relay) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, relay.router()).into_future());
        Self(url, towline_http::client().no_proxy().build().unwrap())
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.1.request(method, format!("{}{path}", self.0))
    }

    async fn post(&self, path: &str, body: impl Into<reqwest::Body>) -> (u16, String) {
        let response = self.request(Method::POST, path).body(body).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    /// A request of revision 2026-07-28, but for `changes` to its headers. An empty value leaves that header out.
    fn stateless(&self, method: &str, mut params: Value, changes: &[(&'static str, &str)]) -> RequestBuilder {
        let name = params["name"].as_str().or(params["uri"].as_str()).unwrap_or_default().to_owned();
        let mut headers =
            BTreeMap::from([("mcp-protocol-version", "2026-07-28"), ("mcp-method", method), ("mcp-name", &name)]);
        headers.extend(changes.iter().copied());
        if params["_meta"].is_null() {
            params["_meta"] = meta("2026-07-28");
        }
        let body = json!({"jsonrpc": "2.0", "id": 3, "method": method, "params": params});
        let request = self.request(Method::POST, "/mcp").body(body.to_string());
        headers
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .fold(request, |request, (name, value)| request.header(name, value))
    }

    async fn rpc(&self, method: &str, params: Value) -> Value {
        let message = json!({"jsonrpc": "2.0", "id": "a", "method": method, "params": params});
        let (status, reply) = self.post("/mcp/", format!("\u{feff}{message}\r\n")).await;
        let reply: Value = serde_json::from_str(&reply).unwrap();
        assert_eq!((status, &reply["id"]), (200, &json!("a")));
        reply
    }
}

#[tokio::test]
async fn each_method_becomes_its_channel_and_the_answer_comes_back_unchanged() {
    let served = Served::new(answering(|request| match request {
        ServerChannel::Mcp(Mcp::ListTools(params)) => vec![ok(json!({"tools": params}))],
        ServerChannel::Mcp(Mcp::CallTool(params)) => vec![ok(params)],
        ServerChannel::Mcp(Mcp::ReadResource(_)) => {
            vec![Answer(Err(Failure::from_value(&json!({"code": 7, "message": "no", "data": [1]})))).encode()]
        }
        _ => Vec::new(),
    }));
    let served = served.await;
    let version = async |wanted| {
        served.rpc("initialize", json!({"protocolVersion": wanted})).await["result"]["protocolVersion"].take()
    };
    assert_eq!([version("2025-03-26").await, version("1999").await], ["2025-03-26", "2025-11-25"]);
    assert_eq!(served.rpc("tools/list", json!({"cursor": "c"})).await["result"], json!({"tools": {"cursor": "c"}}));
    let call = json!({"name": "t", "arguments": {"a": 1}});
    assert_eq!(served.rpc("tools/call", call.clone()).await["result"], call);
    assert_eq!(
        served.rpc("resources/read", json!({"uri": "u"})).await["error"],
        json!({"code": 7, "message": "no", "data": [1]})
    );
    assert!(served.rpc("resources/list", Value::Null).await["error"]["message"].as_str().unwrap().contains("--mcp"));
}

#[tokio::test]
async fn what_is_malformed_or_foreign_never_reaches_the_caller() {
    let served = Served::new(answering(|request| panic!("the caller was asked {request:?}"))).await;
    for body in ["", "{", "[]", "7", r#"{"id":1,"method":"ping"}"#, r#"{"jsonrpc":"2.0","id":{},"method":"ping"}"#] {
        assert_eq!(served.post("/mcp", body).await.0, 400, "{body}");
    }
    assert_eq!(served.post("/mcp", r#"{"jsonrpc":"2.0","method":"tools/call"}"#).await.0, 202);
    assert_eq!(served.rpc("tools/call", json!({})).await["error"]["code"], -32602);
    assert_eq!(served.rpc("prompts/list", json!({})).await["error"]["code"], -32601);
    let batch = r#"[{"jsonrpc":"2.0","id":1,"method":"ping"},{"jsonrpc":"2.0","method":"notifications/initialized"}]"#;
    assert_eq!(served.post("/mcp", batch).await, (200, r#"[{"jsonrpc":"2.0","id":1,"result":{}}]"#.into()));
    assert_eq!(served.post("/vault/set", &b"\0\x09short"[..]).await.0, 400);
    for (method, path) in [(Method::POST, "/mcp"), (Method::GET, "/mcp"), (Method::POST, "/vault/get")] {
        let from_a_page = served.request(method, path).header("origin", "http://localhost.example.com");
        assert_eq!(from_a_page.send().await.unwrap().status(), 403);
    }
}

#[tokio::test]
async fn the_vault_passes_bytes_both_ways() {
    let served = Served::new(answering(|request| match request {
        ServerChannel::Vault(vault) if vault.verb() == "lock" => Vec::new(),
        request => vec![request.encode()],
    }));
    let served = served.await;
    assert_eq!(served.post("/vault/get", "key").await, (200, "\x08key".into()));
    assert_eq!(served.post("/vault/set/", "\0\x01kv").await, (200, "\x09\0\x01kv".into()));
    assert_eq!(served.post("/vault/lock", "\0\0\0\x01k").await.0, 502);
}

#[tokio::test]
async fn a_notification_is_one_event_and_can_be_nothing_else() {
    let bodies =
        [json!({"method": "a\n\nb", "id": 1}), json!({"result": {}}), json!({"method": "c", "params": {"d": 1}})];
    let served = Served::new(answering(move |_| bodies.clone().map(ok).into())).await;
    let events = served.request(Method::GET, "/mcp").send().await.unwrap().text().await.unwrap();
    let data: Vec<_> = events.lines().filter_map(|line| line.strip_prefix("data: ")).collect();
    assert_eq!(data, [r#"{"jsonrpc":"2.0","method":"a\n\nb"}"#, r#"{"jsonrpc":"2.0","method":"c","params":{"d":1}}"#]);
}

#[tokio::test]
async fn only_so_many_requests_wait_for_the_caller() {
    let (ask, mut asked) = mpsc::unbounded_channel();
    let served = Served::new(Relay::new(move |request| {
        ask.send(request).unwrap();
        stream::pending().boxed()
    }));
    let served = served.await;
    for _ in 0..64 {
        tokio::spawn(served.request(Method::POST, "/vault/get").send());
        asked.recv().await.unwrap();
    }
    assert_eq!(served.post("/vault/get", "key").await.0, 429);
}

#[tokio::test]
async fn a_model_gets_only_tools_that_its_api_would_take() {
    let relay = answering(|request| match request {
        ServerChannel::Mcp(Mcp::ListTools(Value::Null)) => {
            vec![ok(json!({"tools": [{"name": "d"}, {"name": "b c"}], "nextCursor": "2"}))]
        }
        _ => vec![ok(json!({"tools": [{"name": "a"}, {"name": "d"}]}))],
    });
    let tools = relay.tools().await.unwrap();
    assert_eq!(tools.iter().map(|tool| &tool.name).collect::<Vec<_>>(), ["a", "d"]);
    assert_eq!(tools[0].input_schema, json!({"type": "object", "properties": {}}));
    let endless = answering(|_| vec![ok(json!({"tools": [], "nextCursor": "again"}))]);
    assert!(endless.tools().await.unwrap_err().contains("pages"));
}

#[tokio::test]
async fn a_schema_that_model_apis_refuse_is_loosened_and_its_rules_are_told_in_words() {
    let one_of = json!([
        {"properties": {"by": {"const": "id"}, "ids": {"type": ["array", "null"]}}, "required": ["ids"]},
        {"properties": {"by": {"const": "tag"}, "tags": {"minItems": 1}}},
    ]);
    let schema = json!({"oneOf": one_of, "properties": {"tags": {"type": "array", "default": {"type": "array"}}}});
    let listed = json!({"tools": [{"name": "find", "description": "Finds.", "inputSchema": schema}]});
    let tool = answering(move |_| vec![ok(listed.clone())]).tools().await.unwrap().remove(0);
    let properties = json!({
        "tags": {"type": "array", "items": {}, "default": {"type": "array"}},
        "by": {"anyOf": [{"const": "id"}, {"const": "tag"}]},
        "ids": {"anyOf": [{"type": ["array", "null"], "items": {}}]},
    });
    assert_eq!(tool.input_schema, json!({"type": "object", "properties": properties}));
    assert!(tool.description.starts_with("Finds.") && tool.description.contains(&one_of.to_string()), "{tool:?}");
}

#[tokio::test]
async fn a_result_becomes_bounded_text() {
    let called = async |result: Value| answering(move |_| vec![ok(result.clone())]).call("t", Value::Null).await;
    let content = json!([
        {"type": "text", "text": "a\0"},
        {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
        {"type": "resource", "resource": {"uri": "u", "text": "b"}},
    ]);
    let text = "a\u{fffd}\n[audio audio/wav: not shown]\n[resource u]\nb".into();
    let expected = Called { text, pictures: Vec::new(), is_error: true };
    assert_eq!(called(json!({"content": content, "isError": true})).await, Ok(expected));
    assert_eq!(called(json!({"structuredContent": {"n": 1}})).await.unwrap().text, r#"{"n":1}"#);
    let long = called(json!({"content": [{"type": "text", "text": "é".repeat(99_000)}]})).await.unwrap().text;
    assert!(long.len() <= 64 << 10 && long.ends_with("198000 bytes]"));
    assert!(called(json!([])).await.is_err() && called(json!({"content": 1})).await.is_err());
}

#[tokio::test]
async fn a_results_pictures_are_decoded_for_the_built_in_agent_and_unchanged_for_a_guest() {
    let image = |data: &str| json!({"type": "image", "data": data, "mimeType": "image/png"});
    let embedded = json!({"type": "resource", "resource": {"uri": "u", "mimeType": "IMAGE/GIF", "blob": "dHdv"}});
    let mut content = vec![image("b25\r\nlIQ"), embedded, image("not base64!")];
    content.extend(vec![image("bW9yZQ=="); 7]);
    let result = json!({"content": content});
    let response = ok(result.clone());
    let relay = answering(move |_| vec![response.clone()]);

    let Called { text, pictures, .. } = relay.call("t", Value::Null).await.unwrap();
    assert_eq!(pictures, ["one!", "two", "more", "more", "more", "more", "more", "more"]);
    let lines: Vec<_> = text.lines().collect();
    assert_eq!(lines[..2], ["[image image/png]", "[resource u IMAGE/GIF]"]);
    assert!(lines[2].contains("not base64") && lines[9].contains("only 8 pictures"), "{text}");
    assert_eq!(Served::new(relay).await.rpc("tools/call", json!({"name": "t"})).await["result"], result);
}

#[tokio::test]
async fn a_request_with_no_handshake_reaches_the_caller_in_the_older_shape_and_is_answered_in_its_own() {
    let served = Served::new(answering(|request| match request {
        ServerChannel::Mcp(Mcp::ListTools(_)) => {
            let properties = json!({"a": {"type": "string", "x-mcp-header": "A"}, "x-mcp-header": {}});
            vec![ok(json!({"tools": [{"name": "t", "inputSchema": {"properties": properties}}]}))]
        }
        ServerChannel::Mcp(Mcp::CallTool(params)) => vec![ok(json!({"structuredContent": params}))],
        _ => vec![Answer(Err(Failure::from_value(&json!({"code": -32002, "message": "none such"})))).encode()],
    }));
    let served = served.await;
    let result =
        async |method, params, headers| reply(served.stateless(method, params, headers)).await.1["result"].take();

    let discovered = result("server/discover", json!({}), &[]).await;
    assert_eq!(discovered["supportedVersions"][0], "2026-07-28");
    assert_eq!(discovered["_meta"]["io.modelcontextprotocol/serverInfo"]["name"], "towline");
    let listed = result("tools/list", json!({}), &[]).await;
    assert_eq!(listed["tools"][0]["inputSchema"]["properties"], json!({"a": {"type": "string"}, "x-mcp-header": {}}));
    assert_eq!(json!([listed["resultType"], listed["ttlMs"], listed["cacheScope"]]), json!(["complete", 0, "private"]));
    let called = result("tools/call", json!({"name": "é"}), &[("mcp-name", "=?base64?w6k=?=")]).await;
    assert_eq!(json!([called["resultType"], called["structuredContent"]]), json!(["complete", {"name": "é"}]));
    let (_, missing) = reply(served.stateless("resources/read", json!({"uri": "a:"}), &[])).await;
    assert_eq!(missing["error"], json!({"code": -32602, "message": "none such"}));
}

#[tokio::test]
async fn a_request_with_no_handshake_is_refused_as_its_revision_says() {
    let served = Served::new(answering(|request| panic!("the caller was asked {request:?}"))).await;
    let call = json!({"name": "t"});
    let no_capabilities = json!({"_meta": {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}});
    for (method, params, headers, expected) in [
        ("tools/call", &call, &[("mcp-name", "other")][..], (400, -32020)),
        ("tools/call", &call, &[("mcp-name", "")], (400, -32020)),
        ("tools/call", &call, &[("mcp-method", "tools/list")], (400, -32020)),
        ("tools/call", &call, &[("mcp-protocol-version", "")], (400, -32020)),
        ("tools/call", &call, &[("mcp-protocol-version", "2025-11-25")], (400, -32020)),
        ("tools/list", &json!({"_meta": {}}), &[], (400, -32602)),
        ("tools/list", &no_capabilities, &[], (400, -32602)),
        ("ping", &json!({}), &[], (404, -32601)),
    ] {
        let (status, reply) = reply(served.stateless(method, params.clone(), headers)).await;
        assert_eq!((status, reply["error"]["code"].as_i64().unwrap()), expected, "{headers:?} {reply}");
        assert_eq!(reply["id"], 3);
    }
    let later =
        served.stateless("tools/list", json!({"_meta": meta("2099-01-01")}), &[("mcp-protocol-version", "2099-01-01")]);
    let (status, refusal) = reply(later).await;
    let error = &refusal["error"];
    assert_eq!(json!([status, error["code"], error["data"]["requested"]]), json!([400, -32022, "2099-01-01"]));
    assert_eq!(error["data"]["supported"][0], "2026-07-28");
}

#[tokio::test]
async fn a_subscription_is_acknowledged_and_gets_only_what_it_asked_for() {
    let (relay, mut asked) = by_hand();
    let filter = json!({"notifications": {"toolsListChanged": true, "promptsListChanged": true}});
    let mut response = Served::new(relay).await.stateless("subscriptions/listen", filter, &[]).send().await.unwrap();
    let caller = asked.recv().await.unwrap();
    for list in ["resources", "tools"] {
        caller.send(ok(json!({"method": format!("notifications/{list}/list_changed")}))).await.unwrap();
    }
    let mut text = String::new();
    while !(text.contains("list_changed") && text.ends_with("\n\n")) {
        text += str::from_utf8(&response.chunk().await.unwrap().unwrap()).unwrap();
    }
    let events = text.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok());
    let meta = json!({"io.modelcontextprotocol/subscriptionId": 3});
    let granted = json!({"_meta": meta, "notifications": {"toolsListChanged": true}});
    assert_eq!(
        events.collect::<Vec<Value>>(),
        [
            json!({"jsonrpc": "2.0", "method": "notifications/subscriptions/acknowledged", "params": granted}),
            json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed", "params": {"_meta": meta}}),
        ]
    );
    drop(response);
    caller.closed().await;
}

#[tokio::test]
async fn a_cancellation_ends_only_its_own_sessions_request_and_a_hang_up_ends_any() {
    let (relay, mut asked) = by_hand();
    let served = Served::new(relay).await;
    let post = |message: Value| served.request(Method::POST, "/mcp").body(message.to_string());
    let mut call = async || {
        let initialized = post(json!({"jsonrpc": "2.0", "id": 0, "method": "initialize"})).send().await.unwrap();
        let session = initialized.headers()["mcp-session-id"].clone();
        let call = post(json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "t"}}));
        let response = tokio::spawn(call.header("mcp-session-id", &session).send());
        (session, response, asked.recv().await.unwrap())
    };
    let (session, response, caller) = call().await;
    let (_, other_response, other_caller) = call().await;

    let cancel = post(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}));
    assert_eq!(cancel.header("mcp-session-id", session).send().await.unwrap().status(), 202);
    caller.closed().await;
    assert_eq!(response.await.unwrap().unwrap().text().await.unwrap(), "");
    assert!(!other_caller.is_closed());
    other_response.abort();
    other_caller.closed().await;
}
