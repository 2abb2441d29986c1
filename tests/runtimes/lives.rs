//! Parking, erasing, and a server's death.

use serde_json::json;
use towline_client::wire::api::AgentId;
use towline_testkit::{Engine, Sleeper, until};

use crate::rig::{Inside, Rig, assert_says};
use crate::{On, rig_on};

pub async fn until_no_container(engine: Engine, id: impl std::fmt::Display) {
    until("the container to go", async || engine.containers(&id).await.is_empty().then_some(())).await;
}

pub async fn a_park_keeps_every_file_and_an_erase_leaves_nothing(on: On) {
    let rig = rig_on(on, &[("TOWLINE_IDLE_PARK", "1ms")]).await;
    let id = rig.shell("echo kept | tee here ~/home /elsewhere").await;
    if let Some(engine) = on {
        until_no_container(engine, id).await;
        assert!(!engine.files(id).await.is_empty());
    }
    assert_eq!(rig.sh(id, "cat here ~/home /elsewhere 2>&- | cat").await, "kept\nkept\nkept\n");
    assert_says(rig.patch(id).await, &["b/here", "+kept"]);

    let _live = rig.attach(id).await.unwrap();
    rig.erase(id).await.unwrap();
    match on {
        Some(engine) => assert_eq!([engine.containers(id).await, engine.files(id).await], [[""; 0]; 2]),
        None => until("the files to go", async || (!rig.keeps_file("here")).then_some(())).await,
    }
}

pub async fn a_killed_server_leaves_no_process_and_the_next_one_removes_its_orphans(on: On) {
    let mut rig = rig_on(on, &[]).await;
    let sleeper = Sleeper::unique();
    let neighbour = rig_on(on, &[]).await;
    let (orphan, foreign) = tokio::try_join!(rig.container(json!({})), neighbour.container(json!({}))).unwrap();
    orphan.put("/workspace/orphaned", "").await.unwrap();
    let task = format!("echo kept > /tmp/here; {}\ncat /tmp/here", sleeper.command());
    let id = rig.begin(json!({"task": task, "model": "shell"})).await;
    sleeper.started().await;
    rig.server.kill();
    sleeper.ended().await;

    rig.restart().await;
    rig.completes(id).await;
    assert_says(rig.results(id).await.concat(), &["outcome is unknown", "kept\n"]);
    match on {
        Some(engine) => {
            until_no_container(engine, orphan.id()).await;
            until("the files to go", async || engine.files(orphan.id()).await.is_empty().then_some(())).await;
        }
        None => until("the files to go", async || (!rig.keeps_file("orphaned")).then_some(())).await,
    }
    assert_eq!(foreign.sh("echo spared").await, "spared\n");
    assert!(rig.server.stop());
    if let Some(engine) = on {
        assert_eq!(engine.containers(id).await, [""; 0]);
    }
}

/// Takes an agent's volumes or root away while the server is down.
pub async fn lose_files(rig: &mut Rig, on: On, id: AgentId) {
    rig.server.stop();
    match on {
        Some(engine) => {
            let verb = if engine == Engine::Docker { "volume rm" } else { "delete" };
            engine.client(&format!("{verb} {}", engine.files(id).await.join(" "))).await;
        }
        None => std::fs::rename(rig.server.data().join("sandboxes"), rig.server.data().with_file_name("lost")).unwrap(),
    }
    rig.restart().await;
}
