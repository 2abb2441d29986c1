//! Importing, pulling, running and removing images, and which of them an account may use.

use futures_util::stream;
use serde_json::{Value, json};
use towline_client::Result;
use towline_client::wire::api::ImageInfo;
use towline_testkit::{Registry, Tar, shell_rootfs};

use crate::rig::{Inside, Rig, User, assert_says, failure, refusal};

async fn import(user: &User, name: &str, tar: Vec<u8>) -> Result<ImageInfo> {
    user.import_image(name, stream::iter([Ok(tar.into())])).await
}

fn edition(text: &str) -> Vec<u8> {
    shell_rootfs().file("etc/edition", text).finish()
}

fn named(name: &str, digest: &str) -> Value {
    json!({"server": {"name": name, "digest": digest}})
}

fn start(image: Value, task: &str) -> Value {
    json!({"task": task, "model": "shell", "harness": "coder", "image": image})
}

fn run(image: Value) -> Value {
    json!({"image": image, "harness": "coder"})
}

#[tokio::test]
async fn an_imported_image_is_checked_by_name_and_digest_and_each_container_has_its_own_changes() {
    let rig = Rig::new().await;
    let image = import(&rig, "tiny", edition("one")).await.unwrap();
    assert_says(refusal(import(&rig, "broken", b"no archive".repeat(200)).await), &["invalid-request"]);
    assert_eq!(rig.images().await.unwrap(), std::slice::from_ref(&image));
    let connection = rig.connect().await.unwrap();
    let other = format!("sha256:{}", "0".repeat(64));
    for (name, digest, has) in [
        ("tiny", "", true),
        ("tiny", &image.digest, true),
        ("tiny", &other, false),
        ("broken", "", false),
        ("host", "", true),
    ] {
        assert_eq!(connection.has_image(name, digest).await.unwrap(), has, "{name} {digest}");
    }
    assert_says(failure(rig.container(run(named("tiny", &other))).await), &["tiny", "image ls"]);
    for _ in 0..2 {
        let container = rig.container(run(named("tiny", &image.digest))).await.unwrap();
        assert_eq!(container.sh("echo +mine >> /etc/edition; cat /etc/edition; ! command -v git").await, "one+mine\n");
    }
    // With no harness named, the image's own program is wanted.
    assert_says(failure(rig.container(json!({"image": named("tiny", "")})).await), &["command"]);
}

#[tokio::test]
async fn a_hosted_agent_wakes_on_the_image_that_it_began_with_which_cannot_be_removed_meanwhile() {
    let mut rig = Rig::with([("TOWLINE_IDLE_PARK", "1ms")]).await;
    let first = import(&rig, "tiny", edition("one")).await.unwrap();
    let id = rig.finish(start(named("tiny", ""), "echo work > NEW; echo installed > /bin/tool; rm /bin/stat")).await;
    rig.server.kill();
    rig.restart().await;
    assert_says(refusal(rig.remove_image("tiny").await), &["invalid-request", "use"]);
    import(&rig, "tiny", edition("two")).await.unwrap();
    rig.server.stop();
    rig.restart().await;
    assert_eq!(rig.sh(id, "cat /bin/tool /etc/edition; command -v stat").await, "installed\none");
    assert_says(rig.patch(id).await, &["b/NEW", "+work"]);

    rig.remove_image("tiny").await.unwrap();
    assert_says(refusal(rig.remove_image(&first.digest).await), &["invalid-request", "use"]);
    rig.erase(id).await.unwrap();
    rig.remove_image(&first.digest).await.unwrap();
    assert_says(refusal(rig.remove_image("tiny").await), &["not-found"]);
    assert_eq!(rig.images().await.unwrap(), []);
}

#[tokio::test]
async fn a_pull_reports_its_layers_and_the_images_environment_applies() {
    let registry = Registry::start().await;
    let rig = Rig::with([("TOWLINE_EGRESS_ALLOW", registry.host())]).await;
    let layers = [edition("one"), Tar::default().file("etc/edition", "two").finish()];
    let reference =
        registry.push("team/app:1", &[&layers[0], &layers[1]], json!({"Env": ["PATH=/bin", "A=image", "B=image"]}));
    let mut whole = std::collections::HashSet::new();
    let progress = |digest: &str, done, total| whole.extend((done == total).then(|| digest.to_owned()));
    let image = rig.pull_image(&reference, progress).await.unwrap();
    assert_eq!((whole.len(), &image.name), (2, &reference));

    let mut asked = start(json!({"registry": {"reference": reference}}), "echo $A $B $(cat /etc/edition)");
    asked["env"] = json!({"B": "asked"});
    assert_eq!(rig.results(rig.finish(asked).await).await, ["image asked two\n"]);
    assert!(whole.iter().all(|digest| registry.downloads_of(digest) == 1));
    let absent = format!("{}/team/absent:1", registry.host());
    assert_says(refusal(rig.pull_image(&absent, |_, _, _| {}).await), &["not-found", "team/absent"]);
}

#[tokio::test]
async fn the_egress_policy_covers_a_reference_and_where_it_redirects_to() {
    let admitted = Registry::start().await;
    let private = Registry::start().await;
    let rig = Rig::with([("TOWLINE_EGRESS_ALLOW", admitted.host())]).await;
    let user = rig.account("user", json!({})).await;
    admitted.redirect_blobs(&format!("http://{}", private.host()));
    let layer = Tar::default().file("a", "a").finish();
    for reference in [&admitted, &private].map(|registry| registry.push("app:1", &[&layer], json!({}))) {
        let words = ["forbidden", &private.host(), "TOWLINE_EGRESS_ALLOW"];
        assert_says(refusal(rig.pull_image(&reference, |_, _, _| {}).await), &words);
        assert_says(failure(user.container(run(json!({"registry": {"reference": reference}}))).await), &words);
    }
    assert_eq!(rig.images().await.unwrap(), []);
}

#[tokio::test]
async fn an_account_uses_imported_images_and_those_that_it_can_pull_itself() {
    let registry = Registry::start().await;
    let rig = Rig::with([("TOWLINE_EGRESS_ALLOW", registry.host())]).await;
    let user = rig.account("user", json!({})).await;
    let tar = edition("one");
    let imported = import(&rig, "tiny", tar.clone()).await.unwrap();
    assert_says(refusal(import(&user, "mine", Tar::default().finish()).await), &["forbidden", "owner"]);
    assert_says(refusal(user.remove_image("tiny").await), &["forbidden", "owner"]);
    user.finish(start(named("tiny", ""), "cat /etc/edition")).await;

    let reference = registry.push("app:1", &[&tar], json!({}));
    let pulling = run(json!({"registry": {"reference": reference}}));
    assert_eq!(user.container(pulling.clone()).await.unwrap().sh("/bin/cat /etc/edition").await, "one");
    let small = rig.account("small", json!({"disk": 100_000})).await;
    assert_says(refusal(small.pull_image(&reference, |_, _, _| {}).await), &["invalid-request"]);

    // It is cached now, and is no longer to be had without a login.
    registry.require_login("owner", "secret");
    let cached = rig.images().await.unwrap().into_iter().find(|image| image.name == reference).unwrap();
    rig.container(pulling.clone()).await.unwrap();
    assert_says(failure(user.container(pulling).await), &["forbidden"]);
    for name in [&cached.name, &cached.digest] {
        assert!(!user.connect().await.unwrap().has_image(name, "").await.unwrap());
        assert_says(failure(user.container(run(named(name, ""))).await), &["no such image"]);
    }
    assert_eq!(user.images().await.unwrap(), [imported]);
}
