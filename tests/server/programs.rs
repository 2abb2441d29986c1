//! Hosted programs: receipts that name no message, programs that misbehave, and the example built as an image.

use std::process::Command;

use futures_util::stream;
use serde_json::{Value, json};
use towline_client::wire::api::{Cursor, FailureReason, Fate};
use towline_testkit::{Reply, debian_rootfs};

use crate::harnesses::{EXAMPLE, as_asked};
use crate::rig::{Inside, Rig, assert_says, refusal};

fn faulty(task: &str) -> Value {
    json!({"task": task, "harness": "program", "command": ["python3", "-c", include_str!("faulty.py")]})
}

#[tokio::test]
#[ignore = "needs python3"]
async fn a_receipt_takes_the_oldest_row_with_its_words_and_with_none_writes_one() {
    let rig = Rig::new().await;
    let id = rig.begin(faulty("receipts")).await;
    rig.says(id, r#"{"for":3}"#).await;
    let first = rig.steer(id, "same").await;
    assert_says(refusal(rig.withdraw(id, first).await), &["message-settled"]);
    let (second, _) = (rig.steer(id, "same").await, rig.steer(id, "other").await);
    rig.completes(id).await;
    assert_eq!(
        rig.conversation(id).await,
        ["1> receipts", "1< got receipts", "1> other", "1> same", "1> its own", "1> same"]
    );
    assert_eq!(
        (rig.row(id, first).await.metadata.position, rig.row(id, second).await.metadata.position),
        (Some(4), Some(6))
    );
    assert_eq!(rig.results(id).await, ["waited"]);
    assert_eq!(rig.attach(id).await.unwrap().agent_schema().await.unwrap(), json!({"title": "faulty"}));
}

#[tokio::test]
#[ignore = "needs python3"]
async fn a_steer_that_is_missed_opens_the_next_turn() {
    let rig = Rig::new().await;
    let id = rig.begin(faulty("miss")).await;
    rig.says(id, "got miss").await;
    rig.steer(id, "late").await;
    rig.completes(id).await;
    assert_eq!(rig.conversation(id).await, ["1> miss", "1< got miss", "2> late", "2< got late"]);
}

#[tokio::test]
#[ignore = "needs python3"]
async fn a_program_that_breaks_down_fails_its_turn_and_is_started_again_for_the_next() {
    let rig = Rig::new().await;
    let id = rig.finish(faulty("well")).await;
    for (way, cause) in
        [("exit", "exited"), ("hang-up", "agent program"), ("rubbish", "not a JSON object"), ("misshapen", "not valid")]
    {
        rig.steer(id, way).await;
        assert_says(rig.fails(id, FailureReason::Other).await, &[cause]);
        assert_says(rig.conversation(id).await.pop().unwrap(), &["got", way]);
    }
    rig.steer(id, "refuse").await;
    assert_says(rig.fails(id, FailureReason::Other).await, &["not now"]);
    rig.resume(id).await.unwrap();
    rig.completes(id).await;
    assert_says(rig.conversation(id).await.pop().unwrap(), &["got refuse"]);
}

#[tokio::test]
async fn a_program_that_exits_at_once_misses_its_task_and_is_quoted() {
    let rig = Rig::new().await;
    let id = rig
        .begin(json!({"task": "task", "harness": "program", "command": ["sh", "-c", "echo no module; exit 3"]}))
        .await;
    assert_says(rig.fails(id, FailureReason::Other).await, &["status 3", "no module"]);
    assert_eq!(rig.rows(id).await.unwrap()[0].metadata.fate, Some(Fate::Missed));
}

#[tokio::test]
#[ignore = "takes a minute"]
async fn a_program_that_never_listens_misses_its_task() {
    let rig = Rig::new().await;
    let id = rig.begin(json!({"task": "task", "harness": "program", "command": ["sleep", "600"]})).await;
    let mut cursor = Cursor::default();
    while let Some(page) = Some(rig.page(id, cursor).await.unwrap()).filter(|page| page.status.is_active()) {
        cursor = page.cursor;
    }
    assert_says(rig.fails(id, FailureReason::Other).await, &["did not listen on 127.0.0.1:8080", "PORT"]);
    assert_eq!(rig.rows(id).await.unwrap()[0].metadata.fate, Some(Fate::Missed));
}

#[tokio::test]
#[ignore = "needs root, podman and TOWLINE_TEST_DEBIAN"]
async fn the_example_runs_from_its_containerfile_hosted_and_over_channels() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"set -e; podman="podman --root $PWD/root --runroot $PWD/run --storage-driver vfs --events-backend none"
        $podman import "$1" localhost/base
        $podman build --pull=never --network none --build-arg BASE=localhost/base --tag example "$2"
        $podman save --output example.tar example"#;
    let mut build = Command::new("sh");
    let built =
        build.args(["-c", script, "sh"]).arg(debian_rootfs()).arg(EXAMPLE).current_dir(&folder).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let rig = Rig::new().await;
    let archive = std::fs::read(folder.path().join("example.tar")).unwrap();
    rig.import_image("example", stream::iter([Ok(archive.into())])).await.unwrap();

    rig.model.otherwise(|heard| {
        as_asked(
            heard,
            if heard.tool_results().is_empty() { heard.command("ls /opt") } else { Reply::new().text("ok") },
        )
    });
    let image = json!({"server": {"name": "example", "digest": ""}});
    let id = rig.finish(json!({"task": "task", "harness": "program", "image": image})).await;
    assert_eq!(rig.results(id).await, ["agent.py\n"]);
    assert_eq!(rig.container(json!({"image": image})).await.unwrap().sh("task").await, "agent.py\n");
}
