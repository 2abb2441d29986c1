//! Which failures are retried, and what the others tell the user.

use std::time::{Duration, SystemTime};

use serde_json::json;
use tokio::net::TcpSocket;
use towline_model::{Backoff, Event, ModelError};
use towline_testkit::{Reply as Scripted, ScriptedModel};

use crate::rig::*;

#[track_caller]
fn check_fatal(error: ModelError, words: &str) {
    assert!(matches!(&error, ModelError::Fatal(message) if message.contains(words)), "{error:?}");
}

#[tokio::test]
async fn overload_and_rate_limits_are_transient() {
    let rig = Rig::start().await;
    for status in [408, 409, 429, 500, 502, 503, 529] {
        let error = rig.answer(MESSAGES, Scripted::status(status)).await.unwrap_err();
        assert!(matches!(error, ModelError::Transient { retry_after: None, .. }), "{error:?}");
        assert!(error.to_string().ends_with(&format!("{status}: scripted refusal")), "{error}");
    }
}

#[tokio::test]
async fn retry_after_is_read_in_each_form() {
    let rig = Rig::start().await;
    let past = httpdate::fmt_http_date(SystemTime::UNIX_EPOCH);
    for (name, value, millis) in [
        ("retry-after", "7", Some(7000)),
        ("retry-after", "0.5", Some(500)),
        ("retry-after-ms", "250", Some(250)),
        ("retry-after", &past, Some(0)),
        ("retry-after", "-1", None),
        ("retry-after", "1e99", None),
        ("retry-after", "soon", None),
    ] {
        let error = rig.answer(CHAT, Scripted::status(429).header(name, value)).await.unwrap_err();
        let ModelError::Transient { retry_after, .. } = error else { panic!("{error:?}") };
        assert_eq!(retry_after, millis.map(Duration::from_millis), "{value}");
    }
}

#[tokio::test]
async fn a_refusal_names_the_setting_to_mend() {
    let rig = Rig::start().await;
    let quota = json!({"error": {"message": "You exceeded your current quota", "code": "insufficient_quota"}});
    let refusal = |status, error| Scripted::status(status).body(json!({ "error": error }));
    let capped = json!({"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}});
    let limited = json!({"message": "You have reached your specified workspace API usage limits."});
    let too_many = json!({"message": "Invalid 'tools': array too long.", "code": "array_above_max_length"});
    for (id, reply, words) in [
        (MESSAGES, Scripted::status(401), "check ANTHROPIC_API_KEY"),
        (CHAT, Scripted::status(403), "OPENAI_API_KEY may use the model \"scripted\""),
        (CHAT, Scripted::status(404).body("404 page not found"), "OPENAI_BASE_URL ends in /v1"),
        (CHAT, Scripted::status(400), "scripted refusal; check the model name"),
        (CHAT, Scripted::status(429).body(quota), "add credit"),
        (CHAT, refusal(429, json!({"code": "credit_balance_exhausted"})), "add credit"),
        (
            CHAT,
            refusal(429, json!({"type": "insufficient_quota", "code": "project_spend_limit_exceeded"})),
            "raise the",
        ),
        (MESSAGES, refusal(429, capped), "raise the spend limit of the account of ANTHROPIC_API_KEY"),
        (MESSAGES, refusal(400, limited), "raise the spend limit"),
        (CHAT, refusal(400, too_many), "attach fewer MCP servers"),
        (CHAT, Scripted::status(200).body("<!doctype html>"), "web page; check that OPENAI_BASE_URL"),
        (MESSAGES, events([json!({"error": {"type": "authentication_error"}})]), "check ANTHROPIC_API_KEY"),
    ] {
        check_fatal(rig.answer(id, reply).await.unwrap_err(), words);
    }
    check_fatal(finish(rig.call("shell", &hello())).await.unwrap_err(), "not a model");
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let rig = Rig::start().await;
    let elsewhere = ScriptedModel::start().await;
    let redirect = Scripted::status(307).header("location", &format!("{}/v1/messages", elsewhere.url()));
    check_fatal(rig.answer(MESSAGES, redirect).await.unwrap_err(), "set ANTHROPIC_BASE_URL to the final address");
    assert_eq!(elsewhere.answered(), 0);
}

#[tokio::test]
async fn an_error_is_one_short_line_without_secrets() {
    let mut rig = Rig::start().await;
    rig.providers.openai_base_url = Some(rig.model.url().replace("//", "//user:hunter2@") + "/v1?token=hunter2");
    let body = format!("bad key\n\u{1b}[2J {} {}", ScriptedModel::KEY, "é".repeat(1 << 20));
    let message = rig.answer(CHAT, Scripted::status(401).body(body)).await.unwrap_err().to_string();
    assert!(message.contains("bad key [2J [key]") && !message.contains("hunter2") && message.len() < 2000, "{message}");
}

#[tokio::test]
async fn each_servers_overflow_is_recognised_as_a_status_and_inside_a_stream() {
    let rig = Rig::start().await;
    for body in [
        json!({"type": "error", "error": {"message": "prompt is too long: 213462 tokens > 200000 maximum"}}),
        json!({"error": {"message": "Input tokens exceed the configured limit", "code": "context_length_exceeded"}}),
        json!({"object": "error", "message": "This model's maximum context length is 4096 tokens.", "code": 400}),
        json!({"error": {"message": "This endpoint's maximum context length is 131072 tokens.", "code": 400}}),
        json!({"error": {"message": "Provider returned error", "metadata": {"raw": "prompt is too long"}}}),
        json!({"error": {"message": "request exceeds the available context size", "type": "exceed_context_size_error"}}),
    ] {
        for reply in [Scripted::status(400).body(&body), events([body.clone()])] {
            assert!(matches!(rig.answer(CHAT, reply).await, Err(ModelError::ContextOverflow(_))), "{body}");
        }
    }
    assert!(matches!(rig.answer(MESSAGES, Scripted::status(413)).await, Err(ModelError::ContextOverflow(_))));
    let rate_limit = Scripted::status(429).body("quota for input token count exceeded");
    assert!(matches!(rig.answer(CHAT, rate_limit).await, Err(ModelError::Transient { .. })));
}

#[tokio::test]
async fn an_error_inside_a_200_is_transient_and_follows_what_came_before_it() {
    let rig = Rig::start().await;
    for (id, event) in [
        (MESSAGES, "event: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\"}}"),
        (CHAT, "data: {\"error\":{\"message\":\"upstream\",\"code\":502}}"),
        (CHAT, "data: {\"error\":\"upstream\"}"),
        (CHAT, "event: error\ndata: upstream"),
        (CHAT, "data: {\"choices\":[{\"finish_reason\":\"error\"}]}"),
        (CHAT, "data: {\"choices\":[{\"delta\":"),
    ] {
        let mut call = rig.begin(id, Scripted::new().text("a").raw(format!("{event}\n\ndata: [DONE]\n\n")));
        assert_eq!(call.next().await, Ok(Event::Text("a".into())));
        assert!(matches!(call.next().await, Err(ModelError::Transient { .. })), "{event}");
    }
}

#[tokio::test]
async fn a_refused_connection_is_transient_and_names_the_setting() {
    // Bound but not listening, so that nothing else can have the port.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let mut rig = Rig::start().await;
    rig.providers = providers(&format!("http://{}", socket.local_addr().unwrap()));
    let error = finish(rig.call(CHAT, &hello())).await.unwrap_err();
    assert!(matches!(&error, ModelError::Transient { message, .. } if message.contains("OPENAI_BASE_URL")), "{error}");
}

#[test]
fn backoff_starts_under_a_second_grows_and_ends() {
    let mut backoff = Backoff::default();
    let waits: Vec<_> = std::iter::from_fn(|| backoff.next(None)).collect();
    assert_eq!((waits.len(), backoff.attempts()), (10, 11));
    assert!(waits[0] < Duration::from_secs(1) && waits[..6].is_sorted(), "{waits:?}");
    assert!(waits.iter().all(|wait| *wait <= Duration::from_secs(30)), "{waits:?}");
}

#[test]
fn backoff_honours_retry_after_unless_it_is_too_long_to_wait_for() {
    let asked = Duration::from_secs(90);
    assert_eq!(Backoff::default().next(Some(asked)), Some(asked));
    assert_eq!(Backoff::default().next(Some(Duration::from_secs(86_400))), None);
}
