//! What a program needs of an agent over plain HTTP: its result, a command, and files.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use serde_json::json;
use towline_client::wire::api::{ExecRequest, Status};
use towline_testkit::{Reply, until};

use crate::rig::{Rig, assert_says, refusal, soon};

#[tokio::test]
async fn a_result_waits_for_every_queued_turn_and_has_the_last_words() {
    let rig = Rig::new().await;
    let (id, gate) = rig.busy_agent().await;
    let early = rig.result(id, Duration::from_secs(1)).await.unwrap();
    assert_eq!((early.agent.status, early.answer), (Status::Running, None));
    rig.model.script(Reply::new().text("Let me look.").bash("seq 2 > a"));
    rig.model.script(Reply::new().text("All ").text("done."));
    rig.queue(id, "more").await;
    let (result, ()) = tokio::join!(soon(rig.result(id, Duration::from_secs(3600))), async { gate.open() });
    let result = result.unwrap();
    assert_eq!((result.answer.as_deref(), result.agent.changes.unwrap().added), (Some("All done."), 2));

    rig.model.script(Reply::status(400));
    rig.queue(id, "fail").await;
    let failed = soon(rig.result(id, Duration::from_secs(3600))).await.unwrap();
    assert_eq!((failed.agent.status, failed.answer), (Status::Failed, None));
    assert_says(refusal(rig.result(id, Duration::from_secs(3601)).await), &["3600"]);
}

#[tokio::test]
async fn a_command_gives_its_outputs_apart_and_ends_at_its_limits() {
    let rig = Rig::new().await;
    let id = rig.shell("true").await;
    let route = format!("POST /api/agents/{id}/exec");
    let ran = rig.http(&route, json!({"command": "cat; [[ -d . ]] && pwd; printf 'a\\xff' >&2; exit 3"})).await;
    assert_eq!(ran, (200, json!({"exitCode": 3, "stdout": "/workspace\n", "stderr": "a\u{fffd}"})));
    assert_eq!(rig.exec(id, &ExecRequest::words(["echo", "$HOME; a"])).await.unwrap().stdout, "$HOME; a\n");
    let flood = rig.exec(id, &ExecRequest::script("yes | head -c 8388610")).await.unwrap();
    assert_eq!((flood.stdout.len(), flood.left_out_bytes), (8 << 20, Some(2)));

    let slow = rig.exec(id, &ExecRequest::script("trap '' HUP; sleep 7777").within_seconds(1)).await.unwrap();
    assert_eq!((slow.exit_code, slow.timed_out), (124, Some(true)));
    let left = ExecRequest::script("grep -la '777[7]' /proc/[0-9]*/cmdline");
    until("the command to be killed", async || rig.exec(id, &left).await.unwrap().stdout.is_empty().then_some(()))
        .await;

    for (body, cause) in [
        (json!({"command": " "}), "empty"),
        (json!({"command": ["no-such-program"]}), "no-such-program"),
        (json!({"command": "a\u{0}b"}), ""),
        (json!({"command": "true", "timeoutSeconds": 3601}), "3600"),
    ] {
        assert_says(rig.refused(&route, body).await, &["400", cause]);
    }
    let other = rig.account("other", json!({})).await;
    assert_says(other.refused(&route, json!({"command": "true"})).await, &["404"]);
    rig.retire(id).await.unwrap();
    assert_says(rig.refused(&route, json!({"command": "true"})).await, &["agent-retired"]);
}

#[tokio::test]
async fn a_file_goes_in_and_out_whole_and_a_broken_write_leaves_the_old_one() {
    let rig = Rig::new().await;
    let id = rig.shell("true").await;
    let content = Bytes::from_iter((0..3_000_000).map(|number| (number % 251) as u8));
    let read = async |path| Ok(rig.read_file(id, path).await?.try_collect::<Vec<_>>().await?.concat());
    rig.write_file(id, "new folder/a&b.bin", stream::iter([Ok(content.clone())])).await.unwrap();
    let broken = stream::iter([Ok(Bytes::from("half")), Err(std::io::Error::other("gone"))]);
    rig.write_file(id, "new folder/a&b.bin", broken).await.unwrap_err();
    assert!(read("/workspace/new folder/a&b.bin").await.unwrap() == content);
    rig.write_file(id, "./empty", stream::empty()).await.unwrap();
    assert!(read("empty").await.unwrap().is_empty());

    rig.exec(id, &ExecRequest::script("ln -s empty link")).await.unwrap();
    assert_eq!(rig.agent(id).await.unwrap().changes.unwrap().files, 3);
    rig.write_file(id, "link", stream::iter([Ok(Bytes::from("through\n"))])).await.unwrap();
    assert_eq!(read("empty").await.unwrap(), b"through\n");
    assert_eq!(rig.agent(id).await.unwrap().changes.unwrap().added, 2);

    assert_says(refusal(read("absent").await), &["not-found", "/workspace/absent"]);
    for path in ["new folder", "../etc/passwd", "~/a", ""] {
        assert_says(refusal(read(path).await), &["invalid-request"]);
    }
}
