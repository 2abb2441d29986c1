//! Damage is named, is never returned as a file's content, and does not spread to new versions.

use std::fs;
use std::path::Path;

use crate::rig::{Rig, noise};

#[tokio::test]
async fn a_damaged_pack_is_named_and_a_new_copy_mends_it() {
    let flip = |path: &Path| {
        let mut bytes = fs::read(path).unwrap();
        bytes[300_000] ^= 1;
        fs::write(path, bytes).unwrap();
    };
    let harms: [fn(&Path); 4] = [
        flip,
        |path| fs::write(path, vec![0; 600_000]).unwrap(),
        |path| fs::write(path, "short").unwrap(),
        |path| fs::remove_file(path).unwrap(),
    ];
    for harm in harms {
        let rig = Rig::new().await;
        let data = noise(1, 500_000);
        rig.save("w", &[("f", &data)]).await;
        let pack = rig.pack_files().remove(0);
        harm(&pack);
        let error = rig.files("w", 1).await.unwrap_err().to_string();
        assert!(error.starts_with(&format!("the checkpoint data in {} is damaged", pack.display())), "{error}");

        rig.save("next", &[("f", &data)]).await;
        let rig = rig.restart().await;
        rig.assert_holds("next", 1, &[("f", &data)]).await;
        rig.assert_holds("w", 1, &[("f", &data)]).await;
    }
}

#[tokio::test]
async fn a_pack_that_is_put_back_from_a_backup_is_read_again() {
    let rig = Rig::new().await;
    let data = noise(1, 500_000);
    rig.save("w", &[("f", &data)]).await;
    let pack = rig.pack_files().remove(0);
    let backup = fs::read(&pack).unwrap();
    fs::remove_file(&pack).unwrap();
    assert!(rig.files("w", 1).await.is_err());
    fs::write(&pack, backup).unwrap();
    rig.assert_holds("w", 1, &[("f", &data)]).await;
}

#[tokio::test]
async fn a_new_version_does_not_rely_on_a_pack_that_was_missing_at_the_start() {
    let rig = Rig::new().await;
    let data = noise(1, 500_000);
    rig.save("w", &[("f", &data)]).await;
    fs::remove_file(rig.pack_files().remove(0)).unwrap();
    let rig = rig.restart().await;
    rig.save("next", &[("f", &data)]).await;
    rig.assert_holds("next", 1, &[("f", &data)]).await;
}

#[tokio::test]
async fn damage_in_the_store_is_named_and_can_be_erased() {
    let harms = [
        ("UPDATE pack_contents SET data = x'00'", "the checkpoint data in the store's pack"),
        ("UPDATE pack_contents SET toc = x'01ff'", "a file's content is not stored"),
        ("UPDATE versions SET manifest = x'02'", "its format is unknown"),
        ("UPDATE versions SET manifest = x'0100020561'", "cannot be read"),
    ];
    for (harm, expected) in harms {
        let rig = Rig::new().await;
        rig.save("w", &[("f", b"data")]).await;
        rig.sql(harm).await;
        let rig = rig.restart().await;
        let error = rig.files("w", 1).await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        rig.versions.remove(None, "w").await.unwrap();
        assert_eq!(rig.places().await, []);
    }
}
