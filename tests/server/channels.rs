//! The nine channels. Each check runs on a container that was run, and on a hosted agent that was attached to.

use futures_util::{StreamExt, TryStreamExt};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use towline_client::Container;
use towline_client::wire::api::{self, Delivery, Status};
use towline_client::wire::channel::Fate;
use towline_client::wire::endpoint::Attach;
use towline_client::wire::tree::{Event, Node};
use towline_client::wire::{Chunk, ContainerPath};
use towline_testkit::{Gate, Reply};

use crate::rig::{HOLD, Inside, MODEL, Rig, assert_says, failure, soon};

async fn on_both(model: &str, check: impl AsyncFn(&Rig, &Container)) {
    let rig = Rig::new().await;
    check(&rig, &rig.container(json!({"agent": {"model": model}})).await.unwrap()).await;
    let attach = Attach::new(rig.finish(json!({"task": "true", "model": model})).await).with_postgres();
    check(&rig, &soon(rig.connect().await.unwrap().attach(&attach)).await.unwrap()).await;
}

fn text(text: &str) -> Chunk {
    Chunk::AssistantTextContent { text: text.into() }
}

#[tokio::test]
async fn filetree_gives_a_snapshot_and_then_each_change() {
    on_both("shell", async |_, container| {
        container.put("/workspace/old", "abc").await.unwrap();
        let mut events = container.filetree();
        let Event::Snapshot { children } = soon(events.next()).await.unwrap().unwrap() else { panic!("no snapshot") };
        assert!(children.iter().all(|node| !["proc", "sys", "dev"].contains(&node.name())));
        let workspace = children.iter().find(|node| node.name() == "workspace");
        let Some(Node::Directory { children, changes: true, .. }) = workspace else { panic!("{workspace:?}") };
        assert!(matches!(&children[..], [Node::File { name, size: Some(3), .. }] if name == "old"), "{children:?}");

        container.sh("mv old new").await;
        let mut changes = events
            .try_filter_map(async |event| {
                let (sign, path) = match event {
                    Event::Removed { path } => ('-', path),
                    Event::Inserted { path, .. } => ('+', path),
                    _ => return Ok(None),
                };
                Ok((path[0] == "workspace").then(|| format!("{sign}{}", path.join("/"))))
            })
            .boxed();
        for expected in ["-workspace/old", "+workspace/new"] {
            assert_eq!(soon(changes.next()).await.unwrap().unwrap(), expected);
        }
    })
    .await;
}

#[tokio::test]
async fn files_are_read_and_written_and_a_bad_path_is_explained() {
    on_both("shell", async |_, container| {
        container.put("/workspace/é 😀", &b"\0\xff\r\n"[..]).await.unwrap();
        assert_eq!(container.sh("od -An -tx1 'é 😀'; ln -s 'é 😀' link").await, " 00 ff 0d 0a\n");
        assert_eq!(container.get("/workspace/link").await.unwrap(), &b"\0\xff\r\n"[..]);

        assert_says(failure(container.get("/workspace/absent").await), &["/workspace/absent"]);
        assert_says(failure(container.get("/workspace").await), &["/workspace"]);
        assert_says(failure(container.get("/workspace/../etc/passwd").await), &["\"..\"", "each name by itself"]);
        assert_says(failure(container.get("").await), &["empty", "list its components"]);
        assert_says(failure(container.put("/workspace/absent/file", "x").await), &["/workspace/absent"]);
        let joined = container.write(ContainerPath(vec!["tmp/a".into()]), futures_util::stream::empty());
        assert_says(failure(soon(joined).await), &["tmp/a", "each name by itself"]);
    })
    .await;
}

#[tokio::test]
async fn database_connections_reach_the_caller_side_by_side() {
    on_both("shell", async |_, container| {
        let script =
            "exec 3<>/dev/tcp/127.0.0.1/81 4<>/dev/tcp/127.0.0.1/81; printf a >&3; printf b >&4; cat <&4; cat <&3";
        let database = async {
            let mut both = Vec::new();
            for _ in 0..2 {
                both.push(container.next_database_connection().await.unwrap());
            }
            for mut connection in both {
                let byte = connection.read_u8().await.unwrap();
                connection.write_all(&[byte.to_ascii_uppercase(), b'\n']).await.unwrap();
            }
        };
        assert_eq!(tokio::join!(container.sh(script), soon(database)).0, "B\nA\n");
    })
    .await;
}

#[tokio::test]
async fn the_newest_scope_that_asks_takes_the_database_connections() {
    let rig = Rig::new().await;
    let container = rig.container(json!({})).await.unwrap();
    let attach = Attach::new(container.id()).with_postgres();
    let taker = soon(rig.connect().await.unwrap().attach(&attach)).await.unwrap();
    let onlooker = rig.attach(container.id()).await.unwrap();
    let answer = async |by: &Container, text: &str| {
        soon(by.next_database_connection()).await.unwrap().write_all(text.as_bytes()).await.unwrap();
    };
    assert_eq!(tokio::join!(onlooker.sh("cat </dev/tcp/127.0.0.1/81"), answer(&taker, "new")).0, "new");
    soon(taker.stop()).await;
    assert_eq!(tokio::join!(onlooker.sh("cat </dev/tcp/127.0.0.1/81"), answer(&container, "old")).0, "old");
}

#[tokio::test]
async fn loops_stream_their_chunks_and_continue_one_conversation() {
    on_both(MODEL, async |rig, container| {
        rig.model.script(Reply::new().reasoning("Hm", "").text("Look").bash("echo seen; exit 3").usage(7, 2));
        let chunks = json!(container.chunks("first").await.unwrap());
        let of = |kind: &str| chunks.as_array().unwrap().iter().find(|chunk| chunk["type"] == kind).unwrap();
        let kinds = ["assistant_reasoning", "Look", "assistant_tool_call", "tool_response", "\"ok\""];
        assert_says(&chunks, &kinds);
        assert_eq!(of("assistant_tool_call")["arguments"], r#"{"command":"echo seen; exit 3"}"#);
        assert_eq!(of("assistant_tool_call")["id"], of("tool_response")["id"]);
        assert_says(&of("tool_response")["content"][0]["text"], &["seen"]);
        assert_eq!(of("usage")["total_tokens"], 9);

        assert_eq!(container.chunks("second").await.unwrap(), [text("ok")]);
        assert!(rig.model.requests().pop().unwrap().user_text().ends_with("first\nsecond"));
        let schema = container.agent_schema().await.unwrap();
        assert!(schema["properties"]["model"].is_object() && schema["additionalProperties"] == false, "{schema}");
    })
    .await;
}

#[tokio::test]
async fn an_enqueued_message_is_missed_dequeued_or_delivered_and_cuts_nothing_short() {
    on_both(MODEL, async |rig, container| {
        assert_eq!(soon(container.enqueue("too early")).await.unwrap(), Fate::Missed);
        let gate = Gate::new();
        rig.model.script(Reply::new().pause(&gate).text("first"));
        let chunks = container.run_loop("go");
        gate.reached().await;
        let calls = rig.model.answered();
        let withdrawn = [container.enqueue("never"), container.enqueue("nor this")];
        let dequeues = [container.dequeue(), container.dequeue()];
        let delivered = [container.enqueue("one"), container.enqueue("two")];
        assert_says(failure(container.chunks("another").await), &["busy: "]);
        for (dequeue, found) in dequeues.into_iter().zip([true, false]) {
            assert_eq!(soon(dequeue).await.unwrap(), found);
        }
        assert_eq!(rig.model.answered(), calls);
        gate.open();
        for (fates, expected) in [(withdrawn, Fate::Dequeued), (delivered, Fate::Delivered)] {
            assert_eq!(soon(futures_util::future::try_join_all(fates)).await.unwrap(), [expected; 2]);
        }
        let user = |prompt: &str| Chunk::User { prompt: prompt.into() };
        assert_eq!(
            soon(chunks.try_collect::<Vec<_>>()).await.unwrap(),
            [text("first"), user("one"), user("two"), text("ok")]
        );
        assert_says(rig.model.request(calls).await.user_text(), &["go\none\n\ntwo"]);
    })
    .await;
}

#[tokio::test]
async fn a_retry_takes_back_what_the_dropped_attempt_streamed() {
    on_both(MODEL, async |rig, container| {
        rig.model.script(Reply::new().text("half").cut());
        let chunks = container.chunks("go").await.unwrap();
        let [first, Chunk::Notification { is_fatal: false, message }, last] = &chunks[..] else { panic!("{chunks:?}") };
        assert_eq!((first, last), (&text("half"), &text("ok")));
        assert_eq!((&message["kind"], &message["discard"]), (&json!("retry"), &json!(true)));
    })
    .await;
}

#[tokio::test]
async fn on_a_hosted_agent_the_verbs_go_through_its_inbox_and_a_stop_only_leaves() {
    let rig = Rig::new().await;
    let id = rig.shell("true").await;
    let attached = rig.attach(id).await.unwrap();
    assert_says(failure(attached.chunks(&"x".repeat(16_001)).await), &["message-too-long: "]);
    assert_eq!(soon(attached.enqueue("no turn runs")).await.unwrap(), Fate::Missed);
    assert_eq!(rig.rows(id).await.unwrap().len(), 2);

    let _chunks = attached.run_loop(HOLD);
    rig.says(id, "released").await;
    let by_http = rig.queue(id, "echo by http").await;
    let _fate = attached.enqueue("echo by channel");
    let enqueued = rig.follow(id, |seen| seen.waiting().find(|row| row.id != by_http).cloned()).await;
    assert_eq!(enqueued.metadata.delivery, Some(Delivery::Steer));
    assert!(soon(attached.dequeue()).await.unwrap());
    assert_eq!(rig.row(id, enqueued.id).await.metadata.fate, Some(api::Fate::Withdrawn));

    soon(attached.stop()).await;
    assert_eq!(rig.agent(id).await.unwrap().status, Status::Running);
    rig.release(id).await;
    rig.completes(id).await;
    assert_eq!(rig.results(id).await, ["", "", "by http\n"]);
}
