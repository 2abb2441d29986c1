//! What goes in comes out, and takes little room.

use tokio::task::JoinSet;
use towline_store::{OWNER, PackPlace};
use towline_versions::{ContentId, Piece};

use crate::rig::{Rig, file, noise, put};

#[tokio::test]
async fn a_file_has_one_id_however_its_bytes_arrive() {
    let rig = Rig::new().await;
    for length in [0, 1, 256 << 10, (256 << 10) + 1, 5 << 20] {
        let data = noise(1, length);
        let mut writer = rig.writer("w");
        writer.write(&noise(2, 3 << 20)[..length / 2]).await.unwrap();
        writer.abandon_file();
        for piece in data.chunks(70_001) {
            writer.write(piece).await.unwrap();
        }
        let content = writer.finish_file().await.unwrap();
        assert_eq!(put(&mut writer, "f", &data).await, content);
        let version = writer.commit(rig.latest("w").await).await.unwrap();
        rig.assert_holds("w", version, &[("f", &data)]).await;
    }
}

#[tokio::test]
async fn holes_stay_holes() {
    let rig = Rig::new().await;
    let mut writer = rig.writer("w");
    let mut expected = Vec::new();
    // More pieces than one list holds.
    for number in 0..1500 {
        writer.hole(1 << 40).await.unwrap();
        writer.hole(number).await.unwrap();
        writer.write(&number.to_le_bytes()).await.unwrap();
        expected.extend([Piece::Hole((1 << 40) + number), Piece::Data(number.to_le_bytes().to_vec().into())]);
    }
    let content = writer.finish_file().await.unwrap();
    writer.push("sparse".into(), Some(file(0, content))).await.unwrap();
    writer.commit(0).await.unwrap();

    // Another workspace takes it over by its id alone.
    let mut writer = rig.writer("heir");
    writer.push("sparse".into(), Some(file(0, content))).await.unwrap();
    writer.commit(0).await.unwrap();
    rig.versions.remove(None, "w").await.unwrap();

    let rig = rig.restart().await;
    let mut reader = rig.versions.reader(OWNER);
    assert_eq!(reader.read(content, 1 << 30).await.unwrap(), None);
    let mut pieces = reader.pieces(content);
    let mut read = Vec::new();
    while let Some(piece) = pieces.next().await.unwrap() {
        read.push(piece);
    }
    assert_eq!(read, expected);
}

#[tokio::test]
async fn a_small_change_to_a_large_file_costs_little() {
    let rig = Rig::new().await;
    let mut data = noise(1, 12 << 20);
    rig.save("w", &[("large", &data)]).await;
    let before = rig.versions.stored_bytes("w").await.unwrap();
    data.insert(5 << 20, 7);
    let rig = rig.restart().await;
    rig.save("w", &[("large", &data)]).await;
    let added = rig.versions.stored_bytes("w").await.unwrap() - before;
    assert!(before > 12 << 20 && added < 600 << 10, "{before} and then {added}");
    rig.assert_holds("w", 2, &[("large", &data)]).await;
}

#[tokio::test]
async fn a_small_step_takes_little_more_than_its_file_and_needs_no_pack_file() {
    let rig = Rig::new().await;
    let before = rig.store_bytes().await;
    for step in 0..200 {
        rig.save("0d9c8f0e-5b1a-4c57-9f7e-3a2b1c0d9e8f", &[("workspace/src/main.rs", &noise(step, 1000))]).await;
    }
    let each = (rig.store_bytes().await - before) / 200;
    assert!(each < 3000, "{each}");
    assert_eq!(rig.places().await, [PackPlace::Inline; 200]);
}

#[tokio::test(flavor = "multi_thread")]
async fn agents_that_capture_the_same_files_at_once_store_them_once() {
    let rig = Rig::new().await;
    let files = std::sync::Arc::new(Vec::from_iter((0..100).map(|seed| noise(seed, 50_000))));
    let mut captures = JoinSet::new();
    for agent in 0..20 {
        let mut writer = rig.writer(&agent.to_string());
        let files = files.clone();
        captures.spawn(async move {
            for number in (0..100).map(|place| (place + agent * 7) % 100) {
                put(&mut writer, &number.to_string(), &files[number]).await;
            }
            writer.commit(0).await.unwrap();
        });
    }
    captures.join_all().await;
    let stored = rig.sql("SELECT SUM(bytes) FROM packs").await[0];
    assert!((5_000_000..5_100_000).contains(&stored), "{stored}");
    for agent in 0..19 {
        rig.versions.remove(None, &agent.to_string()).await.unwrap();
    }
    assert!(rig.files("19", 1).await.unwrap()[&b"42"[..]] == files[42]);
}

#[tokio::test]
async fn the_last_push_of_a_path_counts_in_a_version_too_large_to_sort_at_once() {
    let rig = Rig::new().await;
    let path = |number: usize| format!("{number:05}{}", "/folder".repeat(570)).into_bytes();
    let first = rig.save("w", &[("kept", b"old")]).await;
    let mut writer = rig.writer("w");
    put(&mut writer, "kept", b"taken back").await;
    for number in (0..4500).rev() {
        writer.push(path(number), Some(file(number, ContentId::None))).await.unwrap();
    }
    writer.push(path(4400), None).await.unwrap();
    writer.push("kept".into(), Some(file(3, ContentId::AsBefore))).await.unwrap();
    let second = writer.commit(first).await.unwrap();

    let found = rig.versions.lookup(OWNER, "w", second, [path(7), path(4400), path(4401)].into()).await.unwrap();
    assert_eq!(Vec::from_iter(found.values().map(|stored| stored.entry.size)), [7, 4401]);
    let changes = rig.versions.compare(OWNER, "w", first, second, |_| true).await.unwrap();
    assert_eq!(changes.len(), 4499);
}

/// What today's code wrote has to stay readable, whatever becomes of the types.
#[tokio::test]
async fn the_stored_formats_do_not_change() {
    let rig = Rig::new().await;
    let mut writer = rig.writer("w");
    writer.hole(3).await.unwrap();
    put(&mut writer, "a", b"hi").await;
    writer.push("b".into(), None).await.unwrap();
    writer.commit(0).await.unwrap();
    let log = rig.store.version_log(OWNER, "w", 1).await.unwrap().unwrap();
    let pack = rig.store.packs(OWNER).await.unwrap()[0];
    let mut toc = rig.store.pack_tocs(&[pack.id]).await.unwrap().remove(0).1;
    // The block's compressed length is zstd's business.
    toc[2] = 0;
    let chunk = "85052e9aab1b67b6622d94a08441b09fd5b7aca61ee360416d70de5da67d86ca";
    let list = "f092d774578d1b550560e23608a31396c1b92cca4a5bbe4ad43338c4e88e2295";
    assert_eq!(
        hex::encode(&log.manifests[0].1),
        format!("01003a0161340100a403e807e80780c49fd50c05020700010903{list}016200")
    );
    assert_eq!(hex::encode(&toc), format!("010100270201{chunk}0201{list}25"));
}
