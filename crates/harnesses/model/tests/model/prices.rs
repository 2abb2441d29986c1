//! What calls cost. The expected sums are worked out from the providers' price lists.

use std::sync::mpsc;

use futures_util::StreamExt;
use serde_json::json;
use towline_model::{Cost, Models, Relayed};
use towline_testkit::{Gate, Reply as Scripted};

use crate::rig::*;

#[tokio::test]
async fn a_reply_is_priced_by_its_tier_and_its_use_of_the_cache() {
    let rig = Rig::start().await;
    let reply = |prompt| Scripted::new().text("a").usage(prompt, 100).cached(5_000).cache_written(1_000);
    let opus = Some(4_000 * 4_000 + 5_000 * 200 + 1_000 * 5_000 + 100 * 20_000);
    for (id, reply, expected) in [
        ("anthropic/claude-opus-5-6", reply(10_000), opus),
        ("openai/anthropic/claude-opus-5.6", reply(10_000), opus),
        (
            "responses/gpt-6.3-astra",
            reply(272_000),
            Some(266_000 * 8_000 + 5_000 * 400 + 1_000 * 10_000 + 100 * 40_000),
        ),
        (
            "responses/gpt-6.3-astra",
            reply(272_001),
            Some(266_001 * 16_000 + 5_000 * 800 + 1_000 * 20_000 + 100 * 60_000),
        ),
        ("openai/anthropic/claude-opus-5.6", reply(10_000).cost(0.0123), Some(12_300_000)),
        (CHAT, reply(10_000).cost(0.5), Some(500_000_000)),
        (CHAT, reply(10_000), None),
        ("anthropic/claude-opus-7", reply(10_000), None),
    ] {
        let usage = rig.answer(id, reply).await.unwrap().usage.unwrap();
        assert_eq!((usage.nanodollars, usage.cached_tokens), (expected, 5_000), "{id}");
    }
}

#[tokio::test]
async fn a_call_under_way_has_an_estimated_price() {
    let rig = Rig::start().await;
    for (id, has_price) in [("responses/gpt-6.3-astra", true), (RESPONSES, false)] {
        let mut call = rig.begin(id, Scripted::new().text("x".repeat(400)).pause(&Gate::new()));
        assert_eq!(call.nanodollars(), has_price.then_some(0));
        call.next().await.unwrap();
        assert_eq!(call.nanodollars(), has_price.then_some((call.budget_tokens() - 100) * 8_000 + 100 * 40_000));
    }
}

#[tokio::test]
async fn a_relayed_calls_reports_add_up_to_its_price() {
    let rig = Rig::start().await;
    let usage = json!({
        "input_tokens": 1_000,
        "cache_read_input_tokens": 100_000,
        "cache_creation_input_tokens": 300,
        "cache_creation": {"ephemeral_1h_input_tokens": 200},
        "output_tokens": 1,
    });
    rig.model.script(events([
        json!({"type": "message_start", "message": {"usage": usage}}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 50}}),
    ]));
    let body = json!({"model": "claude-haiku-5-5", "messages": [{"role": "user", "content": "hi"}]}).to_string();
    let call = Relayed::new("/anthropic/v1/messages", &Default::default(), body.into()).unwrap();
    let (spend, spent) = mpsc::channel();
    let answer = Models::default().relay(&rig.providers, call, move |cost| spend.send(cost).unwrap(), drop).await;
    answer.unwrap().into_body().count().await;
    let prices = spent.try_iter().map(|cost| if let Cost::Reported(usage) = cost { usage.nanodollars } else { None });
    let start = 1_000 * 500 + 100_000 * 50 + 100 * 625 + 200 * 1_000 + 2_500;
    assert_eq!(prices.collect::<Vec<_>>(), [Some(start), Some(49 * 2_500)]);
}
