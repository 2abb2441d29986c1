//! `acp`.

mod client;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use towline_testkit::{Reply, mcp_program, small_mcp_server};

use self::client::{Editor, text};
use crate::world::{Running, World, holds_in_order};

#[track_caller]
fn assert_holds(whole: &str, texts: &[&str]) {
    assert!(holds_in_order(whole, texts), "expected {texts:?} in:\n{whole}");
}

fn picture() -> String {
    let mut png = std::io::Cursor::new(Vec::new());
    image::RgbImage::new(8, 8).write_to(&mut png, image::ImageFormat::Png).unwrap();
    STANDARD.encode(png.into_inner())
}

fn greeter(greeting: &str) -> Value {
    let server = small_mcp_server(greeting);
    json!({"name": "mine", "command": "sh", "args": server["args"], "env": [{"name": "GREETING", "value": greeting}]})
}

/// A turn that has each kind of update, and ends with a question.
fn script_rich_turn(world: &World) {
    let plan = json!({"steps": [{"text": "Edit", "status": "in_progress"}]});
    let first = Reply::new().reasoning("Hmm", "signed").text("On it.").tool("plan", plan);
    world.model.script(first.tool("read_file", json!({"path": "a.txt", "offset": 1})));
    let edit = json!({"path": "/workspace/a.txt", "old": "one", "new": "two"});
    world.model.script(Reply::new().tool("edit_file", edit).bash("echo oops; exit 3").usage(500, 20));
    world.model.script(Reply::new().tool("ask", json!({"question": "More?", "choices": ["yes", "no"]})));
}

#[tokio::test]
async fn a_turn_is_shown_with_the_editors_paths_and_its_work_arrives_only_by_apply() {
    let world = World::new().await;
    let mut editor = Editor::open(&world, &[], json!([])).await;
    script_rich_turn(&world);
    let uri = format!("file://{}", world.path("a.txt").display());
    let prompt = json!([
        {"type": "text", "text": "Change"},
        {"type": "resource_link", "name": "a.txt", "uri": uri},
        {"type": "resource", "resource": {"uri": format!("{uri}#L1:1"), "text": "unsaved words"}},
        {"type": "resource", "resource": {"uri": "file:///else/long%20one.txt", "text": "long ".repeat(2000)}},
        {"type": "image", "mimeType": "image/png", "data": picture()},
    ]);
    let id = editor.begin(prompt).await;
    assert_eq!(editor.answer(id).await["stopReason"], "end_turn");
    let heard = world.model.request(0).await;
    assert_holds(&heard.user_text(), &["Change /workspace/a.txt /workspace/a.txt#L1:1", "unsaved words", "long long"]);
    assert_eq!(heard.pictures().len(), 1);

    assert_holds(&editor.said(), &["a copy of repo", "On it.", "More?\n\n1. yes\n2. no"]);
    assert_eq!([editor.chunks("agent_thought_chunk"), editor.chunks("user_message_chunk")], ["Hmm", ""]);
    assert_eq!(editor.all("plan")[0]["entries"][0]["status"], "in_progress");
    let [read, edit, command] = editor.calls()[..] else { panic!("{:#?}", editor.calls()) };
    assert_eq!(json!([read["kind"], read["locations"]]), json!(["read", [{"path": world.path("a.txt"), "line": 1}]]));
    let diff = json!({"type": "diff", "path": world.path("a.txt"), "oldText": "one", "newText": "two"});
    assert_eq!(json!([edit["status"], edit["content"]]), json!(["completed", [diff]]));
    assert_eq!([&command["kind"], &command["status"]], ["execute", "failed"]);
    assert_holds(&command["content"].to_string(), &["oops", "Exit code 3"]);

    world.model.script(Reply::new().text("Done."));
    assert_holds(&editor.prompt("no").await, &["Done.\n\n> ", "1 file (+1 −1)", "/apply"]);
    assert_holds(&editor.prompt("/diff a.txt").await, &["```diff", "-one\n+two"]);
    assert_holds(&editor.prompt("/diff b.txt").await, &["No changes at b.txt"]);
    assert_holds(&editor.prompt("/help").await, &["`/apply [--conflicts]", "`/sync`"]);
    assert_holds(&editor.prompt("/model high").await, &["Effort: high"]);
    assert_holds(&editor.refusal("/apply #a.txt").await, &["#a.txt"]);
    let id = editor
        .begin(json!([{"type": "text", "text": "/apply "}, {"type": "resource_link", "name": "b", "uri": uri}]))
        .await;
    assert_holds(&editor.answer(id).await.to_string(), &["not as mentions"]);
    assert_eq!(world.read("a.txt"), "one\n");
    world.write("a.txt", "mine\n");
    assert_holds(&editor.refusal("/apply").await, &["a.txt", "/apply --conflicts", "/sync"]);
    world.write("a.txt", "one\n");
    assert_holds(&editor.prompt("/apply").await, &["a.txt", "Applied"]);
    assert_eq!(world.read("a.txt"), "two\n");
    assert_eq!(world.model.answered(), 4);
    assert_eq!(world.only_agent().await["attention"], Value::Null);
}

#[tokio::test]
async fn the_users_edits_reach_the_agent_before_a_prompt_and_a_turn_can_be_undone() {
    let world = World::after("").await;
    let mut editor = Editor::open(&world, &["--model", "shell"], json!([])).await;
    assert_holds(&editor.refusal("/apply").await, &["no agent yet"]);
    editor.prompt("echo first >first").await;
    assert!(!editor.prompt("true").await.contains("Synced"));
    world.write("a.txt", "edited\n");
    assert_holds(&editor.prompt("cp a.txt second").await, &["Synced 1 changed file", "2 files"]);
    editor.prompt("/apply").await;
    assert_eq!(world.read("second"), "edited\n");
    assert_holds(&editor.prompt("/undo").await, &["Undid the last turn", "cp a.txt second"]);
    editor.prompt("/apply").await;
    assert!(world.path("first").exists() && !world.path("second").exists());

    world.sh("git switch -qc other; echo other >a.txt");
    assert_holds(&editor.prompt("cp a.txt third").await, &["another tree or branch"]);
    assert_holds(&editor.prompt("/diff third").await, &["+edited"]);
    assert_holds(&editor.prompt("/sync").await, &["Synced"]);
    editor.prompt("cp a.txt third").await;
    assert_holds(&editor.prompt("/diff third").await, &["+other"]);
}

#[tokio::test]
async fn a_turn_is_steered_and_cancelled_and_a_failure_says_what_to_do() {
    let world = World::new().await;
    let mut editor = Editor::open(&world, &[], json!([])).await;
    let meta = json!({"steering": {"idleBehavior": "promptRequired"}});
    let steer = json!({"sessionId": editor.session, "prompt": text("by extension"), "_meta": meta});
    assert_eq!(editor.call("_session/steering", steer.clone()).await["outcome"], "promptRequired");

    let gate = world.hold_next_reply();
    let first = editor.begin(text("the task")).await;
    editor.until("Working").await;
    let second = editor.begin(text("by prompt")).await;
    assert_eq!(editor.call("_session/steering", steer).await["outcome"], "injected");
    world.model.script(Reply::new().text("Heard."));
    gate.open();
    for id in [first, second] {
        assert_eq!(editor.answer(id).await["stopReason"], "end_turn");
        assert_holds(&editor.said(), &["Working\nFinished", "Heard."]);
    }
    assert_holds(&world.model.request(1).await.user_text(), &["the task", "by prompt", "by extension"]);

    world.model.script(Reply::new().bash("echo be''gun; sleep 600"));
    let id = editor.begin(text("wait")).await;
    editor.until("begun").await;
    editor.cancel().await;
    assert_eq!(editor.answer(id).await["stopReason"], "cancelled");
    assert_eq!(editor.calls()[0]["status"], "failed");

    world.model.script(Reply::status(401));
    assert_holds(&editor.refusal("again").await, &["401", "/resume"]);
    let choice = json!({"sessionId": editor.session, "configId": "model", "value": "openai/other"});
    assert_eq!(
        editor.call("session/set_config_option", choice).await["configOptions"][0]["currentValue"],
        "openai/other"
    );
    world.model.script(Reply::new().text("Mended."));
    assert_holds(&editor.prompt("/resume").await, &["Mended."]);
    assert_eq!(world.model.request(4).await.body["model"], "other");
}

#[tokio::test]
async fn a_session_outlives_the_editor_and_the_server_with_nothing_lost_or_doubled() {
    let world = World::new().await;
    let mut editor = Editor::open(&world, &[], json!([])).await;
    let session = editor.session.clone();
    let gate = world.hold_next_reply();
    editor.begin(text("the task")).await;
    editor.until("Working").await;
    editor.close().await;

    let mut editor = Editor::load(&world, &session, json!([])).await;
    assert_eq!(editor.chunks("user_message_chunk"), "the task");
    gate.open();
    editor.until("Finished").await;
    assert_eq!(editor.said(), "Working\nFinished");

    world.model.script(Reply::new().text("Before.").bash("echo be''gun; sleep 600"));
    world.model.script(Reply::new().text("After."));
    let id = editor.begin(text("second")).await;
    editor.until("begun").await;
    world.run(&["serve", "--stop"]).await.ok();
    assert_eq!(editor.answer(id).await["stopReason"], "end_turn");
    world.run(&["serve", "--stop"]).await.ok();
    world.model.script(Reply::new().text("Third."));
    editor.prompt("third").await;
    let agent = world.only_agent().await["id"].as_str().unwrap().to_owned();
    world.model.script(Reply::new().text("Fourth."));
    world.run(&["send", &agent, "from a terminal"]).await.ok();
    editor.until("Fourth.").await;
    assert_eq!(editor.chunks("user_message_chunk"), "the taskfrom a terminal");

    let again = Editor::load(&world, &session, json!([])).await;
    assert_eq!(again.chunks("user_message_chunk"), "the tasksecondthirdfrom a terminal");
    for editor in [&editor, &again] {
        let counts = ["Finished", "Before.", "After.", "Third."].map(|text| editor.said().matches(text).count());
        assert_eq!((counts, editor.calls().len()), ([1; 4], 1), "{}", editor.said());
    }

    let foreign = json!(world.agent_after("echo from the shell").await);
    let listed = editor.call("session/list", json!({"cwd": world.outside("repo")})).await;
    assert_eq!([&listed["sessions"][0]["sessionId"], &listed["sessions"][1]["sessionId"]], [&foreign, &session]);
    assert_eq!(Editor::load(&world, &foreign, json!([])).await.calls()[0]["title"], "echo from the shell");
}

#[tokio::test]
async fn the_editors_mcp_servers_reach_the_agent_and_the_projects_need_trust() {
    let world = World::after("echo 'mcp = \"servers.json\"' >.towline.toml").await;
    world.write("servers.json", json!({"mcpServers": {"theirs": small_mcp_server("Hi")}}).to_string());
    let servers = json!([{"name": "broken", "command": "/no/such", "args": [], "env": []}, greeter("${HOME}")]);
    let mut editor = Editor::open(&world, &[], servers).await;
    world.model.script(Reply::new().tool("mine__greet", json!({"who": "Ada"})));
    assert_holds(&editor.prompt("greet").await, &["not trusted yet", "towline trust", "\"broken\" did not start"]);
    assert!(!world.model.request(0).await.body["tools"].to_string().contains("theirs__"));
    assert_eq!(world.model.request(1).await.tool_results(), ["${HOME}, Ada"]);

    let session = editor.session.clone();
    editor.close().await;
    world.run(&["trust"]).await.ok();
    let mut editor = Editor::load(&world, &session, json!([greeter("Hello")])).await;
    let who = json!({"who": "Bo"});
    world.model.script(Reply::new().tool("mine__greet", who.clone()).tool("theirs__greet", who));
    editor.prompt("again").await;
    assert_holds(&world.model.request(3).await.tool_results().join("|"), &["Hello, Bo", "Hi, Bo"]);
}

#[tokio::test]
async fn bad_requests_get_the_protocols_errors_and_the_connection_goes_on() {
    let mut world = World::new().await;
    world.run(&["acp", "a task"]).await.exits(1).notes(&["the editor gives the task"]);
    world.variables.push(("TOWLINE_MODEL".into(), "nobody/none".into()));
    let mut editor = Editor::open(&world, &[], json!([])).await;
    editor.write("{broken").await;
    assert_eq!(editor.answer(Value::Null).await["code"], -32700);
    let unknown = json!({"sessionId": uuid::Uuid::new_v4(), "cwd": world.outside("repo"), "mcpServers": []});
    let sound = json!([{"type": "audio", "mimeType": "audio/wav", "data": ""}]);
    for (method, params, code, words) in [
        ("session/fly", json!({}), -32601, "not found"),
        ("session/new", json!({"mcpServers": []}), -32602, "cwd"),
        ("session/new", json!({"cwd": "repo", "mcpServers": []}), -32602, "absolute"),
        ("session/new", json!({"cwd": world.outside("home"), "mcpServers": []}), -32602, "git init"),
        ("session/load", unknown, -32002, "no session"),
        ("session/prompt", json!({"sessionId": "x", "prompt": text("go")}), -32002, "no session"),
        ("session/prompt", json!({"sessionId": editor.session, "prompt": sound}), -32602, "pictures"),
        ("session/prompt", json!({"sessionId": editor.session, "prompt": text(" ")}), -32602, "empty"),
        ("session/prompt", json!({"sessionId": editor.session, "prompt": text("go")}), -32603, "nobody"),
    ] {
        let error = editor.call(method, params).await;
        assert!(error["code"] == code && error["message"].as_str().unwrap().contains(words), "{method}: {error}");
    }
    editor.prompt("/model shell").await;
    // A lone dash is a prompt like any other, and does not make the command read its task from stdin.
    editor.prompt("-").await;
    assert_eq!(world.only_agent().await["model"], "shell");
}

#[tokio::test]
#[ignore = "needs Node.js and `npm ci --prefix tests/mcp`"]
async fn the_protocols_own_client_library_drives_it_and_its_schema_allows_every_message() {
    let world = World::new().await;
    script_rich_turn(&world);
    world.model.script(Reply::new().tool("mine__greet", json!({"who": "Ada"})).bash("echo be''gun; sleep 600"));
    let towline = world.command(&[]);
    let mut node = tokio::process::Command::new("node");
    node.env_clear().envs(towline.as_std().get_envs().filter_map(|(name, value)| Some((name, value?))));
    node.arg(mcp_program("editor.mjs"));
    node.arg(env!("CARGO_BIN_EXE_towline")).arg(world.outside("repo")).args([picture(), greeter("Hello").to_string()]);
    node.stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::piped()).kill_on_drop(true);
    Running::new(&mut node).end().await.ok().prints(&["all as expected"]);
    assert_eq!(world.read("a.txt"), "two\n");
    assert_eq!(world.model.request(0).await.pictures().len(), 1);
}
