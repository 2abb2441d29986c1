//! The caller's MCP servers and vault, as a sandbox's programs and the built-in agent reach them.

use futures_util::{StreamExt, stream};
use serde_json::json;
use towline_client::Connection;
use towline_client::wire::Answer;
use towline_client::wire::channel::Mcp;
use towline_client::wire::endpoint::Attach;
use towline_mcp::Servers;
use towline_testkit::{Reply, small_mcp_server};

use crate::rig::{Inside, Rig, Wire, assert_says, http_command, soon};

/// Has one tool, `greet`, which answers with `greeting` and its arguments.
async fn greeter(rig: &Rig, greeting: &'static str) -> Connection {
    rig.connect().await.unwrap().serving_mcp(move |request| {
        let result = match request {
            Mcp::CallTool(call) => {
                json!({"content": [{"type": "text", "text": format!("{greeting} {}", call["arguments"])}]})
            }
            _ => json!({"tools": [{"name": "greet", "inputSchema": {"type": "object"}}]}),
        };
        stream::iter([Answer(Ok(result.to_string().into()))])
    })
}

fn rpc(method: &str, params: serde_json::Value) -> String {
    http_command(80, "POST /mcp", json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params}).to_string())
}

#[tokio::test]
async fn a_request_from_inside_opens_its_server_channel_and_gets_the_answer() {
    let rig = Rig::new().await;
    let mut wire = Wire::new(&rig).await;
    let inside = rig.attach(wire.run(1, json!({"network": "none"})).await).await.unwrap();
    let vault = |verb, body| http_command(80, &format!("POST /vault/{verb}"), body);
    let cases = [
        (vault("get", "key"), "\x08key", Some("\0secret"), ["200 OK", "secret"]),
        (vault("set", "\0\x01kv"), "\x09\0\x01kv", Some("\x01full"), ["200 OK", "full"]),
        (vault("delete", "key"), "\x0akey", None, ["502", "no caller"]),
        (vault("lock", "\0\0\0\x05key"), "\x0b\0\0\0\x05key", Some("\x01held"), ["200 OK", "held"]),
        (
            rpc("tools/call", json!({"name": "a"})),
            "\x0f{\"name\":\"a\"}",
            Some("\0{\"content\":[]}"),
            ["200 OK", r#""result":{"content":[]}"#],
        ),
        (
            rpc("resources/read", json!({"uri": "a:"})),
            "\x10{\"uri\":\"a:\"}",
            Some("\x01{\"code\":-5,\"message\":\"gone\"}"),
            ["\"error\"", "gone"],
        ),
    ];
    for (command, request, response, expected) in cases {
        let caller = async {
            let (channel, asked) = wire.skip_to(4, 1).await;
            assert_eq!(asked, request.as_bytes());
            if let Some(response) = response {
                wire.send(5, 1, channel, response).await;
            }
            wire.send(6, 1, channel, "").await;
        };
        assert_says(tokio::join!(inside.sh(&command), caller).0, &expected);
    }
}

#[tokio::test]
async fn a_client_that_knows_only_the_nine_channels_is_never_asked() {
    let rig = Rig::new().await;
    let mut wire = Wire::new(&rig).await;
    let attached = rig.attach(wire.run(1, json!({"agent": {}})).await).await.unwrap();
    attached.chunks("go").await.unwrap();
    wire.assert_quiet().await;
}

#[tokio::test]
async fn a_hosted_agent_and_its_programs_use_the_tools_of_the_newest_attach() {
    let rig = Rig::new().await;
    let id = rig.begin(json!({"task": "task", "agent": {"mcp": true}})).await;
    let attach = Attach::new(id).with_mcp();
    let _older = soon(greeter(&rig, "hello").await.attach(&attach)).await.unwrap();
    rig.completes(id).await;
    let greetings = async || {
        let by_program = rpc("tools/call", json!({"name": "greet", "arguments": {"who": "Bob"}}));
        rig.model.script(Reply::new().tool("greet", json!({"who": "Ada"})).bash(by_program));
        rig.queue(id, "greet them").await;
        rig.completes(id).await;
        rig.results(id).await.last_chunk::<2>().unwrap().concat()
    };
    let newer = soon(greeter(&rig, "ahoy").await.attach(&attach)).await.unwrap();
    assert_says(greetings().await, &[r#"ahoy {"who":"Ada"}"#, "ahoy", "Bob"]);
    soon(newer.stop()).await;
    assert_says(greetings().await, &[r#"hello {"who":"Ada"}"#, "hello", "Bob"]);
}

#[tokio::test]
async fn a_stop_cancels_the_call_at_the_callers_server_and_so_does_a_programs_hang_up() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!({"mcpServers": {"s": small_mcp_server("Hello")}}).to_string()).unwrap();
    let servers = Servers::start(file.path()).await.unwrap();
    let mut changes = servers.answerer()(Mcp::Notifications);
    let mut changed =
        async |list| assert_says(str::from_utf8(&soon(changes.next()).await.unwrap().0.unwrap()).unwrap(), &[list]);

    let rig = Rig::new().await;
    let nobody = json!({"who": "nobody"});
    rig.model.script(Reply::new().tool("s__greet", nobody.clone()));
    let id = rig.begin(json!({"task": "task", "agent": {"mcp": true}})).await;
    let connection = rig.connect().await.unwrap().serving_mcp(servers.answerer());
    let _attached = soon(connection.attach(&Attach::new(id).with_mcp())).await.unwrap();
    changed("resources").await;
    rig.stop(id).await.unwrap();
    changed("tools").await;

    rig.model.script(Reply::new().bash(rpc("tools/call", json!({"name": "s__greet", "arguments": nobody}))));
    rig.queue(id, "call it from a program").await;
    changed("resources").await;
    rig.stop(id).await.unwrap();
    changed("tools").await;
}
