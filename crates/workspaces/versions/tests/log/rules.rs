//! Who may append, and who may read.

use towline_store::OWNER;
use towline_versions::{ContentId, Error, Mark, WorkspaceRecord};
use towline_wire::api::AccountId;
use uuid::Uuid;

use crate::rig::{Rig, file, noise, put};

#[tokio::test]
async fn only_one_version_follows_another() {
    let rig = Rig::new().await;
    let mut late = rig.writer("w");
    put(&mut late, "f", b"late").await;
    rig.save("w", &[("f", b"first")]).await;
    assert!(matches!(late.commit(0).await, Err(Error::Conflict)));
    assert_eq!(rig.writer("w").commit(1).await.unwrap(), 1);
    assert_eq!(rig.latest("w").await, 1);
    rig.assert_holds("w", 1, &[("f", b"first")]).await;
}

#[tokio::test]
async fn a_replica_that_has_lost_the_agent_cannot_append() {
    let rig = Rig::new().await;
    rig.sql(
        "INSERT INTO agents (id, account, label, standing, active, sequence, revision, place, fence)
         SELECT 'w', id, '{}', '{}', 0, 0, 0, '', 2 FROM accounts",
    )
    .await;
    let append = async |fence| {
        let mut writer = rig.versions.writer(OWNER, "w", fence);
        put(&mut writer, "f", b"data").await;
        writer.commit(0).await
    };
    assert!(matches!(append(1).await, Err(Error::Fenced)));
    assert_eq!(append(2).await.unwrap(), 1);
}

#[tokio::test]
async fn a_removed_workspace_stays_removed() {
    let rig = Rig::new().await;
    rig.save("old", &[("f", b"data")]).await;
    for (workspace, after) in [("old", 1), ("not begun", 0)] {
        let mut writer = rig.writer(workspace);
        put(&mut writer, "f", b"late").await;
        rig.versions.remove(None, workspace).await.unwrap();
        rig.versions.remove(Some(OWNER), workspace).await.unwrap();
        assert!(matches!(writer.commit(after).await, Err(Error::Removed)));
        assert!(matches!(rig.versions.mark(OWNER, workspace, Mark::Current(true)).await, Err(Error::Removed)));
        assert_eq!(rig.versions.record(workspace).await.unwrap(), None);
    }
    assert_eq!(rig.places().await, []);
}

#[tokio::test]
async fn marked_versions_are_kept_and_copied() {
    let rig = Rig::new().await;
    for step in 1..=6 {
        rig.save("w", &[("f", &[step])]).await;
    }
    let marks = [Mark::Unpacked(1), Mark::Unpacked(2), Mark::Base(3), Mark::Base(4), Mark::Current(true)];
    let more = [
        Mark::LastLoss(Some(u64::MAX)),
        Mark::Behind(true),
        Mark::Applied("digest".into()),
        Mark::Recovered { at: 8, found: 9 },
    ];
    for mark in marks.into_iter().chain(more) {
        rig.versions.mark(OWNER, "w", mark).await.unwrap();
    }
    rig.versions.thin(OWNER, "w", &[5].into()).await.unwrap();
    for (version, is_kept) in [(1, true), (2, false), (3, true), (4, false), (5, true), (6, true), (7, false)] {
        assert_eq!(rig.files("w", version).await.is_ok(), is_kept, "{version}");
        assert_eq!(rig.versions.compare(OWNER, "w", version, 6, |_| true).await.is_ok(), is_kept, "{version}");
    }
    assert!(matches!(rig.versions.mark(OWNER, "w", Mark::Restoring(Some(2))).await, Err(Error::NoVersion)));
    let record = WorkspaceRecord { latest: 6, unpacked: Some(1), base: Some(3), ..Default::default() };
    let expected = WorkspaceRecord {
        is_current: true,
        last_loss: Some(u64::MAX),
        is_behind: true,
        applied: Some("digest".into()),
        recovered: Some((8, 9)),
        ..record.clone()
    };
    assert_eq!(rig.versions.record("w").await.unwrap(), Some(expected));

    assert!(rig.store.copy_workspace("w", "fork", 2).await.unwrap().is_err());
    rig.store.copy_workspace("w", "fork", 1).await.unwrap().unwrap();
    let expected = WorkspaceRecord { latest: 1, base: None, restoring: Some(1), ..record };
    assert_eq!(rig.versions.record("fork").await.unwrap(), Some(expected));
}

#[tokio::test]
async fn content_as_before_with_nothing_before_is_empty() {
    let rig = Rig::new().await;
    rig.save("w", &[("f", b"deleted")]).await;
    for (after, stored) in [(1, None), (2, Some(file(7, ContentId::AsBefore)))] {
        let mut writer = rig.writer("w");
        writer.push("f".into(), stored.clone()).await.unwrap();
        writer.push("new".into(), stored).await.unwrap();
        writer.commit(after).await.unwrap();
    }
    rig.assert_holds("w", 3, &[("f", b""), ("new", b"")]).await;
    rig.versions.thin(OWNER, "w", &[1, 3].into()).await.unwrap();
    rig.assert_holds("w", 3, &[("f", b""), ("new", b"")]).await;
}

#[tokio::test]
async fn an_account_can_neither_read_nor_detect_anothers_files() {
    let rig = Rig::new().await;
    let other = AccountId(Uuid::from_u128(1));
    rig.sql("INSERT INTO accounts (id, name, grants) VALUES ('00000000-0000-0000-0000-000000000001', 'b', '{}')").await;
    let secret = noise(1, 1000);
    let mut writer = rig.writer("owners");
    let content = put(&mut writer, "f", &secret).await;
    writer.commit(0).await.unwrap();

    assert!(matches!(rig.versions.listing(other, "owners", 1, |_| true).await, Err(Error::NoVersion)));
    assert!(matches!(rig.versions.reader(other).read(content, 1000).await, Err(towline_content::Error::Missing)));
    assert!(matches!(rig.versions.mark(other, "owners", Mark::Base(1)).await, Err(Error::Removed)));
    let mut writer = rig.versions.writer(other, "owners", 0);
    writer.push("f".into(), None).await.unwrap();
    assert!(matches!(writer.commit(1).await, Err(Error::Removed)));
    rig.versions.remove(Some(other), "owners").await.unwrap();

    // Knowing the hash gives it nothing, and storing the same bytes costs it as much as it cost the owner.
    let mut writer = rig.versions.writer(other, "others", 0);
    writer.push("f".into(), Some(file(1000, content))).await.unwrap();
    assert!(matches!(writer.commit(0).await, Err(Error::Stale)));
    let mut writer = rig.versions.writer(other, "others", 0);
    put(&mut writer, "f", &secret).await;
    writer.commit(0).await.unwrap();
    assert_eq!(rig.versions.stored_bytes("others").await.unwrap(), rig.versions.stored_bytes("owners").await.unwrap());
    rig.versions.remove(Some(other), "others").await.unwrap();
    rig.assert_holds("owners", 1, &[("f", &secret)]).await;
}
