//! How a call streams, waits and ends, in both formats.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::json;
use towline_model::{Event, ModelError, Usage};
use towline_testkit::{Gate, Reply as Scripted};

use crate::rig::*;

#[tokio::test]
async fn fragments_arrive_while_the_reply_goes_on_and_none_is_lost_to_a_cancelled_wait() {
    let rig = Rig::start().await;
    for id in BOTH {
        let gate = Gate::new();
        let mut call = rig.begin(
            id,
            Scripted::new().reasoning("hm", "sig").text("Wor").pause(&gate).text("king").bash("ls").usage(7, 3),
        );
        assert!(call.next().now_or_never().is_none());
        assert_eq!(call.next().await, Ok(Event::Reasoning("hm".into())));
        assert_eq!(call.next().await, Ok(Event::Text("Wor".into())));
        assert!(call.next().now_or_never().is_none());
        gate.open();
        assert_eq!(call.next().await, Ok(Event::Text("king".into())));
        assert_eq!(call.next().await, Ok(Event::ToolCallBegun));
        let Ok(Event::Done(reply)) = call.next().await else { panic!("{id} gave no reply") };
        assert_eq!(reply.parts[1], text("Working"));
        assert_eq!(
            reply.usage,
            Some(Usage { prompt_tokens: 7, cached_tokens: 0, completion_tokens: 3, nanodollars: None })
        );
        assert!(matches!(call.next().await, Err(ModelError::Fatal(_))));
    }
    assert_eq!(rig.model.answered(), 2);
}

#[tokio::test]
async fn dropping_a_call_hangs_up() {
    let rig = Rig::start().await;
    for id in BOTH {
        let gate = Gate::new();
        let mut call = rig.begin(id, Scripted::new().text("a").pause(&gate));
        assert_eq!(call.next().await, Ok(Event::Text("a".into())));
        drop(call);
        gate.abandoned().await;
    }
}

#[tokio::test]
async fn calls_share_connections_even_when_the_body_ends_after_the_reply() {
    const CALLS: usize = 40;
    let rig = Rig::start().await;
    for _ in 0..CALLS {
        let gate = Gate::new();
        rig.answer(CHAT, Scripted::new().text("a").raw("data: [DONE]\n\n").pause(&gate)).await.unwrap();
        gate.open();
    }
    // A call that begins before the last body has ended opens one more.
    let peers: HashSet<_> = rig.model.requests().iter().map(|heard| heard.peer).collect();
    assert!(peers.len() < CALLS / 2, "{peers:?}");
}

#[tokio::test]
async fn a_cut_stream_is_transient_even_with_a_whole_call_in_it() {
    let rig = Rig::start().await;
    for id in BOTH {
        let outcome = rig.answer(id, Scripted::new().text("a").bash("ls").cut()).await;
        assert!(matches!(outcome, Err(ModelError::Transient { .. })), "{outcome:?}");
    }
}

#[tokio::test]
async fn a_call_cut_by_the_output_limit_never_has_valid_arguments() {
    let rig = Rig::start().await;
    for id in BOTH {
        for arguments in ["", r#"{"command":"rm -r /tm"#] {
            let stream = Scripted::new().tool("job", json!("")).tool("bash", json!(arguments)).truncated();
            let reply = rig.answer(id, stream).await.unwrap();
            assert_eq!(reply.finish, towline_model::Finish::OutputLimit);
            assert_eq!(calls(&reply.parts).iter().map(|call| &call.arguments).collect::<Vec<_>>(), ["{}", arguments]);
        }
    }
}

#[tokio::test]
async fn silence_before_or_during_a_stream_is_transient() {
    let rig = Rig::start().await;
    for reply in [Scripted::status(200), Scripted::new().text("a")] {
        let gate = Gate::new();
        let outcome = tokio::spawn(finish(rig.begin(CHAT, reply.pause(&gate))));
        gate.reached().await;
        tokio::time::pause();
        let error = outcome.await.unwrap().unwrap_err();
        tokio::time::resume();
        assert!(matches!(&error, ModelError::Transient { message, .. } if message.contains("sent nothing")), "{error}");
    }
}

#[tokio::test]
async fn a_stream_left_open_after_its_finish_reason_ends_well_and_soon() {
    let rig = Rig::start().await;
    let last = json!({"choices": [{"delta": {"content": "a"}, "finish_reason": "stop"}]});
    let mut call = rig.begin(CHAT, events([last]).pause(&Gate::new()));
    assert_eq!(call.next().await, Ok(Event::Text("a".into())));
    tokio::time::pause();
    let event = tokio::time::timeout(Duration::from_secs(5), call.next()).await;
    assert!(matches!(event, Ok(Ok(Event::Done(_)))), "{event:?}");
}
