//! Pulls through the real gateway.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Mutex;

use serde_json::{Value, json};
use towline_image::Access;
use towline_testkit::{Registry, Tar, gzip, sha256};

use crate::rig::{Rig, assert_fails, docker_folder, proxy_to};

fn layer(text: &str) -> Vec<u8> {
    Tar::default().file("file", text).finish()
}

fn blob(tar: &[u8]) -> String {
    sha256(&gzip(tar))
}

/// A blob that is too short would count as cut, and be tried again.
fn same_length(mut bytes: Vec<u8>, length: usize) -> Vec<u8> {
    bytes.resize(length, b' ');
    bytes
}

#[tokio::test(flavor = "multi_thread")]
async fn an_index_gives_this_machines_image() {
    let rig = Rig::new().await;
    let [theirs, ours] =
        ["theirs", "ours"].map(|word| rig.registry.image(&[&layer(word)], gzip, json!({"Cmd": [word]})));
    let index = rig.registry.index(&[("s390x", &theirs), (Registry::ARCHITECTURE, &ours), ("unknown", &theirs)]);
    let image = rig.pull(&rig.registry.tag("both:1", &index)).await.unwrap();
    assert_eq!((image.entrypoint(), image.digest()), (vec!["ours".into()], &*sha256(index.to_string().as_bytes())));
    assert_eq!(
        rig.pull(&format!("{}/both@{}", rig.registry.host(), image.digest())).await.unwrap().entrypoint(),
        ["ours"]
    );

    let foreign = rig.registry.tag("foreign:1", &rig.registry.index(&[("s390x", &theirs)]));
    assert_fails(rig.pull(&foreign).await, "Invalid", "linux/s390x");
    assert_fails(rig.pull(&format!("{}/both:2", rig.registry.host())).await, "NotFound", "both:2");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_layer_is_fetched_once_for_pulls_side_by_side_and_progress_runs_to_its_size() {
    let rig = Rig::new().await;
    let shared = Tar::default().file("big", vec![7; 2 << 20]).finish();
    let own = layer("own");
    let push = |name, layers| rig.registry.tag(name, &rig.registry.image(layers, <[u8]>::to_vec, json!({})));
    let alone: [&[u8]; 1] = [&shared];
    let both: [&[u8]; 2] = [&shared, &own];
    let first = push("app:1", &alone);
    let second = push("app:2", &both);
    let gate = rig.registry.pause_blob(&sha256(&shared));
    let reports = Mutex::new(Vec::new());
    let access = rig.access();
    let (first, second) =
        tokio::join!(rig.images.pull(&first, &access, |report| reports.lock().unwrap().push(report)), async {
            gate.reached().await;
            rig.images.pull(&second, &access, |_| gate.open()).await
        });
    assert_eq!(first.unwrap().root().layers[0], second.unwrap().root().layers[1]);
    assert_eq!(rig.registry.downloads_of(&sha256(&shared)), 1);
    let done = Vec::from_iter(reports.into_inner().unwrap().iter().map(|report| report.done));
    assert!(done.len() > 2 && done.is_sorted() && done.last() == Some(&(shared.len() as u64)), "{done:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn what_does_not_match_its_digest_is_refused_and_nothing_stays() {
    let rig = Rig::new().await;
    let good = layer("good");
    let honest = layer("honest");
    let manifest = || rig.registry.image(&[&good, &honest], gzip, json!({}));
    let digest = |descriptor: &Value| descriptor["digest"].as_str().unwrap().to_owned();
    let reference = rig.registry.tag("app:1", &manifest());
    for (digest, bytes) in [
        (blob(&honest), same_length(gzip(&layer("forged")), gzip(&honest).len())),
        (blob(&honest), [gzip(&honest), gzip(&[])].concat()),
        (
            digest(&manifest()["config"]),
            same_length(b"{}".to_vec(), manifest()["config"]["size"].as_u64().unwrap() as usize),
        ),
        (sha256(manifest().to_string().as_bytes()), rig.registry.image(&[&good], gzip, json!({})).to_string().into()),
    ] {
        rig.registry.tag("app:1", &manifest());
        rig.registry.replace_blob(&digest, bytes);
        assert!(rig.pull(&reference).await.is_err(), "{digest}");
        rig.has_layers(0).await;
    }
    let mut swapped = manifest();
    swapped["layers"].as_array_mut().unwrap().reverse();
    assert_fails(rig.pull(&rig.registry.tag("app:1", &swapped)).await, "Invalid", "damaged");
    assert!(rig.images.list().is_empty());
    rig.pull(&rig.registry.tag("app:1", &manifest())).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dropped_pull_leaves_nothing() {
    let rig = Rig::new().await;
    let tar = layer("slow");
    let reference = rig.registry.push("app:1", &[&tar], json!({}));
    let gate = rig.registry.pause_blob(&blob(&tar));
    let unpacking = towline_testkit::until("unpacking", async || (rig.count("data/images/layers") == 1).then_some(()));
    tokio::select! {
        _ = rig.pull(&reference) => panic!("the pull passed the gate"),
        () = unpacking => {}
    }
    rig.has_layers(0).await;
    gate.open();
    rig.pull(&reference).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_proxy_sees_every_request_and_its_refusal_names_the_host() {
    let rig = Rig::new().await;
    let other = Registry::start().await;
    let tar = layer("a");
    let here = rig.registry.push("app:1", &[&tar], json!({}));
    let there = other.push("app:1", &[&tar], json!({}));
    let refused = format!("refused {}", other.host());
    assert_fails(rig.pull(&there).await, "Denied", &refused);
    for scheme in ["https", "http"] {
        rig.registry.redirect_blobs(&format!("{scheme}://{}", other.host()));
        assert_fails(rig.pull(&here).await, "Denied", &refused);
    }
    assert_eq!(other.downloads_of(&blob(&tar)), 0);
    let wider = proxy_to(&[rig.registry.host(), other.host()]).await;
    rig.images.pull(&here, &Access { proxy: Some(wider.url()), ..rig.access() }, |_| {}).await.unwrap();
    assert_eq!(other.downloads_of(&blob(&tar)), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn stored_logins_and_what_they_fetched_are_for_the_servers_user_alone() {
    let rig = Rig::new().await;
    let docker = docker_folder();
    let secret = layer("secret");
    let host = rig.registry.host();
    let reference = rig.registry.push("private:1", &[&secret], json!({}));
    rig.registry.require_login("ann", "sesame");
    assert_fails(rig.pull(&reference).await, "Denied", &format!("docker login {host}"));

    fs::create_dir(&docker).unwrap();
    let helper = docker.join("docker-credential-test");
    fs::write(
        &helper,
        format!(
            r#"#!/bin/sh
[ "$1 $(cat)" = "get {host}" ] && echo '{{"Username":"ann","Secret":"sesame"}}'"#
        ),
    )
    .unwrap();
    fs::set_permissions(&helper, fs::Permissions::from_mode(0o755)).unwrap();
    let in_file = json!({"auths": {&host: {"auth": "YW5uOnNlc2FtZQ=="}}});
    for config in [in_file, json!({"credHelpers": {&host: "test"}}), json!({"credsStore": "test"})] {
        fs::write(docker.join("config.json"), config.to_string()).unwrap();
        rig.pull(&reference).await.unwrap();
    }
    let own = Registry::start().await;
    let proxy = proxy_to(&[host, own.host()]).await;
    let stranger = Access { proxy: Some(proxy.url()), stored_logins: false, ..rig.access() };
    assert_fails(rig.images.pull(&reference, &stranger, |_| {}).await, "Denied", "owner");
    fs::remove_dir_all(docker).unwrap();

    let claimed = own.push("claimed:1", &[&secret], json!({}));
    own.replace_blob(&blob(&secret), vec![0; gzip(&secret).len()]);
    assert!(rig.images.pull(&claimed, &stranger, |_| {}).await.is_err());
    rig.images.pull(&own.push("proven:1", &[&secret], json!({})), &stranger, |_| {}).await.unwrap();
    rig.has_layers(1).await;
}
