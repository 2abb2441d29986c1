//! What a live sandbox does, whatever runs it.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use towline_client::wire::api::FailureReason;
use towline_client::wire::channel::{Exec, ExecOutput};
use towline_client::wire::tree::Event;
use towline_testkit::{Engine, Registry, shell_rootfs, until};

use crate::rig::{Inside, assert_says, soon};
use crate::{On, rig_on};

/// Answers each connection to port 8080 in HTTP. See the file.
const PROGRAM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/crates/sandboxes/init/tests/init/program.c");

/// Linked statically, so that it runs in every image.
pub fn program() -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("program");
    assert!(
        std::process::Command::new("cc")
            .args(["-static", "-w", "-pthread", PROGRAM, "-o"])
            .arg(&path)
            .status()
            .unwrap()
            .success()
    );
    std::fs::read(path).unwrap()
}

pub async fn commands_run_walled_in(on: On) {
    let rig = rig_on(on, &[]).await;
    let container = rig.container(json!({"env": {"GREETING": "hello"}})).await.unwrap();
    assert_eq!(container.sh("echo $GREETING $PWD $HOME $(id -u) $PPID").await, "hello /workspace /towline/home 0 1\n");
    let seen = container.sh("env; ls /var/run/secrets /run/secrets; cat /proc/1/environ").await;
    assert!(["TOWLINE_", "KUBE", "DOCKER", "API_KEY", "token"].iter().all(|word| !seen.contains(word)), "{seen}");
    assert_says(container.sh("grep CapEff /proc/self/status").await, &["00000000000004fb"]);
    assert_eq!(container.sh("kill -9 1; kill 1; touch /.towline-proxy/x 2>&- || echo alive").await, "alive\n");
    // A pod has an interface for the link, and there a network policy is the wall.
    if on != Some(Engine::Kubernetes) {
        assert_eq!(container.sh("grep -o '^ *[a-z]*[0-9]*:' /proc/net/dev | tr -d ' '").await, "lo:\n");
    }
    soon(container.stop()).await;
    if let Some(engine) = on {
        assert_eq!([engine.containers(container.id()).await, engine.files(container.id()).await], [[""; 0]; 2]);
    }
}

pub async fn files_the_tree_exec_and_a_port_are_served(on: On) {
    let rig = rig_on(on, &[]).await;
    let container = rig.container(json!({})).await.unwrap();
    let mut content = vec![0; 8 << 20];
    let mut random = fastrand::Rng::with_seed(8);
    random.fill(&mut content);
    container.put("/workspace/large", content.clone()).await.unwrap();
    assert!(container.get("/workspace/large").await.unwrap() == content);

    let mut tree = container.filetree();
    assert!(matches!(soon(tree.next()).await, Some(Ok(Event::Snapshot { .. }))));
    container.sh("touch new").await;
    let is_new = |event: &Event| matches!(event, Event::Inserted { path, .. } if *path == ["workspace", "new"]);
    while !is_new(&soon(tree.next()).await.unwrap().unwrap()) {}

    let mut process = container.exec(&Exec::new(["sh", "-c", "read -r word; echo $word; exit 3"])).await.unwrap();
    process.input.write_all(b"typed\n").await.unwrap();
    let output: Vec<_> = soon(process.output.try_collect()).await.unwrap();
    assert_eq!(output, [ExecOutput::Stdout(Bytes::from("typed\n")), ExecOutput::Exited(3)]);

    container.put("/workspace/program", program()).await.unwrap();
    let _serving = container.exec(&Exec::new(["sh", "-c", "chmod +x program; ./program"])).await.unwrap();
    let mut tunnel = until("the port", async || container.connect(8080).await.ok()).await;
    let mut answer = String::new();
    tunnel.write_all(b"GET /schema HTTP/1.0\r\n\r\n").await.unwrap();
    soon(tunnel.read_to_string(&mut answer)).await.unwrap();
    assert_says(answer, &["200 OK", "echo"]);
}

pub async fn memory_and_disk_are_limited(on: On) {
    let rig = rig_on(on, &[]).await;
    let container = rig.container(json!({"memory": 128 << 20, "disk": 8 << 20})).await.unwrap();
    let hog = "dd if=/dev/zero of=/dev/null bs=600M count=1000 && echo survived";
    let said = container.sh(&format!("exec {hog}")).await;
    assert!(said.contains("memory") && !said.contains("records out"), "{said}");

    // The three together pass the limit, and no two do.
    let write = async |path| container.sh(&format!("head -c 3000000 /dev/zero > {path}")).await;
    assert_eq!([write("/workspace/a").await, write("~/b").await], ["[no output]"; 2]);
    let slow = "while :; do head -c 100000 /dev/zero; sleep 0.02; done > /c";
    assert_says(container.sh(slow).await, &["disk limit"]);
    assert_eq!(container.sh("rm /c; wc -c < a").await, "3000000\n");
    let refused = container.put("/workspace/d", vec![0; 4 << 20]).await.unwrap_err();
    assert_says(refused, &["disk limit"]);

    if let Some(Engine::Docker) = on {
        let id = Engine::Docker.containers(container.id()).await.concat();
        let format = "{{.HostConfig.PidsLimit}},{{.HostConfig.CpuShares}},{{.Config.StopTimeout}}";
        assert_eq!(Engine::Docker.client(&format!("inspect -f {format} {id}")).await, ["4096,256,100"]);
    }
}

pub async fn an_image_from_a_registry_runs_and_a_bad_one_gives_its_cause(on: On) {
    let registry = Registry::start().await;
    let rig = rig_on(on, &[("TOWLINE_EGRESS_ALLOW", &registry.host()), ("TOWLINE_IDLE_PARK", "1ms")]).await;
    let push = |edition| {
        let layer = shell_rootfs().file("etc/edition", edition).finish();
        registry.push("team/app:1", &[&layer], json!({"Env": ["PATH=/bin", "A=image", "B=image"], "User": "7"}))
    };
    let start = |reference: &str| {
        let image = json!({"registry": {"reference": reference}});
        let task = "echo $A $B $(cat /etc/edition) $(id -u)";
        json!({"task": task, "model": "shell", "image": image, "env": {"B": "asked"}})
    };
    let id = rig.finish(start(&push("one"))).await;
    assert_eq!(rig.results(id).await, ["image asked one 0\n"]);
    push("two");
    assert_eq!(rig.sh(id, "cat /etc/edition").await, "one");

    let id = rig.begin(start(&format!("{}/team/absent:1", registry.host()))).await;
    assert_says(rig.fails(id, FailureReason::Sandbox).await, &["team/absent", "no such image"]);
}
