//! `doctor --model`, against a provider that works and against one that fails in each way.

use serde_json::json;
use towline_testkit::{Heard, Reply};

use crate::world::{Ran, World};

/// In the table, with reasoning, pictures and a cache, at $1 and $5 for a million tokens.
const CLAUDE: &str = "anthropic/claude-haiku-4-5";

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Call,
    Result,
    Picture,
    Cache,
}

fn step(heard: &Heard) -> Step {
    match heard.has_tools() {
        true if heard.tool_results().is_empty() => Step::Call,
        true => Step::Result,
        false if heard.body.to_string().contains("image/png") => Step::Picture,
        false => Step::Cache,
    }
}

fn call(reply: Reply) -> Reply {
    reply.tool("open_locker", json!({"number": 115})).usage(1000, 200)
}

fn refusal(message: &str) -> Reply {
    Reply::status(400).body(json!({"error": {"type": "invalid_request_error", "message": message}}))
}

fn sends_reasoning(heard: &Heard) -> bool {
    heard.body["messages"].to_string().contains("the-signature")
}

fn working(heard: &Heard) -> Reply {
    match step(heard) {
        Step::Call => call(Reply::new().reasoning("115 fits", "the-signature")),
        Step::Result => Reply::new().text(heard.tool_results().concat()).usage(1000, 200),
        Step::Picture => Reply::new().text("Blue, yellow, red and green.").usage(1000, 200),
        Step::Cache if heard.last_user_text().contains("Once more") => {
            Reply::new().text("yes").usage(5000, 0).cached(4000)
        }
        Step::Cache => Reply::new().text("yes").usage(5000, 0),
    }
}

/// `fault` answers at that step, in place of a provider that works.
async fn doctor(world: &World, model: &str, at: Step, fault: fn(&Heard) -> Reply) -> Ran {
    world.model.otherwise(move |heard| if step(heard) == at { fault(heard) } else { working(heard) });
    world.run(&["doctor", "--model", model]).await
}

#[tokio::test]
async fn a_provider_that_works_passes_every_check_and_the_cost_is_said() {
    let world = World::new().await;
    world.model.script(Reply::status(529));
    doctor(&world, CLAUDE, Step::Call, working).await.ok().prints(&[
        "the Messages API",
        "ok     tool call",
        "(1200 tokens, $0.0020)",
        "ok     tool result",
        "ok     reasoning",
        "ok     picture",
        "ok     cache",
        "4000 of 5000 tokens",
        "In all: 13600 tokens, $0.0124",
    ]);
    assert!(sends_reasoning(&world.model.request(2).await));
    assert_eq!(world.model.faults(), [""; 0]);
}

#[tokio::test]
async fn each_check_fails_alone_and_says_why() {
    let world = World::new().await;
    type Fault = fn(&Heard) -> Reply;
    let cases: [(Step, Fault, &str, &str); 10] = [
        (Step::Call, |_| Reply::status(401).body("no such key"), "tool call", "ANTHROPIC_API_KEY"),
        (Step::Call, |_| Reply::new().text("I cannot"), "tool call", "no tool, and answered `I cannot`"),
        (Step::Call, |_| Reply::new().tool("open_locker", json!({"n": 1})), "tool call", "does not fit"),
        (Step::Result, |_| Reply::new().text("1234"), "tool result", "it answered `1234`"),
        (Step::Call, |_| call(Reply::new()), "reasoning", "it sent none"),
        (
            Step::Result,
            |heard| if sends_reasoning(heard) { refusal("no thinking") } else { working(heard) },
            "reasoning",
            "no thinking",
        ),
        // A call gets over this refusal by itself, by leaving the reasoning out.
        (
            Step::Result,
            |heard| {
                if sends_reasoning(heard) { refusal("Invalid `signature` in `thinking` block") } else { working(heard) }
            },
            "reasoning",
            "refused its own reasoning",
        ),
        (Step::Picture, |_| Reply::new().text("red, green, blue, yellow"), "picture", "it answered `red, green"),
        (Step::Picture, |_| refusal("no images here"), "picture", "no images here"),
        (Step::Cache, |_| Reply::new().text("yes").usage(5000, 1), "cache", "0 of 5000 tokens"),
    ];
    for (at, fault, topic, cause) in cases {
        let ran = doctor(&world, CLAUDE, at, fault).await.exits(1);
        let broken: Vec<_> = ran.out.lines().filter_map(|line| line.strip_prefix("broken ")).collect();
        assert!(
            matches!(broken[..], [only] if only.starts_with(topic) && only.contains(cause)),
            "{cause}: {}",
            ran.out
        );
    }
}

#[tokio::test]
async fn what_a_model_lacks_or_is_not_known_to_have_is_no_failure() {
    let world = World::new().await;
    let plain = doctor(&world, "openai/gpt-4", Step::Call, |_| call(Reply::new())).await;
    plain.ok().prints(&["Chat Completions", "n/a    reasoning", "n/a    picture", "n/a    cache"]);
    assert_eq!(world.model.answered(), 2);

    world.model.otherwise(|heard| match step(heard) {
        Step::Call => call(Reply::new()),
        Step::Result => working(heard),
        Step::Picture => refusal("no images here"),
        Step::Cache => Reply::new().text("yes"),
    });
    let local = world.run(&["doctor", "--model", "openai/local"]).await;
    local.ok().prints(&[
        "price unknown",
        "n/a    reasoning",
        "n/a    picture",
        "no images here",
        "n/a    cache",
        "no usage",
    ]);

    let muted = world.run(&["doctor", "--model", "openai/gpt-5.6-sol"]).await;
    muted.exits(1).prints(&["broken reasoning", "TOWLINE_OPENAI_API=responses"]);
}

#[tokio::test]
async fn what_cannot_be_tried_from_this_shell_is_refused_with_no_call() {
    let world = World::new().await;
    for (model, cause) in [("shell", "calls no model"), ("claude", "not a model id"), ("chatgpt/gpt-6", "towline run")]
    {
        world.run(&["doctor", "--model", model]).await.exits(1).notes(&[cause]);
    }
    world.run(&["doctor", "--model", CLAUDE, "--url", &world.model.url()]).await.exits(1).notes(&["run this there"]);
    assert_eq!(world.model.answered(), 0);
}
