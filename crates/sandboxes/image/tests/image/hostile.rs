//! Layers that try to write outside their folder, or to take more than their share.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::json;
use towline_image::Access;
use towline_testkit::{Tar, sha256, zstd};

use crate::rig::{Rig, assert_fails};

#[tokio::test(flavor = "multi_thread")]
async fn no_entry_reaches_outside_its_layer() {
    let rig = Rig::new().await;
    let folder = rig.path("outside");
    let canary = rig.path("outside/canary");
    fs::create_dir(&folder).unwrap();
    fs::write(&canary, "untouched").unwrap();
    let state = || {
        let both = [&folder, &canary].map(|path| fs::metadata(path).unwrap());
        (both.map(|file| (file.ctime(), file.ctime_nsec(), file.mode(), file.uid())), fs::read(&canary).unwrap())
    };
    let before = state();

    // The second is the way there from a layer's folder.
    for outside in [folder.to_str().unwrap(), "../../../../../outside"] {
        let canary = &format!("{outside}/canary");
        let tar = || Tar::default().file("first", "").owned_by(5, 5);
        let link = || tar().symlink("link", outside);
        for (number, layer) in [
            tar().file(canary, "written"),
            link().file("link/canary", "written"),
            link().file("link/new", "written"),
            link().folder("link", 0o777).file("link/canary", "written"),
            link().folder("link/.", 0o777),
            link().file("link/.wh.canary", "").file("link/.wh.new", ""),
            link().file("link/.wh..wh..opq", ""),
            link().hard_link("twin", "link/canary"),
            tar().hard_link("twin", canary),
            tar().symlink("link", canary).file("link", "written"),
            tar().symlink("link", canary).hard_link("twin", "link"),
            tar().folder("swapped", 0o777).file_with_mode("swapped/canary", 0o777, "").symlink("swapped", outside),
            tar().file(".wh...", ""),
        ]
        .into_iter()
        .enumerate()
        {
            let _ = rig.import("hostile", layer.finish()).await;
            assert_eq!(state(), before, "layer {number} by way of {outside}");
        }
    }
    assert_fails(rig.import("up", Tar::default().file("a/../../b", "").finish()).await, "Invalid", "leads out");
}

#[tokio::test(flavor = "multi_thread")]
async fn links_within_a_layer_are_followed_and_devices_are_left_out() {
    let rig = Rig::new().await;
    let lower = Tar::default().file("kept", "kept ").finish();
    let upper = (Tar::default().folder("real", 0o755).symlink("link", "/real").file("link/file", "early"))
        .file("./real//file", "late")
        .device("kept")
        .finish();
    assert_eq!(rig.sh(&rig.over_shell(&[&lower, &upper]).await, "cat /kept /real/file").await, "kept late");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_registry_may_send_much_only_as_layers() {
    let rig = Rig::new().await;
    // A zstd frame that a decoder skips, so that little is written.
    let padded = |tar: &[u8]| [&[0x50, 0x2a, 0x4d, 0x18, 0, 0, 0, 5][..], &vec![0; 5 << 24], &zstd(tar)].concat();
    let manifest = rig.registry.image(&[&Tar::default().file("a", "").finish()], padded, json!({}));
    let reference = rig.registry.tag("app:1", &manifest);
    rig.pull(&reference).await.unwrap();
    rig.images.remove(&reference, &Default::default()).await.unwrap();
    rig.registry.replace_blob(&sha256(manifest.to_string().as_bytes()), vec![b' '; 80 << 20]);
    assert_fails(rig.pull(&reference).await, "Invalid", "manifest is over");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_small_download_cannot_unpack_to_much() {
    let rig = Rig::new().await;
    let big = Tar::default().file("zeros", vec![0; 8 << 20]).finish();
    let many = (0..300).fold(Tar::default(), |tar, number| tar.file(&format!("{number}/empty"), "")).finish();
    let long_name = Tar::default().file(&"n".repeat(3 << 20), "").finish();
    let padded = [Tar::default().file("a", "").finish(), vec![0; 3 << 20]].concat();
    let access = Access { bytes_max: 2 << 20, ..rig.access() };
    for (layer, words) in
        [(big, "more than 2097152"), (many, "more than 2097152"), (long_name, "header"), (padded, "padding")]
    {
        let reference = rig.registry.tag("bomb:1", &rig.registry.image(&[&layer], zstd, json!({})));
        assert_fails(rig.images.pull(&reference, &access, |_| {}).await, "Invalid", words);
    }
    rig.has_layers(0).await;
}
