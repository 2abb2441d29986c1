//! One suite for every harness: the built-in agent, the example program, and the real agents behind the presets.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use towline_client::wire::api::{AgentId, Delivery, FailureReason, Fate, Message, Status};
use towline_testkit::{Heard, Reply, ScriptedModel, Sleeper, until};

use crate::attachments::{png, widths};
use crate::rig::{HOLD, Inside, Rig, assert_says, refusal};

pub const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/program");

/// `npm install` in tests/agents fills it.
pub const AGENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/agents/node_modules/.bin");

pub fn example() -> Value {
    let mounts = [json!({"source": EXAMPLE, "target": "/example"})];
    json!({"harness": "program", "command": ["python3", "/example/agent.py"], "mounts": mounts, "agent": {"model": "scripted"}})
}

pub fn preset(name: &str, model: &str) -> Value {
    json!({"harness": "acp", "agent": {"preset": name}, "model": model})
}

pub fn as_asked(heard: &Heard, reply: Reply) -> Reply {
    if heard.body["stream"] == true { reply.usage(100, 10) } else { reply.usage(100, 10).unstreamed() }
}

struct Subject {
    rig: Rig,
    id: AgentId,
}

impl Subject {
    /// The model asks for each of `commands` in turn, and says "ok" ever after.
    async fn begin(mut start: Value, commands: &[&str], idle_park: &str) -> Self {
        let path = format!("{AGENTS}:{}", std::env::var("PATH").unwrap());
        let rig = Rig::with([("PATH", &*path), ("TOWLINE_IDLE_PARK", idle_park)]).await;
        let commands =
            Arc::new(Mutex::new(commands.iter().map(|command| command.to_string()).collect::<VecDeque<_>>()));
        rig.model.otherwise(move |heard| {
            // A request with no tools asks for a title or the like.
            let command = heard.has_tools().then(|| commands.lock().unwrap().pop_front()).flatten();
            as_asked(heard, command.map_or_else(|| Reply::new().text("ok"), |command| heard.command(&command)))
        });
        start["task"] = "the-task".into();
        Self { id: rig.begin(start).await, rig }
    }

    fn last_step(&self) -> Heard {
        self.rig.model.requests().into_iter().rfind(Heard::has_tools).unwrap()
    }

    /// That the model has each of these once, in this order, and no other message.
    #[track_caller]
    fn assert_heard(&self, messages: &[&str]) {
        let said = self.last_step().user_text();
        assert_eq!(said.lines().filter(|line| line.starts_with("the-")).collect::<Vec<_>>(), messages, "{said}");
    }

    async fn user_rows(&self) -> Vec<String> {
        self.rig.conversation(self.id).await.into_iter().filter(|line| line[1..].starts_with('>')).collect()
    }
}

async fn a_steer_joins_the_turn_a_queued_message_follows_and_a_withdrawn_one_never_comes(start: Value) {
    let command = format!("touch /tmp/begun; {HOLD}; echo released; env; exit 3");
    let subject = Subject::begin(start, &[&command], "5min").await;
    let Subject { rig, id } = &subject;
    rig.says(*id, "tool-bash").await;
    // For a steer, Claude Code aborts a command that is still starting.
    let files = rig.attach(id).await.unwrap();
    until("the command to start", async || files.get("/tmp/begun").await.ok()).await;
    rig.queue(*id, "the-queued").await;
    rig.withdraw(*id, rig.queue(*id, "the-withdrawn").await).await.unwrap();
    rig.steer(*id, "the-steer").await;
    // An agent that takes steers natively cannot give one back. The withdrawal wins wholly or not at all.
    let regretted = rig.withdraw(*id, rig.steer(*id, "the-regretted").await).await;
    let kept =
        regretted.is_err().then(|| assert_says(refusal(regretted), &["message-settled"])).map(|()| "the-regretted");
    rig.release(id).await;
    rig.completes(*id).await;

    let first_turn: Vec<_> = ["the-task", "the-steer"].into_iter().chain(kept).collect();
    subject.assert_heard(&[&first_turn[..], &["the-queued"]].concat());
    let rows: Vec<_> = first_turn.iter().map(|text| format!("1> {text}")).chain(["2> the-queued".into()]).collect();
    assert_eq!(subject.user_rows().await, rows);
    let results = rig.results(*id).await;
    let usage = rig.agent(*id).await.unwrap().usage;
    assert!(results.len() == 1 && !results[0].contains(ScriptedModel::KEY), "{results:?}");
    assert_says(&results[0], &[if results[0].contains("background job") { "still running" } else { "released" }]);
    assert!(usage.prompt_tokens >= 300 && usage.prompt_tokens <= 100 * rig.model.answered() as u64, "{usage:?}");
    assert_says(format!("{:?}", subject.last_step().headers), &[ScriptedModel::KEY]);
}

async fn a_stop_ends_the_command_and_a_resume_delivers_what_was_missed(start: Value) {
    let sleeper = Sleeper::unique();
    let subject = Subject::begin(start, &[&format!("echo waiting; {}", sleeper.command())], "5min").await;
    let Subject { rig, id } = &subject;
    tokio::join!(sleeper.started(), rig.says(*id, "tool-bash"));
    let queued = rig.queue(*id, "the-queued").await;
    rig.steer(*id, "the-steer").await;
    assert_eq!(rig.stop(*id).await.unwrap().status, Status::Cancelled);
    assert!(!sleeper.is_running());
    assert_eq!((rig.row(*id, queued).await.metadata.fate, rig.results(*id).await.len()), (Some(Fate::Missed), 1));

    rig.resume(*id).await.unwrap();
    rig.completes(*id).await;
    subject.assert_heard(&["the-task", "the-steer", "the-queued"]);
}

async fn a_parked_agent_wakes_with_its_conversation_and_its_files(start: Value) {
    let subject = Subject::begin(start, &["echo kept > note"], "50ms").await;
    let Subject { rig, id } = &subject;
    rig.completes(*id).await;
    let live = rig.server.data().join("sandboxes/running");
    until("the parking", async || live.read_dir().unwrap().next().is_none().then_some(())).await;
    rig.steer(*id, "the-next").await;
    rig.completes(*id).await;
    subject.assert_heard(&["the-task", "the-next"]);
    assert_says(rig.patch(*id).await, &["note", "+kept"]);
}

async fn a_steer_and_a_queued_message_arrive_once_across_a_kill_of_the_server(start: Value) {
    let sleeper = Sleeper::unique();
    let mut subject = Subject::begin(start, &[&format!("echo ran >> runs; {}", sleeper.command())], "5min").await;
    let Subject { rig, id } = &mut subject;
    tokio::join!(sleeper.started(), rig.says(*id, "tool-bash"));
    rig.steer(*id, "the-steer").await;
    rig.queue(*id, "the-queued").await;
    rig.server.kill();
    sleeper.ended().await;
    rig.restart().await;
    rig.completes(*id).await;

    assert_eq!((rig.patch(*id).await.matches("+ran").count(), rig.results(*id).await.len()), (1, 1));
    subject.assert_heard(&["the-task", "the-steer", "the-queued"]);
    assert_eq!(subject.user_rows().await, ["1> the-task", "1> the-steer", "2> the-queued"]);
}

async fn a_model_that_refuses_fails_the_turn_and_loses_nothing(start: Value) {
    let subject = Subject::begin(start, &[], "5min").await;
    let Subject { rig, id } = &subject;
    rig.completes(*id).await;
    let refusal = json!({"type": "error", "error": {"type": "invalid_request_error", "message": "no such luck"}});
    rig.model.otherwise(move |_| Reply::status(400).body(&refusal));
    rig.steer(*id, "the-next").await;
    assert_says(rig.fails(*id, FailureReason::Model).await, &["no such luck"]);

    rig.model.otherwise(|heard| as_asked(heard, Reply::new().text("ok")));
    rig.resume(*id).await.unwrap();
    rig.completes(*id).await;
    subject.assert_heard(&["the-task", "the-next"]);
}

async fn a_reply_that_is_cut_empty_or_filtered_never_completes_the_turn(start: Value) {
    let subject = Subject::begin(start, &[], "5min").await;
    let Subject { rig, id } = &subject;
    rig.completes(*id).await;
    rig.model.otherwise(|heard| as_asked(heard, Reply::new().text("half").truncated()));
    rig.steer(*id, "the-long").await;
    assert_says(rig.fails(*id, FailureReason::Model).await, &["output limit"]);
    rig.model.otherwise(|heard| as_asked(heard, Reply::new()));
    rig.resume(*id).await.unwrap();
    assert_says(rig.fails(*id, FailureReason::Model).await, &["empty"]);

    rig.model.otherwise(|heard| {
        let reply = Reply::new().text("ok");
        as_asked(heard, if heard.body.to_string().contains("the-poison") { reply.filtered() } else { reply })
    });
    rig.resume(*id).await.unwrap();
    rig.completes(*id).await;
    rig.steer(*id, "the-poison").await;
    assert_says(rig.fails(*id, FailureReason::Model).await, &["refused or filtered"]);
    rig.steer(*id, "the-next").await;
    rig.completes(*id).await;
    subject.assert_heard(&["the-task", "the-long", "the-next"]);
}

async fn a_turn_completes_with_no_network(mut start: Value) {
    start["network"] = "none".into();
    let subject = Subject::begin(start, &["echo made > note"], "5min").await;
    subject.rig.completes(subject.id).await;
    assert_says(subject.rig.patch(subject.id).await, &["+made"]);
    assert!(!subject.last_step().body.to_string().contains("WebSearch"));
}

async fn a_picture_reaches_the_model_and_the_context_is_measured(start: Value) {
    let subject = Subject::begin(start, &[], "5min").await;
    let Subject { rig, id } = &subject;
    rig.completes(*id).await;
    let picture = rig.upload_attachment("a.png", png(64, 64)).await.unwrap();
    rig.send(*id, &Message::new("the-picture", Delivery::Queue).attach(picture.id)).await.unwrap();
    rig.completes(*id).await;
    subject.assert_heard(&["the-task", "the-picture"]);
    assert_eq!(widths(&subject.last_step()), [64]);
    assert_eq!(rig.agent(*id).await.unwrap().context.map(|context| context.tokens), Some(110));
}

/// Runs one turn on a provider from the settings, in which the agent is asked for `first`. Gives its last step.
async fn last_step_at(api: &str, mut start: Value, first: fn(&Heard) -> Reply) -> Heard {
    let lab = ScriptedModel::start().await;
    let is_first = AtomicBool::new(true);
    lab.otherwise(move |heard| {
        let is_first = heard.has_tools() && is_first.swap(false, Ordering::SeqCst);
        as_asked(heard, if is_first { first(heard) } else { Reply::new().text("ok") })
    });
    let path = format!("{AGENTS}:{}", std::env::var("PATH").unwrap());
    let url = format!("{}/v1", lab.url());
    let rig =
        Rig::with([("PATH", &*path), ("TOWLINE_PROVIDER_LAB_BASE_URL", &url), ("TOWLINE_PROVIDER_LAB_API", api)]).await;
    start["task"] = "the-task".into();
    start["network"] = "none".into();
    rig.completes(rig.begin(start).await).await;
    lab.requests().into_iter().rfind(Heard::has_tools).unwrap()
}

#[tokio::test]
#[ignore = "needs Node 22, and npm install in tests/agents"]
async fn a_preset_asks_for_the_nearest_effort_that_its_model_has() {
    for (name, api, model, effort, member, expected) in [
        // Codex speaks Responses, so it reasons even where the built-in agent could not.
        ("codex", "chat", "gpt-5.6-sol", "high", "/reasoning/effort", json!("high")),
        ("claude", "messages", "claude-opus-5-5", "none", "/output_config/effort", json!("low")),
        ("claude", "messages", "claude-haiku-4-5", "low", "/thinking/budget_tokens", json!(2000)),
        ("opencode", "messages", "claude-opus-5-5", "max", "/output_config/effort", json!("max")),
        ("opencode", "chat", "scripted", "max", "/reasoning_effort", json!("high")),
    ] {
        let mut start = preset(name, &format!("lab/{model}"));
        start["agent"]["effort"] = effort.into();
        let step = last_step_at(api, start, |_| Reply::new().text("ok")).await;
        assert_eq!(step.body.pointer(member), Some(&expected), "{name} on {model}");
    }
}

#[tokio::test]
#[ignore = "needs npm install in tests/agents"]
async fn opencode_speaks_responses_where_towline_would_and_shows_the_model_pictures() {
    let mut start = preset("opencode", "lab/gpt-5.6-sol");
    start["agent"]["effort"] = "low".into();
    start["mounts"] = json!([{"source": concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctor"), "target": "/pictures"}]);
    let step =
        last_step_at("responses", start, |_| Reply::new().tool("read", json!({"path": "/pictures/stripes.png"}))).await;
    assert_eq!((step.path.as_str(), &step.body["reasoning"]["effort"]), ("/v1/responses", &json!("low")));
    assert_says(&step.body["input"], &["input_image", "data:image/png;base64,"]);
}

macro_rules! suite {
    ($harness:ident, $start:expr $(, $needs:literal)? $(; $($more:ident)+)?) => {
        suite!(@ $harness, $start, [$(#[ignore = $needs])?],
            a_steer_joins_the_turn_a_queued_message_follows_and_a_withdrawn_one_never_comes,
            a_stop_ends_the_command_and_a_resume_delivers_what_was_missed,
            a_parked_agent_wakes_with_its_conversation_and_its_files,
            a_steer_and_a_queued_message_arrive_once_across_a_kill_of_the_server,
            a_model_that_refuses_fails_the_turn_and_loses_nothing,
            a_turn_completes_with_no_network
            $($(, $more)+)?
        );
    };
    (@ $harness:ident, $start:expr, $tier:tt, $($test:ident),+) => {
        mod $harness {
            use super::*;
            $(suite!(@test $test, $start, $tier);)+
        }
    };
    (@test $test:ident, $start:expr, [$($tier:tt)*]) => {
        #[tokio::test]
        $($tier)*
        async fn $test() {
            super::$test($start).await;
        }
    };
}

#[tokio::test]
#[ignore = "needs Node 22, and npm install in tests/agents"]
async fn each_preset_calls_the_named_provider_of_its_model() {
    let work = ScriptedModel::start().await;
    work.otherwise(|heard| as_asked(heard, Reply::new().text("ok")));
    let rig = Rig::with([
        ("PATH", format!("{AGENTS}:{}", std::env::var("PATH").unwrap())),
        ("TOWLINE_PROVIDER_A_API", "messages".into()),
        ("TOWLINE_PROVIDER_A_BASE_URL", work.url()),
        ("TOWLINE_PROVIDER_B_API", "responses".into()),
        ("TOWLINE_PROVIDER_B_BASE_URL", format!("{}/v1", work.url())),
    ])
    .await;
    for (name, model, path) in [
        ("codex", "b/scripted", "/v1/responses"),
        ("claude", "a/claude-opus-5-5", "/v1/messages"),
        ("opencode", "a/scripted", "/v1/messages"),
    ] {
        let mut start = preset(name, model);
        start["task"] = format!("the-task of {name}").into();
        rig.finish(start).await;
        let step = work.requests().into_iter().rfind(Heard::has_tools).unwrap();
        assert!(step.path == path && step.user_text().contains(&format!("the-task of {name}")), "{step:?}");
    }
    assert_eq!(rig.model.answered(), 0);
}

suite!(coder, json!({}); a_reply_that_is_cut_empty_or_filtered_never_completes_the_turn);
suite!(program, example(), "needs python3");
suite!(codex, preset("codex", "openai/scripted"), "needs Node 22, and npm install in tests/agents";
    a_reply_that_is_cut_empty_or_filtered_never_completes_the_turn a_picture_reaches_the_model_and_the_context_is_measured);
suite!(claude, preset("claude", "anthropic/claude-opus-5-5"), "needs Node 22, and npm install in tests/agents";
    a_reply_that_is_cut_empty_or_filtered_never_completes_the_turn a_picture_reaches_the_model_and_the_context_is_measured);
suite!(opencode, preset("opencode", "openai/scripted"), "needs npm install in tests/agents";
    a_reply_that_is_cut_empty_or_filtered_never_completes_the_turn a_picture_reaches_the_model_and_the_context_is_measured);
suite!(opencode_on_anthropic, preset("opencode", "anthropic/scripted"), "needs npm install in tests/agents");
// From GPT-5.6 on, Codex sends its tools in an input item, and offers them in its call for a title too.
suite!(@ codex_on_gpt_5_6, preset("codex", "openai/gpt-5.6-sol"), [#[ignore = "needs Node 22, and npm install in tests/agents"]],
    a_model_that_refuses_fails_the_turn_and_loses_nothing, a_turn_completes_with_no_network);
