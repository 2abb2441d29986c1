//! Files and pictures that come with a message.

use std::io::Cursor;

use serde_json::json;
use towline_client::wire::api::{Delivery, Fork, Message};
use towline_testkit::{Heard, Reply};

use crate::rig::{Rig, assert_says, refusal};

pub fn png(width: u32, height: u32) -> Vec<u8> {
    let mut bytes = Vec::new();
    image::GrayImage::new(width, height).write_to(&mut Cursor::new(&mut bytes), image::ImageFormat::Png).unwrap();
    bytes
}

pub fn widths(request: &Heard) -> Vec<u32> {
    request.pictures().iter().map(|(_, bytes)| image::load_from_memory(bytes).unwrap().width()).collect()
}

#[tokio::test]
async fn attachments_outlive_a_kill_and_their_agent_in_its_fork_and_go_with_the_last_erasure() {
    let mut rig = Rig::new().await;
    let (id, gate) = rig.busy_agent().await;
    let wide = png(4000, 4);
    let picture = rig.upload_attachment(" shot\u{202f}1.png ", wide.clone()).await.unwrap();
    let utf_16: Vec<_> = "\u{feff}panicked\r\nat main".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let text = rig.upload_attachment("trace.log", utf_16).await.unwrap();
    let binary = rig.upload_attachment("core", vec![0, 255]).await.unwrap();
    let message = Message::new("look", Delivery::Queue).attach(picture.id).attach(text.id).attach(binary.id);
    let row = rig.send(id, &message).await.unwrap().message_id;
    rig.server.kill();
    gate.open();
    rig.model.script(Reply::new().text("first done"));
    rig.model.script(Reply::new().bash("cd ~/attachments; wc -c <*/core; wc -c <*/shot*"));
    rig.restart().await;
    rig.completes(id).await;

    let request = rig.model.request(2).await;
    assert_eq!(widths(&request), [2000]);
    assert_says(
        request.user_text(),
        &["look", "shot\u{202f}1.png", "trace.log", ">\npanicked\nat main\n<", "core", "not Unicode"],
    );
    assert_eq!(rig.results(id).await, [format!("2\n{}\n", wide.len())]);
    let part = &json!(rig.row(id, row).await.parts)[1];
    assert_eq!([&part["type"], &part["mediaType"], &part["filename"]], ["file", "image/png", "shot\u{202f}1.png"]);

    let (fork, _) = (rig.fork(id, &Fork::default()).await.unwrap().id, rig.erase(id).await.unwrap());
    rig.queue(fork, "again").await;
    rig.completes(fork).await;
    assert_eq!(widths(rig.model.requests().last().unwrap()), [2000]);
    assert_eq!(rig.attachment(picture.id).await.unwrap(), wide);
    rig.erase(fork).await.unwrap();
    assert_says(refusal(rig.attachment(picture.id).await), &["no such attachment"]);
    assert_eq!(rig.disk_usage().await.unwrap().checkpoint_bytes, 0);
}

#[tokio::test]
async fn a_bad_or_foreign_attachment_is_refused_by_name() {
    let rig = Rig::new().await;
    for name in ["", "..", "a/b", "a\nb"] {
        assert_says(refusal(rig.upload_attachment(name, "x").await), &["`name`"]);
    }
    assert_says(refusal(rig.upload_attachment("a.png", png(9, 9)[..40].to_vec()).await), &["a.png cannot be read"]);
    assert_says(refusal(rig.upload_attachment("big", vec![0; (32 << 20) + 1]).await), &["at most"]);

    let own = rig.upload_attachment("page.html", "<script>").await.unwrap();
    assert_eq!(own.media_type, "text/plain");
    let other = rig.account("other", json!({"host": true})).await;
    assert_says(refusal(other.attachment(own.id).await), &["no such attachment"]);
    assert_says(
        other.refused("POST /api/agents", json!({"task": "t", "attachments": [own.id]})).await,
        &["no attachment"],
    );
    assert_says(
        rig.refused("POST /api/agents", json!({"task": "t", "attachments": vec![own.id; 11]})).await,
        &["at most 10"],
    );
    let to_shell = json!({"task": "t", "model": "shell", "attachments": [own.id]});
    assert_says(rig.refused("POST /api/agents", to_shell).await, &["`shell`", "towline cp"]);
    assert!(rig.agents(&Default::default()).await.unwrap().agents.is_empty());
}

#[tokio::test]
async fn each_attempt_gets_the_picture_and_a_long_text_is_cut_to_its_share_of_the_context() {
    let rig = Rig::new().await;
    let picture = rig.upload_attachment("a.png", png(8, 8)).await.unwrap().id;
    let text = rig.upload_attachment("long.txt", "a line\n".repeat(20_000)).await.unwrap().id;
    let agent = json!({"context_tokens": 20_000});
    rig.begin(json!({"task": "t", "attempts": ["", ""], "attachments": [picture, text], "agent": agent})).await;
    for request in [rig.model.request(0).await, rig.model.request(1).await] {
        assert_eq!(widths(&request), [8]);
        assert!(request.user_text().contains("cut here") && request.user_text().len() < 16_000);
    }
}

#[tokio::test]
async fn pictures_that_tools_read_are_kept_and_the_oldest_make_room() {
    let rig = Rig::new().await;
    let picture = rig.upload_attachment("a.png", png(8, 8)).await.unwrap().id;
    let path = format!("/towline/home/attachments/{:.8}/a.png", picture.to_string());
    let read = |reply: Reply, _| reply.tool("read_file", json!({"path": path}));
    rig.model.script((0..2).fold(Reply::new(), read));
    let id = rig.finish(json!({"task": "t", "attachments": [picture]})).await;
    rig.model.script((0..18).fold(Reply::new(), read));
    rig.queue(id, "more").await;
    rig.completes(id).await;
    let counts: Vec<_> = rig.model.requests().iter().map(|request| request.pictures().len()).collect();
    assert_eq!(counts, [1, 3, 3, 11], "{:?}", rig.results(id).await);
}

#[tokio::test]
async fn a_model_that_refuses_pictures_is_told_of_them_and_the_turn_goes_on() {
    let rig = Rig::new().await;
    let picture = rig.upload_attachment("a.png", png(8, 8)).await.unwrap().id;
    let error = json!({"error": {"code": 500, "message": "image input is not supported", "type": "server_error"}});
    rig.model.script(Reply::status(500).body(error));
    let id = rig.finish(json!({"task": "t", "attachments": [picture]})).await;
    assert_eq!(rig.model.requests().iter().map(widths).collect::<Vec<_>>(), [vec![8], vec![]]);
    assert_eq!(rig.notices(id).await, ["model"]);
}

#[tokio::test]
async fn an_attachment_that_does_not_fit_or_cannot_be_written_blocks_no_turn() {
    let rig = Rig::new().await;
    let log = rig.upload_attachment("big.log", "a line\n".repeat(20_000)).await.unwrap().id;
    rig.model.otherwise(|heard| match heard.user_text().len() {
        ..10_000 => Reply::new().text("ok"),
        _ => Reply::status(400).body(json!({"error": {"code": "context_length_exceeded", "message": "too long"}})),
    });
    let id = rig.finish(json!({"task": "t", "attachments": [log]})).await;
    assert_says(rig.model.requests().last().unwrap().user_text(), &["big.log", "does not fit"]);

    let blocked = rig.finish(json!({"task": "t", "attachments": [log], "setup": "touch ~/attachments"})).await;
    assert_says(rig.model.requests().last().unwrap().user_text(), &["big.log cannot be put into the sandbox"]);
    assert_eq!([rig.notices(id).await, rig.notices(blocked).await], [["model"], ["model"]]);
}
