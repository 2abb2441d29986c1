//! Real processes and sockets, asked as the channels ask.

use std::net::Ipv4Addr;
use std::process::Stdio;
use std::time::Duration;

use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::time::timeout;
use towline_mcp::Servers;
use towline_relay::Relay;
use towline_testkit::{Sleeper, mcp_program, real_mcp_server, small_mcp_server};
use towline_wire::Answer;
use towline_wire::channel::{Mcp, ServerChannel};

const WAIT_MAX: Duration = Duration::from_secs(120);

async fn start_text(text: &str) -> Result<Servers, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    Servers::start(file.path()).await.map_err(|error| error.to_string())
}

async fn start(servers: Value) -> Result<Servers, String> {
    start_text(&json!({ "mcpServers": servers }).to_string()).await
}

/// The result, or the error.
fn value(Answer(answer): Answer) -> Value {
    serde_json::from_slice(&answer.unwrap_or_else(|error| error.as_json().to_owned().into())).unwrap()
}

async fn ask(servers: &Servers, request: Mcp) -> Value {
    value(servers.answerer()(request).next().await.unwrap())
}

async fn call(servers: &Servers, name: &str, arguments: Value) -> Value {
    ask(servers, Mcp::CallTool(json!({ "name": name, "arguments": arguments }))).await
}

async fn names(servers: &Servers) -> Vec<String> {
    let listed = ask(servers, Mcp::ListTools(Value::Null)).await;
    listed["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
}

/// Greets nobody with this tool, gives that up once the server has the call, and waits until the server has heard so.
/// `heard` has that server's notifications.
async fn assert_cancels(heard: &Servers, servers: &Servers, tool: &str) {
    let mut changes = heard.answerer()(Mcp::Notifications).map(|change| value(change)["method"].take());
    tokio::select! {
        answer = call(servers, tool, json!({"who": "nobody"})) => panic!("it answered {answer}"),
        change = timeout(WAIT_MAX, changes.next()) => assert_eq!(change.unwrap().unwrap(), "notifications/resources/list_changed"),
    }
    assert_eq!(timeout(WAIT_MAX, changes.next()).await.unwrap().unwrap(), "notifications/tools/list_changed");
}

/// Offers them as a sandbox's `/mcp` does, behind the header `X-Key: open-sesame`.
async fn over_http(servers: &Servers) -> String {
    over_http_refusing(servers, |_| None).await
}

/// `refusal` is asked with each request's `MCP-Protocol-Version`.
async fn over_http_refusing(servers: &Servers, refusal: fn(&str) -> Option<StatusCode>) -> String {
    let answer = servers.answerer();
    let relay = Relay::new(move |request| {
        let ServerChannel::Mcp(request) = request else { panic!("only MCP is asked") };
        answer(request).map(|answer| answer.encode()).boxed()
    });
    let guard = from_fn(move |request: axum::extract::Request, next: Next| async move {
        let version = request.headers().get("mcp-protocol-version").map_or("", |version| version.to_str().unwrap());
        let has_key = request.headers().get("x-key").is_some_and(|key| key == "open-sesame");
        match refusal(version) {
            _ if !has_key => (StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer")]).into_response(),
            Some(status) => status.into_response(),
            None => next.run(request).await,
        }
    });
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, relay.router().layer(guard)).into_future());
    url
}

#[tokio::test]
async fn several_servers_answer_as_one_and_outlive_each_other() {
    let servers = start(json!({"en": small_mcp_server("Hello"), "my fr": small_mcp_server("Salut")})).await.unwrap();
    assert_eq!(servers.summary(), [("en".into(), 3), ("my fr".into(), 3)]);
    assert_eq!(names(&servers).await[..4], ["en__die", "en__greet", "en__grow", "my_fr__die"]);
    assert_eq!(call(&servers, "my_fr__greet", json!({"who": "Ada"})).await["content"][0]["text"], "Salut, Ada");
    assert_eq!(call(&servers, "greet", json!({})).await["code"], -32602);
    assert_eq!(call(&servers, "en__greet", json!([])).await["code"], -32602);

    assert_eq!(ask(&servers, Mcp::ListResources(Value::Null)).await["resources"][1]["uri"], "note://Salut");
    assert_eq!(ask(&servers, Mcp::ReadResource(json!({"uri": "note://Salut"}))).await["contents"][0]["text"], "Salut");

    assert!(call(&servers, "en__die", Value::Null).await["message"].as_str().unwrap().contains("\"en\" has ended"));
    assert_eq!(names(&servers).await.len(), 6);
    assert_eq!(call(&servers, "my_fr__greet", json!({"who": "Bo"})).await["content"][0]["text"], "Salut, Bo");
}

#[tokio::test]
async fn a_change_of_tools_is_passed_on_and_so_is_a_servers_own_error() {
    let servers = start(json!({"s": small_mcp_server("Hello")})).await.unwrap();
    let mut notifications = servers.answerer()(Mcp::Notifications);
    call(&servers, "s__grow", Value::Null).await;
    assert_eq!(value(notifications.next().await.unwrap()), json!({"method": "notifications/tools/list_changed"}));
    assert_eq!(names(&servers).await[3], "s__grown");
    assert_eq!(call(&servers, "s__grown", Value::Null).await, json!({"code": -32001, "message": "not yet ripe"}));
}

#[tokio::test]
async fn a_file_is_taken_as_editors_write_it() {
    let mut server = small_mcp_server("${TOWLINE_TEST_UNSET:-Hi}");
    server["autoApprove"] = json!([]);
    let text = format!(
        "\u{feff}{{\r\n// mine\r\n\"servers\": {{\"a\": {server},\r\n\"b\": {{\"command\": \"missing\", \"disabled\": true}},}}}}\r\n"
    );
    let servers = start_text(&text).await.unwrap();
    assert_eq!(call(&servers, "a__greet", json!({"who": "Ada"})).await["content"][0]["text"], "Hi, Ada");
}

#[tokio::test]
async fn each_fault_names_its_cause_and_no_secret() {
    for (text, cause) in [("{", "not JSON"), ("", "mcpServers"), ("[]", "mcpServers")] {
        let error = start_text(text).await.unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    let dying =
        json!({"command": "sh", "args": ["-c", "echo bad key $API_KEY >&2; exit 3"], "env": {"API_KEY": "hunter22"}});
    for (server, cause) in [
        (json!({}), "needs a \"command\""),
        (json!({"command": "sh", "args": "--key hunter22"}), "list of strings"),
        (json!({"command": "${TOWLINE_TEST_UNSET}"}), "\"TOWLINE_TEST_UNSET\" is not set"),
        (json!({"type": "sse", "url": "http://127.0.0.1/sse"}), "use \"stdio\" or \"http\""),
        (json!({"url": "hunter22"}), "http://"),
        (json!({"command": "no-such-program"}), "cannot run \"no-such-program\""),
        (json!({"command": "sh", "cwd": "/no/such"}), "not a folder"),
        (dying, "(exit status: 3)\nIts last messages:\nbad key [hidden]"),
    ] {
        let error = start(json!({"mine": server})).await.unwrap_err();
        assert!(error.contains("\"mine\"") && error.contains(cause) && !error.contains("hunter22"), "{error}");
    }
}

#[tokio::test]
async fn a_servers_children_end_with_it() {
    for politely in [true, false] {
        let sleeper = Sleeper::unique();
        let mut server = small_mcp_server("Hello");
        server["args"][1] = format!("{} & {}", sleeper.command(), server["args"][1].as_str().unwrap()).into();
        let servers = start(json!({"s": server})).await.unwrap();
        sleeper.started().await;
        if politely {
            servers.close().await
        } else {
            drop(servers)
        }
        sleeper.ended().await;
    }
}

#[tokio::test]
async fn a_server_at_a_url_gets_its_headers() {
    let inner = start(json!({"s": small_mcp_server("Hello")})).await.unwrap();
    let url = over_http(&inner).await;
    let error = start(json!({"web": {"url": url}})).await.unwrap_err();
    assert!(error.contains("wants a login"), "{error}");
    let outer = start(json!({"web": {"type": "http", "url": url, "headers": {"X-Key": "open-sesame"}}})).await.unwrap();
    assert_eq!(call(&outer, "web__s__greet", json!({"who": "Ada"})).await["content"][0]["text"], "Hello, Ada");
}

#[tokio::test]
async fn a_call_that_is_given_up_is_cancelled_at_a_program_and_at_a_url_of_either_revision() {
    let inner = start(json!({"s": small_mcp_server("Hello")})).await.unwrap();
    assert_cancels(&inner, &inner, "s__greet").await;

    let refusals: [fn(&str) -> Option<StatusCode>; 3] = [
        |version| (version != "2026-07-28").then_some(StatusCode::BAD_REQUEST),
        |version| (version == "2026-07-28").then_some(StatusCode::BAD_REQUEST),
        |version| (version == "2026-07-28").then_some(StatusCode::INTERNAL_SERVER_ERROR),
    ];
    for refusal in refusals {
        let url = over_http_refusing(&inner, refusal).await;
        let outer = start(json!({"web": {"url": url, "headers": {"X-Key": "open-sesame"}}})).await.unwrap();
        let greeting = json!({"content": [{"type": "text", "text": "Hello, Ada"}]});
        assert_eq!(call(&outer, "web__s__greet", json!({"who": "Ada"})).await, greeting);
        assert_cancels(&inner, &outer, "web__s__greet").await;
    }
}

#[tokio::test]
async fn the_list_of_tools_keeps_its_bytes_when_a_server_shuffles_it() {
    let script = r#"
        reply() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$(echo "$line" | sed 's/.*"id":\([0-9]*\).*/\1/')" "$1"; }
        tool() { printf '{"name":"%s","inputSchema":{"type":"object","properties":{"%s":{},"%s":{}}}}' $1 $x $y; }
        x=a y=b
        while read -r line; do
            case $line in
            *'"initialize"'*) reply '{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}' ;;
            *tools/list*) reply '{"tools":['"$(tool $x),$(tool $y)"']}'; z=$x x=$y y=$z ;;
            esac
        done"#;
    let servers = start(json!({"s": {"command": "sh", "args": ["-c", script]}})).await.unwrap();
    let listed = async || ask(&servers, Mcp::ListTools(Value::Null)).await.to_string();
    assert_eq!(listed().await, listed().await);
    assert_eq!(names(&servers).await, ["s__a", "s__b"]);
}

#[tokio::test]
#[ignore = "needs Node.js and `npm ci --prefix tests/mcp`"]
async fn a_server_of_the_sdk_with_no_handshake_works_as_a_program_and_at_a_url() {
    let program = mcp_program("server.mjs");
    let mut listening =
        Command::new("node").arg(&program).arg("http").stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let url = BufReader::new(listening.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    for server in [json!({"command": "node", "args": [program]}), json!({"url": url})] {
        let servers = start(json!({"s": server})).await.unwrap();
        let text = |text: &str| json!({"content": [{"type": "text", "text": text}]});
        assert_eq!(names(&servers).await, ["s__greet", "s__later", "s__primes"]);
        assert_eq!(call(&servers, "s__greet", json!({"who": "Zoë"})).await, text("Hello, Zoë"));
        assert_eq!(call(&servers, "s__later", Value::Null).await, text("resumed from halfway"));
        assert_eq!(call(&servers, "s__primes", Value::Null).await, text("[2,3]"));
        assert_eq!(ask(&servers, Mcp::ListTools(Value::Null)).await["tools"][2].get("outputSchema"), None);
        let note = ask(&servers, Mcp::ReadResource(json!({"uri": "note://one"}))).await;
        assert_eq!(note, json!({"contents": [{"uri": "note://one", "text": "noted"}]}));
        assert_cancels(&servers, &servers, "s__greet").await;
    }
}

#[tokio::test]
#[ignore = "needs Node.js and `npm ci --prefix tests/mcp`"]
async fn the_sdks_client_calls_and_cancels_through_the_relay_in_either_revision() {
    let servers = start(json!({"s": small_mcp_server("Hello")})).await.unwrap();
    let url = over_http(&servers).await;
    for (mode, version) in [("auto", "2026-07-28"), ("legacy", "2025-11-25")] {
        let ran = Command::new("node").arg(mcp_program("client.mjs")).args([&url, mode]).kill_on_drop(true).output();
        let ran = timeout(WAIT_MAX, ran).await.unwrap().unwrap();
        assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
        let tools = ["s__die", "s__greet", "s__grow"];
        let expected = json!({"version": version, "tools": tools, "greeting": "Hello, Ada", "note": "Hello"});
        assert_eq!(serde_json::from_slice::<Value>(&ran.stdout).unwrap(), expected);
    }
}

#[tokio::test]
#[ignore = "needs Node.js and `npm ci --prefix tests/mcp`"]
async fn a_real_server_serves_tools_and_resources_through_the_relay() {
    let inner = start(json!({"all": real_mcp_server()})).await.unwrap();
    let servers = start(json!({"web": {"url": over_http(&inner).await, "headers": {"X-Key": "open-sesame"}}}));
    let servers = servers.await.unwrap();
    assert_eq!(
        call(&servers, "web__all__echo", json!({"message": "é\n😀"})).await["content"][0]["text"],
        "Echo: é\n😀"
    );
    assert_eq!(call(&servers, "web__all__echo", json!({})).await["isError"], true);
    assert_eq!(call(&servers, "web__all__get-tiny-image", json!({})).await["content"][1]["mimeType"], "image/png");
    let variables = call(&servers, "web__all__get-env", json!({})).await.to_string();
    assert!(variables.contains("PATH") && !variables.contains("CARGO_PKG_NAME"), "{variables}");
    let uri = ask(&servers, Mcp::ListResources(Value::Null)).await["resources"][0]["uri"].take();
    assert_eq!(
        ask(&servers, Mcp::ReadResource(json!({"uri": uri}))).await["contents"][0]["uri"],
        uri.as_str().unwrap()
    );
}
