//! ACP agents that are not presets, played by shell scripts: the protocol's corners, and agents that misbehave.

use futures_util::StreamExt;
use serde_json::{Value, json};
use towline_client::wire::Chunk;
use towline_client::wire::api::{FailureReason, Fate};
use towline_client::wire::channel;
use towline_testkit::until;

use crate::rig::{Inside, Rig, assert_says, failure, soon};

/// Can neither steer nor load. It notes each prompt in `/workspace/prompts`, and then runs `on_prompt`.
pub fn agent(on_prompt: &str) -> Value {
    let script = format!(
        r#"answer() {{ printf '{{"jsonrpc":"2.0","id":%s,"result":%s}}\n' "$id" "$1"; }}
        update() {{ printf '{{"jsonrpc":"2.0","method":"session/update","params":{{"sessionId":"s","update":%s}}}}\n' "$1"; }}
        say() {{ update '{{"sessionUpdate":"agent_message_chunk","content":{{"type":"text","text":"'"$1"'"}}}}'; }}
        finish() {{ answer '{{"stopReason":"end_turn","usage":{{"inputTokens":7,"outputTokens":2}}}}'; }}
        echo a banner
        while read -r line; do
            id=${{line#*'"id":'}}; id=${{id%%,*}}
            case $line in
                *'"initialize"'*) answer '{{"protocolVersion":1}}' ;;
                *session/new*) answer '{{"sessionId":"s"}}' ;;
                *session/prompt*) printf '%s\n' "$line" >> prompts; {on_prompt} ;;
            esac
        done"#
    );
    json!({"task": "the-task", "harness": "acp", "command": ["sh", "-c", script], "agent": {}})
}

#[tokio::test]
async fn a_permission_is_granted_an_unknown_request_refused_and_an_unknown_update_ignored() {
    let rig = Rig::new().await;
    let options = r#"[{"optionId":"no","kind":"reject_once"},{"optionId":"yes","kind":"allow_once"}]"#;
    let call = r#"{"toolCallId":"c","name":"deploy","title":"Deploy it"}"#;
    let script = format!(
        r#"echo '{{"id":"p","method":"session/request_permission","params":{{"sessionId":"s","toolCall":{call},"options":{options}}}}}'
        read -r reply; echo "$reply" >> prompts
        echo '{{"id":"f","method":"fs/read_text_file"}}'; read -r reply; echo "$reply" >> prompts
        update '{{"sessionUpdate":"novelty"}}'
        update '{{"sessionUpdate":"tool_call_update","toolCallId":"c","status":"completed","rawOutput":"shipped"}}'
        update '{{"sessionUpdate":"agent_thought_chunk","content":{{"type":"text","text":"hm"}}}}'; say done; finish"#
    );
    let id = rig.finish(agent(&script)).await;
    assert_says(rig.patch(id).await, &["the-task", r#""optionId":"yes""#, "-32601"]);
    assert_says(
        json!(rig.rows(id).await.unwrap()),
        &["tool-deploy", "Deploy it", "shipped", "reasoning", "hm", "done"],
    );
    assert_eq!(rig.agent(id).await.unwrap().usage.total_tokens, 9);
}

#[tokio::test]
async fn without_native_steering_a_steer_cancels_and_prompts_again_in_the_same_turn() {
    let rig = Rig::new().await;
    let script = r#"case $line in
        *the-task*) say working; read -r cancel; echo "$cancel" >> prompts; answer '{"stopReason":"cancelled"}' ;;
        *) say steered; finish ;;
    esac"#;
    let id = rig.begin(agent(script)).await;
    rig.says(id, "working").await;
    rig.steer(id, "the-steer").await;
    rig.completes(id).await;
    assert_eq!(rig.conversation(id).await, ["1> the-task", "1< working", "1> the-steer", "1< steered"]);
    assert_says(rig.patch(id).await, &["the-task", "session/cancel", "the-steer"]);
}

#[tokio::test]
async fn a_permission_that_crosses_a_cancel_is_not_granted_and_the_next_is() {
    let rig = Rig::new().await;
    let params =
        r#"{"sessionId":"s","toolCall":{"title":"cut \ud83d"},"options":[{"optionId":"yes","kind":"allow_once"}]}"#;
    let ask = format!(
        r#"printf '%s\n' '{{"id":"p","method":"session/request_permission","params":{params}}}'
        read -r reply; echo "$reply" >> prompts"#
    );
    let script = format!(
        r#"case $line in
            *the-task*) say working; read -r cancel; {ask}; answer '{{"stopReason":"cancelled"}}' ;;
            *) {ask}; finish ;;
        esac"#
    );
    let id = rig.begin(agent(&script)).await;
    rig.says(id, "working").await;
    rig.steer(id, "the-steer").await;
    rig.completes(id).await;
    let patch = rig.patch(id).await;
    let (before, after) = patch.split_once("the-steer").unwrap();
    assert_says(before, &[r#""outcome":"cancelled""#]);
    assert_says(after, &[r#""optionId":"yes""#]);
}

#[tokio::test]
async fn over_channels_an_enqueue_cuts_nothing_short_and_can_be_dequeued() {
    let rig = Rig::new().await;
    let script = "say working; until [ -e /tmp/released ]; do sleep 0.05; done; finish";
    let container = rig.container(agent(script)).await.unwrap();
    assert!(container.agent_schema().await.unwrap()["properties"]["preset"].is_object());
    assert_eq!(container.enqueue("too-early").await.unwrap(), channel::Fate::Missed);
    let mut chunks = container.run_loop("the-task");
    assert_eq!(soon(chunks.next()).await.unwrap().unwrap(), Chunk::AssistantTextContent { text: "working".into() });
    assert_says(failure(container.chunks("second").await), &["busy"]);
    let regretted = container.enqueue("the-regretted");
    assert!(container.dequeue().await.unwrap());
    assert_eq!(regretted.await.unwrap(), channel::Fate::Dequeued);
    let enqueued = container.enqueue("the-enqueued");
    // Requests take effect in order, so once this is refused the message waits.
    assert_says(failure(container.chunks("third").await), &["busy"]);
    container.put("/tmp/released", "").await.unwrap();
    assert_eq!(soon(enqueued).await.unwrap(), channel::Fate::Delivered);
    let rest: Vec<_> = soon(chunks.map(Result::unwrap).collect()).await;
    assert!(rest.contains(&Chunk::User { prompt: "the-enqueued".into() }), "{rest:?}");
    assert_eq!(container.get("/workspace/prompts").await.unwrap().split(|byte| *byte == b'\n').count(), 3);
}

#[tokio::test]
async fn an_agent_that_dies_fails_the_turn_and_is_told_all_that_it_forgot() {
    let rig = Rig::new().await;
    let id = rig
        .finish(agent(
            "case $line in *towline*) ;; *the-next*) echo boom >&2; exit 7 ;; esac; say first-answer; finish",
        ))
        .await;
    rig.steer(id, "the-next").await;
    assert_says(rig.fails(id, FailureReason::Other).await, &["exited with status 7"]);
    rig.resume(id).await.unwrap();
    rig.completes(id).await;
    assert_says(rig.patch(id).await.lines().last().unwrap(), &["the-task", "first-answer", "</towline>", "the-next"]);
}

#[tokio::test]
async fn an_agent_that_stops_short_is_asked_to_go_on_and_fails_the_turn_if_it_cannot() {
    let rig = Rig::new().await;
    let stop = |reason| format!(r#"say half; answer '{{"stopReason":"{reason}"}}'"#);
    let once = format!("case $line in *'Go on'*) say whole; finish ;; *) {} ;; esac", stop("max_tokens"));
    assert_says(rig.conversation(rig.finish(agent(&once)).await).await.concat(), &["half", "whole"]);
    for (reason, failure, words, prompts) in [
        ("max_tokens", FailureReason::Model, "output limit", 4),
        ("max_turn_requests", FailureReason::Budget, "limit of steps", 1),
    ] {
        let id = rig.begin(agent(&stop(reason))).await;
        assert_says(rig.fails(id, failure).await, &[words]);
        assert_eq!(rig.patch(id).await.matches("session/prompt").count(), prompts);
    }
}

#[tokio::test]
async fn a_refused_prompt_fails_the_turn_and_is_not_sent_again() {
    let rig = Rig::new().await;
    let script = r#"case $line in *the-poison*) answer '{"stopReason":"refusal"}' ;; *) say fine; finish ;; esac"#;
    let id = rig.finish(agent(script)).await;
    rig.steer(id, "the-poison").await;
    assert_says(rig.fails(id, FailureReason::Model).await, &["refused", "other words"]);
    rig.steer(id, "the-next").await;
    rig.completes(id).await;
    assert_says(rig.patch(id).await.lines().last().unwrap(), &["the-task", "was refused", "the-next"]);
}

/// Leaves a call open, and ends that and says more once it is released.
const LATE: &str = r#"case $line in
    *the-task*)
        update '{"sessionUpdate":"tool_call","toolCallId":"c","name":"build","status":"in_progress"}'
        finish; say trailing
        until [ -e /tmp/released ]; do sleep 0.05; done
        update '{"sessionUpdate":"tool_call_update","toolCallId":"c","status":"completed","rawOutput":"built"}'
        say belated; touch /tmp/said ;;
    *) say next; finish ;;
esac"#;

#[tokio::test]
async fn what_an_agent_says_after_its_prompt_has_returned_is_kept() {
    let rig = Rig::new().await;
    let id = rig.finish(agent(LATE)).await;
    rig.says(id, "trailing").await;
    rig.release(&id).await;
    rig.says(id, "belated").await;
    assert_says(json!(rig.rows(id).await.unwrap()), &["trailing", "built", "belated"]);
    rig.steer(id, "the-next").await;
    rig.completes(id).await;
    assert_eq!(rig.conversation(id).await.concat().matches("belated").count(), 1);

    let container = rig.container(agent(LATE)).await.unwrap();
    container.chunks("the-task").await.unwrap();
    container.put("/tmp/released", "").await.unwrap();
    until("the late words", async || container.get("/tmp/said").await.ok()).await;
    assert_says(json!(container.chunks("the-next").await.unwrap()), &["built", "belated", "next"]);
}

#[tokio::test]
async fn a_task_that_the_agent_has_summarised_away_is_not_sent_again() {
    let rig = Rig::new().await;
    let step = r#"update '{"sessionUpdate":"tool_call","toolCallId":"c","status":"completed"}'"#;
    let mut start = agent(&format!("case $line in *the-task*) {step}; {step}; {step}; exit 1 ;; esac; finish"));
    // It loads its session, and replays nothing.
    let script = start["command"][2].as_str().unwrap().replace("*session/new*", "*session/new*|*session/load*");
    let loads = r#""protocolVersion":1,"agentCapabilities":{"loadSession":true}"#;
    start["command"][2] = script.replace(r#""protocolVersion":1"#, loads).into();
    let id = rig.begin(start).await;
    rig.fails(id, FailureReason::Other).await;
    rig.resume(id).await.unwrap();
    rig.completes(id).await;
    assert_eq!(rig.patch(id).await.matches("the-task").count(), 1);
}

#[tokio::test]
async fn an_agent_that_cannot_start_misses_its_task_and_says_why() {
    let rig = Rig::with([("PATH", "/usr/bin:/bin")]).await;
    let old = r#"read -r line; echo '{"id":1,"result":{"protocolVersion":0}}'; read -r line"#;
    for (command, cause) in [
        (json!(["no-such-agent"]), "no-such-agent"),
        (json!(["sh", "-c", "echo usage; exit 2"]), "usage"),
        (json!(["sh", "-c", old]), "version 1"),
    ] {
        let id = rig.begin(json!({"task": "the-task", "harness": "acp", "command": command})).await;
        assert_says(rig.fails(id, FailureReason::Other).await, &[cause]);
        assert_eq!(rig.rows(id).await.unwrap()[0].metadata.fate, Some(Fate::Missed));
    }
}

#[tokio::test]
async fn a_preset_that_lacks_its_program_its_key_or_a_fit_model_is_refused_with_the_remedy() {
    let no_key = [("PATH", "/nowhere"), ("ANTHROPIC_API_KEY", ""), ("ANTHROPIC_BASE_URL", "")];
    let rig = Rig::with(no_key).await;
    for (agent, words) in [
        (
            json!({"preset": "codex"}),
            &["npm install -g @agentclientprotocol/codex-acp", "API key", "OPENAI_API_KEY"][..],
        ),
        (json!({"preset": "claude"}), &["ANTHROPIC_API_KEY"]),
        (json!({"preset": "codex", "model": "shell"}), &["cannot use the model shell", "openai/"]),
        (json!({"preset": "kodex"}), &["kodex", "codex", "claude", "opencode"]),
        (json!({"preset": "codex", "effort": "hard"}), &["hard", "low", "high"]),
        (json!({"effort": "high"}), &["without a preset", "effort"]),
        (json!({}), &["command"]),
    ] {
        assert_says(
            rig.refused("POST /api/agents", json!({"task": "t", "harness": "acp", "agent": agent})).await,
            words,
        );
    }
}
