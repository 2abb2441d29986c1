//! The built-in agent's tools in a real turn, as its model sees them.

use serde_json::json;
use towline_testkit::{Reply, ScriptedModel, Sleeper};

use crate::rig::{Rig, assert_says};

#[tokio::test]
async fn each_tool_works_and_no_key_is_in_the_sandbox() {
    let rig = Rig::new().await;
    let reply = Reply::new()
        .tool("write_file", json!({"path": "src/a.txt", "content": "one\ntwo\n"}))
        .tool("edit_file", json!({"path": "src/a.txt", "old": "two", "new": "three"}))
        .tool("read_file", json!({"path": "src/a.txt", "offset": 2}))
        .tool("grep", json!({"pattern": "THR", "ignore_case": true}))
        .tool("glob", json!({"pattern": "**/*.txt"}))
        .bash("env; cat /proc/*/environ");
    rig.model.script(reply);
    let setup = "echo Use tabs. > AGENTS.md";
    rig.finish(json!({"task": "task", "setup": setup, "agent": {"instructions": "Be brief."}})).await;
    let heard = rig.model.request(1).await;
    assert_says(heard.system(), &["Use tabs.", "Be brief."]);
    let results = heard.tool_results();
    assert!(results[2].contains("three") && !results[2].contains("one"), "{results:?}");
    assert_says(&results[3], &["src/a.txt", "three"]);
    assert_eq!(results[4].trim(), "src/a.txt");
    assert_says(&results[5], &["PATH="]);
    assert!(!results[5].contains(ScriptedModel::KEY) && !results[5].contains(&rig.token));
}

#[tokio::test]
async fn a_call_that_goes_wrong_is_a_result_for_the_model_and_not_a_failed_turn() {
    let rig = Rig::new().await;
    let sleeper = Sleeper::unique();
    let reply = Reply::new()
        .tool("teleport", json!({}))
        .tool("bash", json!({"cmd": "true"}))
        .tool("bash", json!({"command": sleeper.command(), "timeout_seconds": 0.05}))
        .tool("bash", json!({"command": "exit 3", "timeout_seconds": 86_400}))
        .tool("bash", json!({"command": "touch late", "timeout_seconds": 86_401}))
        .tool("bash", json!({"command": "touch elsewhere", "cwd": "/tmp"}))
        .tool("bash", json!(r#"{"command":"true","command":"touch twice"}"#))
        .tool("bash", json!(r#"{"command":"touch cut"#));
    rig.model.script(reply.truncated());
    let id = rig.finish(json!({"task": "task"})).await;
    let expected: [&[&str]; 8] = [
        &["teleport", "bash"],
        &["command"],
        &["timed out"],
        &["exit code 3"],
        &["at most 86400", "nothing was run"],
        &["nothing was run", "cwd", "timeout_seconds"],
        &["nothing was run", "duplicate"],
        &["nothing was run", "output limit"],
    ];
    let results = rig.model.request(1).await.tool_results();
    assert_eq!(results.len(), expected.len());
    results.iter().zip(expected).for_each(|(result, words)| assert_says(result, words));
    assert!(!sleeper.is_running());
    assert_eq!(rig.patch(id).await, "");
}

#[tokio::test]
async fn long_output_takes_little_of_a_models_context_and_the_rest_is_in_a_file() {
    let rig = Rig::new().await;
    rig.model.script(Reply::new().bash("seq 10000").bash("cat /.towline/output/*.log | wc -l"));
    rig.finish(json!({"task": "task"})).await;
    let results = rig.model.request(1).await.tool_results();
    assert!(results[0].len() <= 16 << 10);
    assert_says(&results[0], &["1\n2\n", "the whole is in /.towline/output/", "9999\n10000\n"]);
    assert_eq!(results[1].trim(), "10000");
    assert_eq!(rig.results(rig.shell("seq 10000").await).await[0].lines().count(), 10000);
}

#[tokio::test]
async fn reads_keep_their_order_and_see_the_changes_before_them_but_none_after() {
    let rig = Rig::new().await;
    let read = |reply: Reply, line: u32| reply.tool("read_file", json!({"path": "f", "offset": line, "limit": 1}));
    let reply = (1..=10).fold(Reply::new().bash("seq 101 110 >f"), read);
    let reply = reply.tool("write_file", json!({"path": "f", "content": "new\n"}));
    rig.model.script(read(reply, 1).tool("grep", json!({"pattern": "new", "files_only": true})));
    rig.finish(json!({"task": "task"})).await;
    let results = rig.model.request(1).await.tool_results();
    (1..=10).for_each(|line| assert_says(&results[line], &[&format!("{line}\t{}\n", 100 + line), "10"]));
    assert_says(&results[12], &["1\tnew\n", "1 line"]);
    assert_eq!(results[13].trim(), "f");
}

/// Makes a folder that takes long to search and a file `f`, and leaves a process that ends when `f` is opened.
/// No checkpoint reads `/.towline`.
const WATCH: &str = r#"mkdir -p /.towline/slow; cd /.towline; echo text >f; yes | head -c 8M >large; mkfifo ready
python3 -c '
import ctypes, os
for name in range(10000): os.link("large", f"slow/{name}")
libc, IN_OPEN = ctypes.CDLL(None), 0x20
events = libc.inotify_init()
libc.inotify_add_watch(events, b"f", IN_OPEN)
open("ready", "w").close()
os.read(events, 4096)'"#;

#[tokio::test]
async fn a_read_runs_beside_a_slow_one_and_after_a_stop_counts_as_never_started() {
    let rig = Rig::new().await;
    let opened = Sleeper::unique();
    rig.model.script(Reply::new().bash(format!(
        "({WATCH} && {}) & until [ -p /.towline/ready ]; do :; done; cat /.towline/ready",
        opened.command()
    )));
    let search = Reply::new().tool("grep", json!({"pattern": "absent", "path": "/.towline/slow"}));
    rig.model.script(search.tool("read_file", json!({"path": "/.towline/f"})));
    let id = rig.begin(json!({"task": "task"})).await;
    opened.started().await;
    rig.stop(id).await.unwrap();

    rig.model.script(Reply::new().tool("write_file", json!({"path": "/.towline/f", "content": "other"})));
    rig.queue(id, "go on").await;
    let results = rig.model.request(3).await.tool_results();
    assert_eq!(results.len(), 4);
    assert_says(results[1..].concat(), &["interrupted", "never started", "you had not read it"]);
}

#[tokio::test]
async fn a_question_leaves_the_steps_later_calls_unstarted_unless_nobody_can_answer() {
    let rig = Rig::new().await;
    for (unattended, expected) in [(true, ["Nobody can answer", "later"]), (false, ["next message", "never started"])] {
        let reply = Reply::new()
            .tool(
                "plan",
                json!({"steps": [{"text": "Ask", "status": "completed"}, {"text": "Do", "status": "pending"}]}),
            )
            .tool("ask", json!({"question": "Which?", "choices": ["This", "That"]}))
            .bash("echo later");
        rig.model.script(reply);
        let id = rig.begin(json!({"task": "task", "agent": {"unattended": unattended}})).await;
        rig.idle(id).await;
        assert_says(rig.results(id).await.concat(), &["1 of 2", expected[0], expected[1]]);
    }
}

#[tokio::test]
async fn a_model_that_is_trained_on_patches_gets_them_in_place_of_edits() {
    let rig = Rig::new().await;
    let patch = "*** Begin Patch\n*** Update File: f\n@@\n-old\n+new\n*** End Patch\n";
    for (model, expected) in [
        ("openai/gpt-5.5", ["Updated f at line 1", "no tool \"edit_file\"", "new"]),
        ("openai/scripted", ["no tool \"apply_patch\"", "Replaced 1 match", "edited"]),
    ] {
        let reply = Reply::new()
            .bash("echo old >f")
            .tool("apply_patch", json!({"input": patch}))
            .tool("edit_file", json!({"path": "f", "old": "old", "new": "edited"}))
            .bash("cat f");
        rig.model.script(reply);
        let id = rig.finish(json!({"task": "task", "model": model})).await;
        assert_says(rig.results(id).await.concat(), &expected);
    }
}

#[tokio::test]
async fn a_picture_that_is_damaged_or_that_the_model_cannot_see_is_told_of_in_words() {
    let rig = Rig::new().await;
    for (model, is_blind) in [("openai/o3-mini", true), ("openai/scripted", false)] {
        rig.model.script(Reply::new().bash(r"printf 'GIF89a\0\1' >f").tool("read_file", json!({"path": "f"})));
        let id = rig.finish(json!({"task": "task", "model": model})).await;
        let result = rig.results(id).await.concat();
        assert_says(&result, &["f is a picture, and is not shown"]);
        assert_eq!(result.contains("cannot see pictures"), is_blind, "{result}");
    }
}
