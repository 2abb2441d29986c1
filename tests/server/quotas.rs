//! What an account may keep on the server, and what the server does when its descriptors run short.

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::json;
use towline_client::wire::api::FailureReason;
use towline_testkit::{Registry, shell_rootfs};

use crate::rig::{Rig, assert_says};

#[tokio::test]
async fn an_account_keeps_as_many_agents_as_it_is_granted_and_the_owner_can_grant_more() {
    let rig = Rig::new().await;
    let user = rig.account("user", json!({"host": true, "agents": 2})).await;
    let start = json!({"task": "true", "model": "shell"});
    let first = user.shell("true").await;
    user.shell("true").await;
    assert_says(
        user.refused("POST /api/agents", &start).await,
        &["429 too-many", "agents that it is granted, 2", "erase"],
    );
    user.erase(first).await.unwrap();
    user.shell("true").await;

    let account = rig.accounts().await.unwrap()[0].id;
    let mut grants = rig.grants(account).await.unwrap();
    grants.agents = 3;
    assert_says(crate::rig::refusal(user.set_grants(account, grants.clone()).await), &["forbidden"]);
    rig.set_grants(account, grants).await.unwrap();
    user.shell("true").await;
    assert_says(user.refused("POST /api/agents", &start).await, &["granted, 3"]);
}

#[tokio::test]
async fn an_accounts_oldest_unused_image_makes_way_and_the_owners_never_does() {
    let registry = Registry::start().await;
    let mut rig = Rig::with([("TOWLINE_EGRESS_ALLOW", registry.host())]).await;
    let [owners, first, second, third] = ["owners", "first", "second", "third"].map(|name| {
        registry.push(&format!("{name}:1"), &[&shell_rootfs().file("etc/edition", name).finish()], json!({}));
        format!("{}/{name}:1", registry.host())
    });
    let start = |image: &str| json!({"task": "true", "model": "shell", "image": {"registry": {"reference": image}}});
    let held = async |rig: &Rig| Vec::from_iter(rig.images().await.unwrap().into_iter().map(|image| image.name));
    let agent = rig.finish(start(&owners)).await;
    rig.erase(agent).await.unwrap();
    let user = rig.account("user", json!({"images": 2})).await;
    let agent = user.finish(start(&owners)).await;
    user.erase(agent).await.unwrap();
    user.finish(start(&first)).await;
    let agent = user.finish(start(&second)).await;

    rig.server.stop();
    rig.restart().await;
    let user = crate::rig::User::new(rig.url(), &user.token);
    let waiting = user.begin(start(&third)).await;
    assert_says(
        user.fails(waiting, FailureReason::Sandbox).await,
        &["images that it is granted, 2", "erase the agents"],
    );
    user.erase(agent).await.unwrap();
    user.resume(waiting).await.unwrap();
    user.completes(waiting).await;
    assert_eq!(held(&rig).await, [first, owners, third]);
}

#[tokio::test]
async fn idle_sandboxes_are_parked_when_descriptors_run_short() {
    const LIMIT: u64 = 96;
    let rig = Rig::new().await;
    let server = Pid::from_raw(rig.server.pid() as i32);
    prlimit(server, Resource::Nofile, Rlimit { current: Some(LIMIT), maximum: Some(LIMIT) }).unwrap();
    let first = rig.shell("echo kept > here").await;
    // Each live sandbox takes at least two.
    for _ in 0..LIMIT / 2 {
        rig.shell("true").await;
    }
    assert_eq!(rig.sh(first, "cat here").await, "kept\n");
}
