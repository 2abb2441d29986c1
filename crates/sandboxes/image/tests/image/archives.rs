//! Imports of each kind of archive.

use serde_json::{Value, json};
use towline_testkit::{Tar, gzip, sha256, shell_rootfs, zstd};

use crate::rig::{Rig, assert_fails};

fn configuration(layers: &[&[u8]]) -> Vec<u8> {
    let diff_ids = Vec::from_iter(layers.iter().map(|tar| sha256(tar)));
    json!({"os": "linux", "config": {"Env": ["KIND=saved"]}, "rootfs": {"diff_ids": diff_ids}}).to_string().into()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_root_file_system_is_the_same_image_however_it_is_compressed() {
    let rig = Rig::new().await;
    let tar = shell_rootfs().file("manifest.json", "{}").finish();
    let (front, back) = tar.split_at(5000);
    for archive in [tar.clone(), [gzip(front), gzip(back)].concat(), [zstd(front), zstd(back)].concat()] {
        let image = rig.import(" Root\r\n", archive).await.unwrap();
        assert_eq!((image.name(), image.digest(), image.is_imported()), ("root", &*sha256(&tar), true));
    }
    assert_eq!(rig.sh(&rig.images.find("root:latest").unwrap(), "cat /manifest.json").await, "{}");
    rig.has_layers(1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn docker_and_oci_archives_bring_their_layers_and_settings() {
    let rig = Rig::new().await;
    let shell = shell_rootfs().finish();
    let top = Tar::default().file("top", "top").finish();
    let list = json!([{"Config": "c.json", "Layers": ["a/layer.tar", "b/layer.tar", "c/layer.tar"]}]);
    let saved = (Tar::default().symlink("a/layer.tar", "../c/layer.tar").file("b/layer.tar", &shell))
        .file("c/layer.tar", &top)
        .file("c.json", configuration(&[&top, &shell, &top]))
        .file("manifest.json", list.to_string());

    let mut blobs = Vec::new();
    let mut store = |bytes: Vec<u8>| -> Value {
        let descriptor = json!({"digest": sha256(&bytes), "size": bytes.len()});
        blobs.push((format!("./blobs/{}", sha256(&bytes).replace(':', "/")), bytes));
        descriptor
    };
    let manifest =
        json!({"config": store(configuration(&[&shell, &top])), "layers": [store(zstd(&shell)), store(gzip(&top))]});
    let inner = json!({"manifests": [store(manifest.to_string().into())]});
    let index = json!({"manifests": [store(inner.to_string().into())]});
    let layout = blobs.iter().fold(Tar::default(), |tar, (path, bytes)| tar.file(path, bytes));
    let layout = layout.file("oci-layout", "{}").file("index.json", index.to_string());

    for archive in [zstd(&saved.finish()), layout.finish()] {
        let image = rig.import("app", archive).await.unwrap();
        assert_eq!(rig.sh(&image, "echo $KIND $(cat /top)").await, "saved top");
        rig.images.remove("app", &Default::default()).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_archive_or_name_is_refused_with_its_cause() {
    let rig = Rig::new().await;
    let tar = Tar::default().file("file", vec![1; 9000]).finish();
    let saved = |list: Value| {
        let archive = Tar::default().file("c.json", configuration(&[b"other"])).file("layer.tar", &tar);
        archive.file("manifest.json", list.to_string()).finish()
    };
    let entry = |config, layer| json!({"Config": config, "Layers": [layer]});
    for (archive, words) in [
        (Vec::new(), "no files"),
        (b"just some text".to_vec(), "not a whole tar"),
        (tar[..5000].to_vec(), "ends in the middle"),
        (gzip(&tar)[..60].to_vec(), "decompress"),
        (b"\xfd7zXZ\0...".to_vec(), "xz"),
        (saved(json!([entry("c.json", "layer.tar")])), "damaged"),
        (saved(json!([entry("c.json", "absent.tar")])), "lacks"),
        (saved(json!([entry("c.json", "layer.tar"), entry("d.json", "layer.tar")])), "several"),
    ] {
        assert_fails(rig.import("bad", archive).await, "Invalid", words);
    }
    for name in ["host", "HOST:latest", "", "../up", &sha256(&tar), &format!("a@{}", sha256(&tar))] {
        assert_fails(rig.import(name, tar.clone()).await, "Invalid", "name");
    }
    assert!(rig.images.list().is_empty());
    rig.has_layers(0).await;
}
