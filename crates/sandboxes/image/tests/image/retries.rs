//! Registries that fail for a while, and registries that count pulls.

use std::time::{Duration, Instant, SystemTime};

use serde_json::json;
use towline_image::{Access, describe};
use towline_testkit::{Tar, sha256};

use crate::rig::{Rig, assert_fails};

fn layer(text: &str) -> Vec<u8> {
    Tar::default().file("file", text).finish()
}

#[tokio::test(flavor = "multi_thread")]
async fn refusals_that_pass_are_waited_out_for_as_long_as_the_registry_asks() {
    let rig = Rig::new().await;
    let reference = rig.registry.push("app:1", &[&layer("a")], json!({}));
    rig.registry.refuse_once("/manifests/", 429, Some("2"));
    rig.registry.refuse_once("/blobs/", 503, None);
    rig.registry.refuse_once("/blobs/", 502, None);
    let began = Instant::now();
    rig.pull(&reference).await.unwrap();
    // Without the header, the three waits come to 2 s at most.
    assert!(began.elapsed() >= Duration::from_secs(3));
    assert_eq!(rig.registry.faults_left(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_service_that_is_down_is_not_taken_for_a_wrong_login() {
    let rig = Rig::new().await;
    let reference = rig.registry.push("app:1", &[&layer("a")], json!({}));
    rig.registry.require_login("ann", "sesame");
    rig.registry.refuse_once("/token", 503, Some("600"));
    let stranger = Access { stored_logins: false, ..rig.access() };
    assert_fails(rig.images.pull(&reference, &stranger, |_| {}).await, "Unavailable", "503");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_wait_or_a_lasting_refusal_fails_at_once() {
    let rig = Rig::new().await;
    let reference = rig.registry.push("app:1", &[&layer("a")], json!({}));
    let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
    for (wait, words) in [("21600", "try again in 21600 s"), (&in_an_hour, "try again in 35")] {
        rig.registry.refuse_once("/manifests/", 429, Some(wait));
        assert_fails(rig.pull(&reference).await, "Unavailable", words);
    }
    rig.registry.refuse_once("/blobs/", 400, None);
    assert_fails(rig.pull(&reference).await, "Unavailable", "400 Bad Request");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cut_layer_is_resumed_with_or_without_ranges() {
    for serves_ranges in [true, false] {
        let rig = Rig::new().await;
        let content = String::from_iter((0..50_000).map(|number| format!("{number}\n")));
        let tar = layer(&content);
        let reference = rig.registry.tag("app:1", &rig.registry.image(&[&tar], <[u8]>::to_vec, json!({})));
        if !serves_ranges {
            rig.registry.ignore_ranges();
        }
        rig.registry.cut_once(&sha256(&tar));
        let image = rig.pull(&reference).await.unwrap();
        assert!(std::fs::read_to_string(image.root().layers[0].join("file")).unwrap() == content);
        assert_eq!(rig.registry.downloads_of(&sha256(&tar)), 2);
        assert_eq!(rig.registry.blob_bytes_served() < tar.len() * 3 / 2, serves_ranges);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unchanged_image_costs_no_second_pull_and_still_needs_the_right_to_read_it() {
    let rig = Rig::new().await;
    let stranger = Access { stored_logins: false, ..rig.access() };
    let mut reference = String::new();
    for (edition, downloads) in [("one", 2), ("one", 2), ("two", 4)] {
        reference = rig.registry.push("app:1", &[&layer(edition)], json!({"Cmd": [edition]}));
        assert_eq!(rig.images.pull(&reference, &stranger, |_| {}).await.unwrap().entrypoint(), [edition]);
        assert_eq!(describe(&reference, &stranger).await.unwrap().entrypoint, [edition]);
        assert_eq!(rig.registry.manifest_downloads(), downloads);
    }
    let small = Access { bytes_max: 10, ..rig.access() };
    assert_fails(rig.images.pull(&reference, &small, |_| {}).await, "Invalid", "more than 10");
    assert_fails(describe(&reference, &small).await, "Invalid", "more than 10");
    rig.registry.require_login("ann", "sesame");
    assert_fails(rig.images.pull(&reference, &stranger, |_| {}).await, "Denied", "login");
    assert_fails(describe(&reference, &stranger).await, "Denied", "login");
}
