//! Several servers of one deployment on one engine, each as its runtime alone.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use towline_engine::{Kind, Settings, Table};
use towline_runtime::{Error, Files, HostView, Identity, Image, Runtime, Sandbox, Spec};
use towline_testkit::Engine;

use crate::rig::soon;

fn unique() -> String {
    uuid::Uuid::new_v4().to_string()
}

async fn open(engine: Engine, deployment: &str, incarnation: &str) -> Arc<dyn Runtime> {
    let variables = HashMap::<_, _>::from_iter(engine.variables());
    let settings = Settings::read(Table::default(), |name| variables.get(name).cloned()).unwrap();
    let identity = Identity { deployment: deployment.into(), incarnation: incarnation.into() };
    match settings.kind {
        Kind::Kubernetes => towline_kubernetes::open(&settings, identity).await.unwrap(),
        _ => towline_docker::open(&settings, identity).await.unwrap(),
    }
}

async fn start(runtime: &Arc<dyn Runtime>, name: &str, files: Files, fence: u64) -> Result<Sandbox, Error> {
    let spec = Spec {
        name: name.into(),
        files,
        fence,
        memory_bytes: 256 << 20,
        disk_bytes: 1 << 30,
        env: Vec::new(),
        image: Image::Host(HostView::default()),
        mounts: Vec::new(),
    };
    soon(runtime.start(spec)).await
}

async fn sh(sandbox: &Sandbox, command: &str) -> String {
    sandbox.link().exec(command, Duration::from_secs(60)).await.unwrap().wait().await.unwrap().output
}

pub async fn a_higher_fence_takes_over_and_the_lower_one_can_do_no_harm(engine: Engine) {
    let deployment = unique();
    let name = unique();
    let (old, new) = tokio::join!(open(engine, &deployment, "old"), open(engine, &deployment, "new"));
    assert!(new.is_shared());
    let first = start(&old, &name, Files::Fresh, 1).await.unwrap();
    sh(&first, "echo kept | tee here /tmp/there").await;
    let earlier = engine.containers(&name).await;

    let second = start(&new, &name, Files::Kept, 2).await.unwrap();
    let later = engine.containers(&name).await;
    assert!(later.len() == 1 && (engine == Engine::Kubernetes || later != earlier), "{later:?}");
    soon(first.link().closed()).await;
    first.stop().await;
    for files in [Files::Kept, Files::Fresh] {
        assert!(matches!(start(&old, &name, files, 1).await, Err(Error::Superseded)));
    }
    old.close().await;
    assert_eq!(sh(&second, "cat here /tmp/there").await, "kept\nkept\n");
    assert_eq!(second.last_loss(), None);

    // Files that the successor made are safe while it is parked, too.
    start(&new, &name, Files::Fresh, 3).await.unwrap().stop().await;
    assert!(matches!(start(&new, &name, Files::Fresh, 2).await, Err(Error::Superseded)));
    assert!(!engine.files(&name).await.is_empty());
}

pub async fn a_sweep_spares_the_living_the_kept_and_other_deployments(engine: Engine) {
    let ours = unique();
    let theirs = unique();
    let servers = [(&ours, "sweeper"), (&ours, "alive"), (&ours, "dead"), (&theirs, "dead")];
    let [sweeper, alive, dead, foreign] =
        &futures_util::future::join_all(servers.map(|(deployment, id)| open(engine, deployment, id))).await[..]
    else {
        unreachable!()
    };
    let names = [(sweeper, ""), (alive, ""), (foreign, ""), (dead, "stored-"), (dead, "")];
    let names = names.map(|(runtime, prefix)| (runtime, format!("{prefix}{}", unique())));
    let starts = names.iter().map(|(runtime, name)| start(runtime, name, Files::Fresh, 0));
    let sandboxes = futures_util::future::try_join_all(starts).await.unwrap();
    let [.., (_, stored), (_, orphan)] = &names;

    let living = Box::pin(async { Ok(HashSet::from(["alive".into()])) });
    sweeper.sweep(|name| !name.starts_with("stored-"), living).await.unwrap();
    for sandbox in &sandboxes[..3] {
        assert_eq!(sh(sandbox, "echo spared").await, "spared\n");
    }
    assert_eq!([engine.containers(stored).await, engine.containers(orphan).await], [[""; 0]; 2]);
    assert!(!engine.files(stored).await.is_empty() && engine.files(orphan).await.is_empty());
    // A server that was taken for dead, and was not, goes on.
    assert_eq!(sh(&start(dead, stored, Files::Kept, 0).await.unwrap(), "echo back").await, "back\n");
}
