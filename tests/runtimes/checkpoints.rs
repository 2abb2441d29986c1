//! Checkpoints hold a sandbox's whole root, and bring it back when the runtime has lost it.

use serde_json::json;
use towline_client::wire::api::{AgentId, Fork, Rewind};
use towline_testkit::{Engine, Registry, Tar, shell_rootfs};

use crate::lives::{lose_files, until_no_container};
use crate::rig::{Inside, Rig};
use crate::{On, rig_on};

const CHANGE: &str = "mkdir -p /tmp /opt/tool; for file in here ~/home /tmp/scratch; do echo one >$file; done
    echo installed >/opt/tool/run
    chmod 750 /opt/tool/run; echo changed >>/etc/edited; rm /etc/removed";
const CHANGE_AGAIN: &str = "for file in here ~/home /tmp/scratch; do echo two >$file; done; rm -r /opt/tool
    echo again >/etc/edited; echo back >/etc/removed; rm /etc/untouched";
const LOOK: &str = "for file in here ~/home /tmp/scratch /opt/tool/run /etc/edited /etc/removed /etc/untouched; \
    do if [ -e $file ]; then echo $(cat $file); else echo -; fi; done; [ ! -x /opt/tool/run ] || echo runs";
/// What [`LOOK`] prints before any change, and after each.
const PRISTINE: &str = "-\n-\n-\n-\nimage\nimage\nimage\n";
const CHANGED: &str = "one\none\none\ninstalled\nimage changed\n-\nimage\nruns\n";
const CHANGED_AGAIN: &str = "two\ntwo\ntwo\n-\nagain\nback\n-\n";

/// An idle `shell` agent that has run [`CHANGE`] on an image from the registry.
async fn changed_agent(on: On) -> (Rig, Registry, AgentId) {
    let registry = Registry::start().await;
    let rig = rig_on(on, &[("TOWLINE_EGRESS_ALLOW", &registry.host())]).await;
    let add = |tar: Tar, path| tar.file(path, "image\n");
    let layer = ["etc/edited", "etc/removed", "etc/untouched"].into_iter().fold(shell_rootfs(), add).finish();
    let reference = registry.push("team/app:1", &[&layer], json!({"Env": ["PATH=/bin"]}));
    let id =
        rig.finish(json!({"task": CHANGE, "model": "shell", "image": {"registry": {"reference": reference}}})).await;
    (rig, registry, id)
}

async fn newest(rig: &Rig, id: AgentId) -> u64 {
    rig.checkpoints(id).await.unwrap().pop().unwrap().number
}

pub async fn a_rewind_and_a_fork_restore_the_whole_root(on: On) {
    let (rig, _registry, id) = changed_agent(on).await;
    let changed = newest(&rig, id).await;
    rig.sh(id, CHANGE_AGAIN).await;
    let changed_again = newest(&rig, id).await;

    let fork = rig.fork(id, &Fork::default().at(changed)).await.unwrap().id;
    assert_eq!(rig.sh(fork, LOOK).await, CHANGED);
    assert_eq!(rig.sh(id, LOOK).await, CHANGED_AGAIN);
    for (checkpoint, expected) in [(changed, CHANGED), (0, PRISTINE), (changed_again, CHANGED_AGAIN)] {
        rig.rewind(id, &Rewind::to(checkpoint)).await.unwrap();
        assert_eq!(rig.sh(id, LOOK).await, expected, "at {checkpoint}");
    }
    assert_eq!(rig.attach(format!("{id}@{changed}")).await.unwrap().sh(LOOK).await, CHANGED);
    rig.erase(id).await.unwrap();
    rig.rewind(fork, &Rewind::to(0)).await.unwrap();
    assert_eq!(rig.sh(fork, LOOK).await, PRISTINE);
}

pub async fn a_wake_changes_no_file(on: On) {
    let (mut rig, _registry, id) = changed_agent(on).await;
    let before = newest(&rig, id).await;
    assert!(rig.server.stop());
    rig.restart().await;
    assert_eq!(rig.sh(id, LOOK).await, CHANGED);
    let later = rig.checkpoints_after(id, Some(before)).await.unwrap();
    assert!(!later.is_empty() && later.iter().all(|checkpoint| checkpoint.changed_files == 0), "{later:#?}");
}

pub async fn lost_files_come_back_from_the_last_checkpoint(on: On) {
    let (mut rig, _registry, id) = changed_agent(on).await;
    lose_files(&mut rig, on, id).await;
    assert_eq!(rig.sh(id, LOOK).await, CHANGED);
}

pub async fn the_root_of_a_killed_container_comes_back(engine: Engine) {
    let (rig, _registry, id) = changed_agent(Some(engine)).await;
    for (change, expected) in [("true", CHANGED), (CHANGE_AGAIN, CHANGED_AGAIN)] {
        rig.sh(id, change).await;
        engine.kill(id).await;
        until_no_container(engine, id).await;
        assert_eq!(rig.sh(id, LOOK).await, expected);
    }
}

pub async fn an_agent_keeps_its_default_image_when_the_tag_moves(engine: Engine) {
    let registry = Registry::start().await;
    let push = |edition| {
        let layer = shell_rootfs().file("etc/edition", edition).finish();
        registry.push("team/default:1", &[&layer], json!({"Env": ["PATH=/bin"]}))
    };
    let reference = push("one");
    let mut rig = rig_on(Some(engine), &[("TOWLINE_DEFAULT_IMAGE", &reference)]).await;
    let id = rig.shell("true").await;
    assert!(rig.server.stop());
    push("two");
    pull(engine, &reference).await;
    rig.restart().await;

    assert_eq!(rig.results(rig.shell("cat /etc/edition").await).await, ["two"]);
    assert_eq!(rig.sh(id, "cat /etc/edition").await, "one");
    let fork = rig.fork(id, &Fork::default()).await.unwrap().id;
    assert_eq!(rig.sh(fork, "cat /etc/edition").await, "one");
}

/// As an operator, or another pod on the node, would.
async fn pull(engine: Engine, reference: &str) {
    match engine {
        Engine::Docker => drop(engine.client(&format!("pull {reference}")).await),
        Engine::Kubernetes => {
            let socket = std::env::var("CONTAINERD_ADDRESS").unwrap();
            let mut ctr = tokio::process::Command::new("ctr");
            ctr.args(["--address", &socket, "-n", "k8s.io", "images", "pull", "--plain-http", reference]);
            let output = ctr.output().await.unwrap();
            assert!(output.status.success(), "{output:?}");
        }
    }
}
