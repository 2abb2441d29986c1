//! `--mcp`.

use serde_json::{Value, json};
use towline_testkit::{Reply, real_mcp_server, small_mcp_server};

use crate::world::World;

fn write_servers(world: &World, servers: Value) {
    std::fs::write(
        world.outside("mcp.json"),
        format!("\u{feff}{:#}", json!({"mcpServers": servers})).replace('\n', "\r\n"),
    )
    .unwrap();
}

#[tokio::test]
async fn the_agent_calls_the_callers_tools_across_a_restart_of_the_server() {
    let world = World::new().await;
    write_servers(&world, json!({"mine": small_mcp_server("Hello")}));
    world.model.script(Reply::new().tool("mine__greet", json!({"who": "Ada"})));
    let ran = world.run(&["run", "--mcp", "../mcp.json", "greet her"]).await;
    ran.ok().notes(&["mine (3 tools)"]).prints(&["✓ mine: greet who=\"Ada\"", "\n  Hello, Ada"]);
    assert!(world.model.request(0).await.body["tools"].to_string().contains("mine__grow"));
    assert_eq!(world.model.request(1).await.tool_results(), ["Hello, Ada"]);

    let id = world.only_agent().await["id"].as_str().unwrap().to_owned();
    world.model.script(Reply::new().bash("sleep 600"));
    world.model.script(Reply::new().tool("mine__greet", json!({"who": "Bo"})));
    world.run(&["send", &id, "again"]).await.ok();
    let mut view = world.spawn(&["attach", &id, "--mcp", "../mcp.json"]);
    view.until("$ sleep 600").await;
    world.run(&["serve", "--stop"]).await.ok();
    view.end().await.ok().prints(&["Hello, Bo"]);
}

#[tokio::test]
async fn a_started_agent_gets_its_tools_from_an_attach_and_a_bad_file_starts_none() {
    let world = World::new().await;
    write_servers(&world, json!({"mine": {"command": "no-such-program"}}));
    world.run(&["run", "--mcp", "../mcp.json", "go"]).await.exits(1).notes(&["\"mine\" did not start"]);
    world.run(&["run", "--mcp", "missing.json", "go"]).await.exits(1).notes(&["missing.json"]);
    world.run(&["start", "--mcp", "../mcp.json", "go"]).await.exits(1).notes(&["towline attach"]);
    world.run(&["start", "--postgres", "postgres://a:b@127.0.0.1/c", "go"]).await.exits(1).notes(&["towline attach"]);
    assert_eq!(world.run(&["ls", "--quiet"]).await.ok().out, "");

    write_servers(&world, json!({"mine": small_mcp_server("Hello")}));
    world.model.script(Reply::new().tool("mine__die", json!({})));
    let id = world.run(&["start", "--mcp", "go"]).await.ok().out.trim().to_owned();
    world.run(&["attach", &id, "--mcp", "../mcp.json"]).await.ok().prints(&["✗ mine: die", "\"mine\" has ended"]);
}

#[tokio::test]
#[ignore = "needs Node.js and `npm ci --prefix tests/mcp`"]
async fn the_agent_and_its_programs_use_a_real_server() {
    let world = World::new().await;
    write_servers(&world, json!({"all": real_mcp_server()}));
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "all__get-sum", "arguments": {"a": 40, "b": 2}}});
    let post = format!("fetch('http://127.0.0.1/mcp', {{method: 'POST', body: JSON.stringify({call})}})");
    world.write("ask.js", post + ".then(answer => answer.text()).then(console.log)");
    world.model.script(Reply::new().tool("all__echo", json!({"message": "hi"})).bash("node ask.js"));
    world.run(&["run", "--mcp", "../mcp.json", "go"]).await.ok().prints(&["✓ all: echo", "Echo: hi", " is 42"]);
}
