//! What differs on Docker and on Kubernetes.

use futures_util::stream;
use serde_json::json;
use towline_client::wire::api::FailureReason;
use towline_testkit::{Engine, Registry, Tar, shell_rootfs};

use crate::commands::program;
use crate::rig::{Inside, assert_says, failure, refusal, soon};
use crate::rig_on;

pub async fn what_is_not_served_is_refused_with_a_remedy(engine: Engine) {
    let rig = rig_on(Some(engine), &[]).await;
    let import = rig.import_image("tiny", stream::iter([Ok(Tar::default().finish().into())])).await;
    for said in [refusal(rig.images().await), refusal(import), refusal(rig.remove_image("tiny").await)] {
        assert_says(said, &["invalid-request", "keeps no images", "registry"]);
    }
    assert_says(failure(rig.connect().await.unwrap().create_volume("cache", 1 << 20).await), &["no volumes"]);
    let start = json!({"task": "true", "model": "shell", "mounts": [{"source": env!("CARGO_MANIFEST_DIR")}]});
    assert_says(rig.refused("POST /api/agents", start).await, &["400", "mounts none", "copy"]);
    assert_eq!(rig.server().await.unwrap().lent, [""; 0]);
}

pub async fn an_account_gets_no_image_that_it_could_not_pull_itself(engine: Engine) {
    let registry = Registry::start().await;
    let unlisted = Registry::start().await;
    let rig = rig_on(Some(engine), &[("TOWLINE_EGRESS_ALLOW", &registry.host())]).await;
    let user = rig.account("user", json!({})).await;
    let layer = shell_rootfs().file("edition", "public").finish();
    let from = |registry: &Registry| {
        let reference = registry.push("app:1", &[&layer], json!({"Env": ["PATH=/bin"]}));
        json!({"image": {"registry": {"reference": reference}}, "harness": "coder"})
    };
    assert_says(failure(user.container(from(&unlisted)).await), &["forbidden", "TOWLINE_EGRESS_ALLOW"]);
    assert_eq!(user.container(from(&registry)).await.unwrap().sh("cat /edition").await, "public");

    // The engine holds it now, and would start it for anyone.
    registry.require_login("owner", "secret");
    assert_says(failure(user.container(from(&registry)).await), &["forbidden"]);
    let held = json!({"image": {"server": {"name": Engine::image(), "digest": ""}}, "harness": "coder"});
    assert_says(failure(user.container(held.clone()).await), &["no such image"]);
    if engine == Engine::Docker {
        assert_eq!(rig.container(held).await.unwrap().sh("ls /bin/busybox").await, "/bin/busybox\n");
    }
}

pub async fn a_program_starts_from_its_images_entrypoint(engine: Engine) {
    let registry = Registry::start().await;
    let rig = rig_on(Some(engine), &[("TOWLINE_EGRESS_ALLOW", &registry.host())]).await;
    let layer = Tar::default().file_with_mode("app/program", 0o755, program()).finish();
    let reference = registry.push("program:1", &[&layer], json!({"Entrypoint": ["./program"], "WorkingDir": "/app"}));
    assert_eq!(soon(rig.pull_image(&reference, |_, _, _| {})).await.unwrap().name, reference);
    let container = rig.container(json!({"image": {"registry": {"reference": reference}}})).await.unwrap();
    assert_eq!(soon(container.agent_schema()).await.unwrap(), json!({"title": "echo"}));
}

pub async fn a_default_image_that_cannot_be_pulled_gives_its_cause(engine: Engine) {
    let registry = Registry::start().await;
    let rig = rig_on(Some(engine), &[("TOWLINE_DEFAULT_IMAGE", &format!("{}/absent:1", registry.host()))]).await;
    let id = rig.begin(json!({"task": "true", "model": "shell"})).await;
    assert_says(rig.fails(id, FailureReason::Sandbox).await, &["pull", "absent:1"]);
    assert_eq!([engine.containers(id).await, engine.files(id).await], [[""; 0]; 2]);
}

pub async fn a_pull_that_fails_for_a_while_is_waited_out(engine: Engine) {
    let registry = Registry::start().await;
    let layer = shell_rootfs().file("edition", registry.host()).finish();
    let reference = registry.push("flaky:1", &[&layer], json!({"Env": ["PATH=/bin"]}));
    registry.refuse_once("/manifests/", 503, None);
    // The server does not read the default image itself, so the refusal is the engine's to meet.
    let rig = rig_on(Some(engine), &[("TOWLINE_DEFAULT_IMAGE", &reference)]).await;
    assert_eq!(rig.results(rig.shell("cat /edition").await).await, [registry.host()]);
    assert_eq!(registry.faults_left(), 0);
}

pub async fn a_pod_that_no_policy_confines_is_refused(engine: Engine) {
    let rig = rig_on(Some(engine), &[("TOWLINE_RUNTIME_CLASS", "unconfined")]).await;
    assert_says(failure(rig.container(json!({})).await), &["no network policy", "sandboxes.yaml"]);
}

pub async fn the_doctor_tries_a_sandbox(engine: Engine) {
    let rig = rig_on(Some(engine), &[]).await;
    let output = tokio::process::Command::from(rig.server.command()).arg("doctor").output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    let network = if engine == Engine::Docker { "only loopback" } else { "network policy" };
    assert_says(String::from_utf8(output.stdout).unwrap(), &["engine", "commands run in", network]);
}

pub async fn the_oci_runtime_is_passed_through(engine: Engine) {
    let rig = rig_on(Some(engine), &[("TOWLINE_OCI_RUNTIME", "absent-runtime")]).await;
    assert_says(failure(rig.container(json!({})).await), &["absent-runtime"]);
}

pub async fn a_pod_that_cannot_be_placed_gives_its_cause(engine: Engine) {
    for (setting, words) in [
        ("TOWLINE_STORAGE_CLASS", ["could not be scheduled", "PersistentVolumeClaim"]),
        ("TOWLINE_RUNTIME_CLASS", ["refused", "RuntimeClass \"absent\""]),
    ] {
        let rig = rig_on(Some(engine), &[(setting, "absent"), ("TOWLINE_SCHEDULE_WAIT", "3s")]).await;
        let id = rig.begin(json!({"task": "true", "model": "shell"})).await;
        assert_says(rig.fails(id, FailureReason::Sandbox).await, &words);
        assert_eq!([engine.containers(id).await, engine.files(id).await], [[""; 0]; 2]);
    }
}
