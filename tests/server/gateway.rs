//! The model gateway, called from inside a guest's sandbox by a bare HTTP client.

use serde_json::{Value, json};
use towline_client::Container;
use towline_client::wire::api::FailureReason;
use towline_testkit::{Gate, Reply, ScriptedModel, until};

use crate::harnesses::{as_asked, example};
use crate::rig::{Inside, Rig, User, assert_says, failure};

/// An ACP agent that runs `/tmp/request` at each prompt, as it is, and leaves the answer in `/tmp/answer`.
const CALLER: &str = r#"while read -r line; do
    id=${line#*'"id":'}
    case $line in *session/prompt*) exec 3<> /dev/tcp/127.0.0.1/80; cat /tmp/request >&3; cat <&3 > /tmp/answer ;; esac
    echo '{"id":'${id%%,*}',"result":{"protocolVersion":1,"sessionId":"s"}}'
done"#;

async fn guest(user: &User) -> Container {
    user.container(json!({"harness": "acp", "command": ["bash", "-c", CALLER], "agent": {}})).await.unwrap()
}

async fn call(guest: &Container, route: &str, body: impl ToString) -> String {
    let body = body.to_string();
    let headers =
        "host: x\r\nconnection: close\r\nauthorization: Bearer dummy\r\nopenai-project: other\r\nanthropic-beta: b1";
    guest
        .put("/tmp/request", format!("{route} HTTP/1.1\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}", body.len()))
        .await
        .unwrap();
    // A call that is refused fails the loop.
    guest.chunks("go").await.ok();
    answer(guest).await
}

async fn answer(guest: &Container) -> String {
    String::from_utf8(guest.get("/tmp/answer").await.unwrap_or_default().into()).unwrap()
}

fn asking(model: &str) -> Value {
    json!({"model": model, "stream": true, "messages": [{"role": "user", "content": "hi"}]})
}

#[tokio::test]
async fn each_inference_route_gets_the_real_key_and_streams_before_it_has_ended() {
    let rig = Rig::new().await;
    for (number, route) in
        ["anthropic/v1/messages", "openai/v1/chat/completions", "openai/v1/responses"].iter().enumerate()
    {
        let guest = guest(&rig).await;
        let gate = Gate::new();
        let route = format!("POST /{route}");
        rig.model.script(Reply::new().text("early").pause(&gate).text("late"));
        let opened = async {
            until("the first text", async || answer(&guest).await.contains("early").then_some(())).await;
            gate.open();
        };
        let mut body = asking("m");
        if route.ends_with("responses") {
            body["input"] = body.as_object_mut().unwrap().remove("messages").unwrap();
        }
        assert_says(tokio::join!(call(&guest, &route, body.clone()), opened).0, &["200 OK", "early", "late"]);
        let heard = rig.model.request(number).await;
        assert!(route.ends_with(&heard.path) && heard.body == body, "{heard:?}");
        let headers = format!("{:?}", heard.headers);
        assert!(headers.contains(ScriptedModel::KEY) && headers.contains("b1"), "{headers}");
        assert!(!headers.contains("dummy") && !headers.contains("other"), "{headers}");
    }
}

#[tokio::test]
async fn nothing_else_reaches_the_provider_and_its_errors_lose_the_key() {
    let rig = Rig::new().await;
    let guest = guest(&rig.account("guest", json!({"host": true, "memory": 1 << 30})).await).await;
    for (route, body, words) in [
        ("POST /openai/v1/files", "{}", "404"),
        ("POST /openai/v1/responses/../files", "{}", "404"),
        ("GET /openai/v1/responses", "", "405"),
        ("POST /openai/v1/responses", "rubbish", "must be JSON"),
        ("POST /openai/v1/responses", r#"{"model":"dearer"}"#, "openai/dearer"),
        ("POST /openai/v1/responses", r#"{"model":"scripted","model":"dearer"}"#, "duplicate"),
        ("POST /openai/v1/responses", r#"{"model":"scripted","background":true}"#, "background"),
    ] {
        assert_says(call(&guest, route, body).await, &[words]);
    }
    assert_eq!(rig.model.answered(), 0);
    rig.model.script(Reply::status(429).header("retry-after", "3").body(format!("slow down, {}", ScriptedModel::KEY)));
    assert_says(
        call(&guest, "POST /openai/v1/chat/completions", asking("scripted")).await,
        &["429", "retry-after: 3", "slow down, [key]"],
    );
}

#[tokio::test]
async fn a_named_provider_is_reached_in_its_own_api_and_within_the_grants() {
    let work = ScriptedModel::start().await;
    let rig = Rig::with([
        ("TOWLINE_PROVIDER_WORK_API", "messages"),
        ("TOWLINE_PROVIDER_WORK_BASE_URL", &work.url()),
        ("TOWLINE_PROVIDER_WORK_AUTH_TOKEN", "of-work"),
        ("TOWLINE_PROVIDER_WORK_HEADERS", "X-Team: a\nanthropic-beta: b2"),
    ])
    .await;
    let grants = json!({"host": true, "memory": 1 << 30, "models": ["work/small-*", "chatgpt/*"]});
    let guest = guest(&rig.account("guest", grants).await).await;
    for (route, model, words) in [
        ("work/v1/messages", "large", "grant you the model work/large"),
        ("work/v1/responses", "small-1", "does not serve /responses"),
        ("chatgpt/v1/responses", "m", "no provider"),
        ("work/v1/messages", "small-1", "200 OK"),
    ] {
        assert_says(call(&guest, &format!("POST /providers/{route}"), asking(model)).await, &[words]);
    }
    let headers = work.request(0).await.headers;
    let sent = ["authorization", "x-team", "anthropic-beta"].map(|name| &headers[name]);
    assert_eq!(sent, ["Bearer of-work", "a", "b1,b2"]);
    assert_eq!((work.answered(), rig.model.answered()), (1, 0));
}

#[tokio::test]
async fn a_request_is_relayed_up_to_32_mib() {
    let rig = Rig::new().await;
    let guest = guest(&rig).await;
    let body = asking("m").to_string();
    for (bytes, words) in [(32 << 20, "200 OK"), ((32 << 20) + 1, "at most 32 MiB")] {
        let padded = body.clone() + &" ".repeat(bytes - body.len());
        assert_says(call(&guest, "POST /openai/v1/chat/completions", padded).await, &[words]);
    }
    assert_eq!(rig.model.answered(), 1);
}

#[tokio::test]
async fn an_error_inside_a_stream_fails_the_turn_of_an_agent_that_ends_it_as_usual() {
    let rig = Rig::new().await;
    let failed =
        json!({"type": "response.failed", "response": {"error": {"code": "server_error", "message": "overloaded"}}});
    rig.model.script(Reply::new().raw(format!("event: response.failed\ndata: {failed}\n\n")));
    let body = json!({"model": "m", "input": [{}], "tools": [{}]}).to_string();
    let setup = format!(
        "printf 'POST /openai/v1/responses HTTP/1.0\\r\\ncontent-length: {}\\r\\n\\r\\n{body}' > /tmp/request",
        body.len()
    );
    let id = rig.begin(json!({"task": "t", "harness": "acp", "command": ["bash", "-c", CALLER], "setup": setup})).await;
    assert_says(rig.fails(id, FailureReason::Model).await, &["overloaded"]);
}

#[tokio::test]
async fn a_step_whose_tools_are_in_its_input_fails_the_loop_and_a_title_does_not() {
    let rig = Rig::new().await;
    rig.model.otherwise(|_| Reply::status(403));
    let guest = guest(&rig).await;
    let mut body = json!({"model": "m", "input": [{"type": "additional_tools", "tools": [{"type": "function"}]}]});
    call(&guest, "POST /openai/v1/responses", &body).await;
    assert_says(failure(guest.chunks("go").await), &["model", "403"]);
    body["text"] = json!({"format": {"type": "json_schema", "schema": {}}});
    call(&guest, "POST /openai/v1/responses", &body).await;
    guest.chunks("go").await.unwrap();
}

#[tokio::test]
async fn the_provider_reaches_the_network_only_for_a_sandbox_that_may() {
    let rig = Rig::new().await;
    let mut searching = asking("m");
    searching["tools"] = json!([{"type": "web_search"}]);
    for network in [json!("none"), json!(["example.com"])] {
        let start = json!({"harness": "acp", "command": ["bash", "-c", CALLER], "agent": {}, "network": network});
        let guest = rig.container(start).await.unwrap();
        for path in [
            "anthropic/v1/messages",
            "anthropic/v1/messages/count_tokens",
            "openai/v1/chat/completions",
            "openai/v1/responses",
            "openai/v1/responses/compact",
        ] {
            assert_says(call(&guest, &format!("POST /{path}"), &searching).await, &["400", "web_search", "`public`"]);
        }
        assert_says(call(&guest, "POST /anthropic/v1/messages", asking("m")).await, &["200 OK"]);
    }
    assert_eq!(rig.model.answered(), 2);
    let searching = json!({"model": "m", "stream": true, "input": searching["messages"], "tools": searching["tools"]});
    assert_says(call(&guest(&rig).await, "POST /openai/v1/responses", &searching).await, &["200 OK"]);
}

#[tokio::test]
async fn a_call_that_reports_no_usage_counts_against_the_account() {
    let rig = Rig::new().await;
    rig.model.otherwise(|_| Reply::new().text("x".repeat(4_000)).usage(0, 0));
    let guest = guest(&rig.account("guest", json!({"host": true, "tokensPerDay": 1000})).await).await;
    let route = "POST /openai/v1/chat/completions";
    assert_says(call(&guest, route, asking("scripted")).await, &["200 OK"]);
    // It is free, so asking again and again cannot itself spend the day's tokens.
    rig.model.otherwise(|_| Reply::status(400));
    until("the day's tokens to be spent", async || {
        call(&guest, route, asking("scripted")).await.contains("for today").then_some(())
    })
    .await;
}

#[tokio::test]
async fn the_built_in_agent_has_no_gateway() {
    let container = Rig::new().await;
    let ask = r"exec 3<> /dev/tcp/127.0.0.1/80; printf 'POST /openai/v1/responses HTTP/1.0\r\n\r\n' >&3; head -1 <&3; env | grep -c API_KEY";
    assert_says(container.container(json!({})).await.unwrap().sh(ask).await, &["404", "0"]);
}

#[tokio::test]
async fn usage_counts_against_the_turn_and_the_account() {
    let rig = Rig::new().await;
    rig.model.otherwise(|_| Reply::new().text("ok").usage(600, 1));
    let route = "POST /openai/v1/chat/completions";
    let guest = guest(&rig.account("guest", json!({"host": true, "tokensPerDay": 1000})).await).await;
    assert_says(call(&guest, route, asking("scripted")).await, &["200 OK"]);
    assert_says(json!(guest.chunks("again").await.unwrap()), &[r#""total_tokens":601"#]);
    until("the day's tokens to be spent", async || {
        call(&guest, route, asking("scripted")).await.contains("for today").then_some(())
    })
    .await;

    let twice =
        CALLER.replace("exec 3<>", "for _ in 1 2; do exec 3<>").replace("/tmp/answer ;;", "/tmp/answer; done ;;");
    let body = asking("scripted").to_string();
    let setup =
        format!("printf '{route} HTTP/1.0\\r\\ncontent-length: {}\\r\\n\\r\\n{body}' > /tmp/request", body.len());
    let start = json!({"task": "t", "harness": "acp", "command": ["bash", "-c", twice], "agent": {"max_tokens": 500}, "setup": setup});
    let id = rig.begin(start).await;
    assert_says(rig.fails(id, FailureReason::Budget).await, &["500 tokens"]);
    assert_eq!(rig.agent(id).await.unwrap().usage.total_tokens, 601);
}

#[tokio::test]
#[ignore = "needs python3"]
async fn the_gateway_is_reached_when_the_loopback_names_lead_to_the_server() {
    let rig = Rig::with([("TOWLINE_EGRESS_ALLOW", "127.0.0.1:9,localhost:9")]).await;
    rig.model.otherwise(|heard| as_asked(heard, Reply::new().text("through")));
    let mut start = example();
    start["task"] = "task".into();
    assert_eq!(rig.conversation(rig.finish(start).await).await, ["1> task", "1< through"]);
}
