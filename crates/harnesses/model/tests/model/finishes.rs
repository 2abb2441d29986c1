//! Each way in which a provider says that a reply has ended.

use serde_json::json;
use towline_model::{Finish, ModelError};
use towline_testkit::Reply as Scripted;

use crate::rig::{CHAT, MESSAGES, Rig};

#[tokio::test]
async fn every_finish_reason_is_told_from_a_normal_end() {
    let rig = Rig::start().await;
    for (reasons, expected) in [
        (&["stop", "end_turn", "stop_sequence", "eos"][..], Some(Finish::Complete)),
        (&["length", "max_tokens", "MAX_TOKENS"], Some(Finish::OutputLimit)),
        (&["pause_turn", "server_timeout", "compaction"], Some(Finish::Interrupted)),
        (&["refusal", "content_filter", "content_filter: RECITATION", "SAFETY"], Some(Finish::Refused)),
        (&["error", "schema_enforcement_failed", "MALFORMED_FUNCTION_CALL"], None),
    ] {
        for reason in reasons {
            let chat = json!({"choices": [{"delta": {}, "finish_reason": reason}]});
            let messages = json!({"type": "message_delta", "delta": {"stop_reason": reason}});
            for (id, event) in [(CHAT, chat), (MESSAGES, messages)] {
                let answer = rig.answer(id, Scripted::new().text("a").raw(format!("data: {event}\n\n"))).await;
                assert!(matches!(answer, Ok(_) | Err(ModelError::Transient { .. })), "{answer:?}");
                assert_eq!(answer.ok().map(|reply| reply.finish), expected, "{id} {reason}");
            }
        }
    }
}

#[tokio::test]
async fn a_refusal_or_nothing_with_a_normal_finish_is_no_answer() {
    let rig = Rig::start().await;
    for (delta, expected) in [(json!({"refusal": "no"}), Finish::Refused), (json!({"content": " "}), Finish::Empty)] {
        let event = json!({"choices": [{"delta": delta, "finish_reason": "stop"}]});
        let reply = rig.answer(CHAT, Scripted::new().raw(format!("data: {event}\n\n"))).await.unwrap();
        assert_eq!(reply.finish, expected);
    }
}
