//! Pictures in each format.

use towline_model::Message::{Assistant, ToolResult, User};
use towline_model::{Block, Request};
use towline_testkit::{Gate, Heard, Reply as Scripted};

use crate::rig::*;

async fn sent(id: &str, data: &[u8]) -> Heard {
    let asked = [Block::text("Look"), picture(data)];
    let read = [Block::text("a.png"), picture(data)];
    let step = [bash("a", "{}"), bash("b", "{}")];
    let first = ToolResult { id: "a", content: &read, is_error: false };
    let messages = [user("go"), User(&asked), Assistant(&step), first, result("b", "done"), user("more")];
    Rig::start().await.sent(id, &Request { messages: &messages, ..hello() }).await
}

#[tokio::test]
async fn the_users_pictures_and_those_of_tools_arrive() {
    for id in ALL {
        let heard = sent(id, b"\xff\0dots").await;
        assert_eq!(heard.pictures(), vec![("image/png".into(), b"\xff\0dots".to_vec()); 2], "{id}");
        assert!(heard.tool_results()[0].starts_with("a.png") && heard.user_text().starts_with("go\nLook"), "{id}");
    }
}

#[tokio::test]
async fn a_picture_that_is_not_loaded_or_cannot_be_seen_is_told_of() {
    for provider in ["openai", "anthropic", "responses"] {
        for (name, data, words) in [("scripted", &b""[..], "not shown"), ("o3-mini", b"dots", "cannot see")] {
            let heard = sent(&format!("{provider}/{name}"), data).await;
            assert_eq!(heard.pictures(), []);
            assert!(heard.user_text().contains(words) && heard.tool_results()[0].contains(words), "{}", heard.body);
        }
    }
}

#[tokio::test]
async fn an_estimate_does_not_count_a_pictures_bytes_as_text() {
    let rig = Rig::start().await;
    let content = [picture(&[7; 300_000])];
    for id in ALL {
        rig.model.script(Scripted::new().text("a").pause(&Gate::new()));
        let mut call = rig.call(id, &Request { messages: &[User(&content)], ..hello() });
        call.next().await.unwrap();
        assert!((1_600..1_800).contains(&call.budget_tokens()), "{id}: {}", call.budget_tokens());
    }
}
