//! Names, removal, and what the next server finds.

use std::collections::HashSet;
use std::fs;

use towline_image::Images;
use towline_runtime::Runtime;
use towline_testkit::{Tar, shell_rootfs};

use crate::rig::{Rig, assert_fails};

#[tokio::test(flavor = "multi_thread")]
async fn an_image_stays_for_those_who_use_it() {
    let rig = Rig::new().await;
    let old = rig.import("app", shell_rootfs().file("version", "1").finish()).await.unwrap().digest().to_owned();
    let new = rig.import("app", Tar::default().file("version", "2").finish()).await.unwrap().digest().to_owned();
    assert_eq!(rig.images.find("app").unwrap().digest(), new);
    assert_eq!(Vec::from_iter(rig.images.list().iter().map(|image| image.name())), ["app", &old]);

    assert_fails(rig.images.remove(&old, &HashSet::from([old.clone()])).await, "InUse", "agents");
    let held = rig.images.get(&old).unwrap();
    rig.images.remove(&old, &HashSet::new()).await.unwrap();
    assert_fails(rig.images.remove(&old, &HashSet::new()).await, "NotFound", "no image");
    assert_eq!(rig.sh(&held, "cat /version").await, "1");
    rig.runtime.remove_files(&rig.name).await.unwrap();
    drop(held);
    rig.has_layers(1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_next_server_has_the_images_and_removes_what_was_half_made() {
    let mut rig = Rig::new().await;
    let folder = rig.path("data/images");
    let bytes = rig.import("app", shell_rootfs().finish()).await.unwrap().bytes();
    rig.images = Images::open(&rig.path("elsewhere")).unwrap();
    fs::create_dir_all(folder.join("layers/0b0e8d0c-5d0c-4b43-9d5e-1f6f2a1c7e11/files/bin")).unwrap();
    rig.images = Images::open(&folder).unwrap();
    rig.has_layers(1).await;
    let image = rig.images.find("app").unwrap();
    assert_eq!((image.bytes(), rig.sh(&image, "echo runs").await), (bytes, "runs".into()));

    for (catalog, words) in [(r#"{"version":2}"#, "upgrade"), ("{", "damaged")] {
        fs::write(folder.join("catalog.json"), catalog).unwrap();
        assert_fails(Images::open(&folder), "Unavailable", words);
        assert_eq!(rig.count("data/images/layers"), 1);
    }
}
