//! A data folder that is in use, is from a newer Towline or another store, or is full.

use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::thread::UnshareFlags;
use serde_json::json;
use towline_client::Listing;
use towline_client::wire::api::{Delivery, Message};
use towline_testkit::until;

use crate::rig::{Rig, assert_says, refusal, soon};

pub async fn refused_start(rig: &Rig) -> String {
    let mut second = tokio::process::Command::from(rig.server.command());
    let output = soon(second.args(["serve", "--listen", "127.0.0.1:0"]).kill_on_drop(true).output()).await.unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[tokio::test]
async fn a_second_server_is_refused_and_the_first_is_not_disturbed() {
    let rig = Rig::new().await;
    let (id, gate) = rig.busy_agent().await;
    assert_says(refused_start(&rig).await, &["another Towline server", "--data"]);
    gate.open();
    rig.completes(id).await;
    assert_eq!(rig.heard(), ["task"]);
}

#[tokio::test]
async fn a_folder_from_a_newer_towline_is_refused_and_left_as_it_is() {
    let mut rig = Rig::new().await;
    let id = rig.shell("echo kept > here").await;
    assert!(rig.server.stop());
    let path = rig.server.data().join("format");
    let format = std::fs::read(&path).unwrap();
    std::fs::write(&path, "99\n").unwrap();
    assert_says(refused_start(&rig).await, &["99", "upgrade Towline"]);
    std::fs::write(&path, format).unwrap();
    rig.restart().await;
    assert_eq!(rig.sh(id, "cat here").await, "kept\n");
}

#[tokio::test]
async fn another_store_is_refused_while_the_folder_has_an_agents_files() {
    let mut rig = Rig::new().await;
    let id = rig.shell("echo kept > here").await;
    assert!(rig.server.stop());
    let [store, aside] = ["store.sqlite", "aside"].map(|name| rig.server.data().join(name));
    std::fs::rename(&store, &aside).unwrap();
    assert_says(refused_start(&rig).await, &["another store's agents", "--data"]);
    std::fs::rename(&aside, &store).unwrap();
    rig.restart().await;
    assert_eq!(rig.sh(id, "cat here").await, "kept\n");

    rig.erase(id).await.unwrap();
    assert!(rig.server.stop());
    std::fs::remove_file(store).unwrap();
    rig.restart().await;
    assert!(refusal(rig.agent(id).await).contains("not-found"));
}

/// A scratch folder whose `data` is a disk of its own, in a mount namespace of this thread's.
fn on_a_small_disk(options: &std::ffi::CStr) -> (tempfile::TempDir, std::path::PathBuf) {
    // SAFETY: only the mount namespace is unshared, so this thread and the others keep one table of descriptors.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }.expect("this test needs root");
    rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let data = folder.path().join("data");
    std::fs::create_dir(&data).unwrap();
    rustix::mount::mount("tmpfs", &data, "tmpfs", MountFlags::empty(), options).unwrap();
    (folder, data)
}

#[tokio::test]
#[ignore = "needs root"]
async fn on_a_full_disk_the_server_restarts_says_that_it_is_not_ready_and_gives_and_erases_work() {
    let (folder, data) = on_a_small_disk(c"size=400m,mode=700");
    let mut rig = Rig::within(folder, Vec::<(&str, &str)>::new()).await;
    let kept = rig.shell("echo precious > work").await;
    let large = rig.shell("head -c 50M /dev/zero > /tmp/large").await;
    let fill = || {
        let mut filler = std::fs::File::options().create(true).append(true).open(data.join("filler")).unwrap();
        std::io::copy(&mut std::io::repeat(1), &mut filler).unwrap_err();
    };
    let readiness = async |rig: &Rig| rig.http("GET /readyz", "").await.0;
    assert_eq!(readiness(&rig).await, 200);

    for stop in [|rig: &mut Rig| assert!(rig.server.stop()), |rig: &mut Rig| rig.server.kill()] {
        stop(&mut rig);
        fill();
        rig.restart().await;
        fill();
        assert_eq!(readiness(&rig).await, 503);
        assert_says(rig.refused("POST /api/agents", json!({"task": "x"})).await, &["503 unavailable", "disk", "full"]);
    }
    assert_says(rig.patch(kept).await, &["+precious"]);
    fill();
    rig.erase(large).await.unwrap();
    until("room", async || (readiness(&rig).await == 200).then_some(())).await;
    rig.server.stop();
    rustix::mount::unmount(&data, UnmountFlags::DETACH).unwrap();
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_full_disk_is_unavailable_and_loses_nothing_that_was_acknowledged() {
    let (folder, data) = on_a_small_disk(c"size=16m,mode=700");
    let mut rig = Rig::within(folder, Vec::<(&str, &str)>::new()).await;
    let (id, gate) = rig.busy_agent().await;
    let mut acknowledged = vec!["task".to_owned(), "before".into()];
    rig.queue(id, "before").await;

    std::fs::write(data.join("filler"), vec![1; 16 << 20]).unwrap_err();
    let refused = loop {
        let text = format!("{} {}", acknowledged.len(), "x".repeat(8_000));
        match rig.send(id, &Message::new(&text, Delivery::Queue)).await {
            Ok(_) => acknowledged.push(text),
            refused => break refusal(refused),
        }
    };
    assert_says(refused, &["unavailable: ", "full"]);
    assert_says(rig.refused("POST /api/agents", json!({"task": "x".repeat(16_000)})).await, &["503 unavailable"]);
    assert_eq!(rig.rows(id).await.unwrap().len(), acknowledged.len() + 1);

    std::fs::remove_file(data.join("filler")).unwrap();
    gate.open();
    rig.completes(id).await;
    rig.server.kill();
    rig.restart().await;
    let conversation = rig.conversation(id).await;
    assert!(
        conversation.iter().filter_map(|line| Some(line.split_once("> ")?.1)).eq(&acknowledged),
        "{conversation:?}"
    );
    rig.server.stop();
    rustix::mount::unmount(&data, UnmountFlags::DETACH).unwrap();
}

#[tokio::test]
async fn a_record_that_cannot_be_read_fails_its_one_agent_and_is_not_tried_again_unasked() {
    let mut rig = Rig::new().await;
    let healthy = rig.shell("true").await;
    let mut damaged = Vec::new();
    for _ in 0..3 {
        damaged.push(rig.busy_agent().await);
    }
    rig.server.kill();
    let url = format!("sqlite://{}", rig.server.data().join("store.sqlite").display());
    let mut store = <sqlx::SqliteConnection as sqlx::Connection>::connect(&url).await.unwrap();
    let damages = [
        "UPDATE agents SET standing = '{' WHERE id = $1",
        "UPDATE agents SET label = '{' WHERE id = $1",
        "UPDATE transcript_rows SET head = '{' WHERE agent = $1",
    ];
    for (damage, (id, _)) in damages.into_iter().zip(&damaged) {
        sqlx::query(damage).bind(id.to_string()).execute(&mut store).await.unwrap();
    }
    sqlx::Connection::close(store).await.unwrap();
    rig.restart().await;

    let is_at_rest = async || {
        let metrics = rig.request("GET /metrics").send().await.unwrap().text().await.unwrap();
        metrics.contains("towline_busy_agents 0\n").then_some(())
    };
    until("the server to give up", is_at_rest).await;
    assert_eq!(rig.agents(&Listing::default()).await.unwrap().agents.len(), 4);
    let unfollowable = rig.events(damaged[2].0, Default::default()).await.unwrap_err();
    assert!(!unfollowable.is_transient() && unfollowable.to_string().contains("cannot be read"), "{unfollowable}");
    for (id, _) in damaged {
        assert_says(rig.agent(id).await.unwrap().failure.unwrap().message, &["cannot be read", "erase this agent"]);
        assert_says(refusal(rig.resume(id).await), &["cannot be read"]);
        rig.erase(id).await.unwrap();
    }
    assert_eq!(rig.sh(healthy, "echo fine").await, "fine\n");
}

#[tokio::test]
async fn an_erased_agents_text_is_in_none_of_the_stores_files() {
    let rig = Rig::new().await;
    let kept = rig.shell("echo kept").await;
    let id = rig.shell("yes SECRET | head -3000").await;
    let has_secret = || {
        let bytes =
            ["store.sqlite", "store.sqlite-wal"].map(|name| std::fs::read(rig.server.data().join(name)).unwrap());
        String::from_utf8_lossy(&bytes.concat()).contains("SECRET")
    };
    assert!(has_secret());
    rig.erase(id).await.unwrap();
    assert!(!has_secret());
    assert_eq!(rig.results(kept).await, ["kept\n"]);
}
