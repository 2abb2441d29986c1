//! What an engine's sandbox keeps outside its volumes.

use serde_json::json;
use towline_testkit::{Engine, Reply, until};

use crate::rig::assert_says;
use crate::rig_on;

pub async fn what_set_up_installs_is_kept_exactly(engine: Engine) {
    let rig = rig_on(Some(engine), &[("TOWLINE_IDLE_PARK", "1ms")]).await;
    let setup = "set -e; mkdir -p /opt/tool; cd /opt/tool; echo 'echo installed' >run; chown 7:8 run; chmod 4755 run
        ln run twin; ln -s /opt/tool/run /bin/tool; echo scratch >/tmp/note; rm /bin/yes";
    let look = "sh /bin/tool; cat /tmp/note; rm /tmp/note; stat -c '%a %u:%g %h' /opt/tool/twin; [ -e /bin/yes ] || echo removed";
    let id = rig.finish(json!({"task": "true", "model": "shell", "setup": setup})).await;
    let parked = || until("the park", async || engine.containers(id).await.is_empty().then_some(()));
    parked().await;
    assert_eq!(rig.sh(id, look).await, "installed\nscratch\n4755 7:8 2\nremoved\n");
    parked().await;
    assert_eq!(rig.sh(id, "ls /tmp /opt/tool").await, "/opt/tool:\nrun\ntwin\n\n/tmp:\n");
}

pub async fn the_model_is_told_once_of_changes_that_a_killed_container_lost(engine: Engine) {
    let mut rig = rig_on(Some(engine), &[]).await;
    rig.model.otherwise(|_| Reply::new().text("done"));
    let id = rig.finish(json!({"task": "first"})).await;
    engine.kill(id).await;
    until("the container to go", async || engine.containers(id).await.is_empty().then_some(())).await;

    // This start finds the loss, and no turn runs in it.
    rig.patch(id).await;
    assert!(rig.server.stop());
    rig.restart().await;
    for message in ["second", "third"] {
        rig.queue(id, message).await;
        rig.completes(id).await;
    }
    let heard = rig.heard();
    assert_says(&heard[1], &["lost power", "may be gone", "second"]);
    assert!(!heard[0].contains("lost") && !heard[2].contains("lost"), "{heard:?}");
}
