use std::fs;

use futures_util::StreamExt;
use tokio::sync::oneshot;
use towline_link::snapshot::Source;

use super::rig::{Rig, collect, paths};
use crate::work::compute;
use crate::work::output::Output;

#[tokio::test]
async fn a_sparse_file_of_a_terabyte_is_named_and_the_advice_works() {
    let mut rig = Rig::new().await;
    rig.unpack().await;
    rig.sh("truncate -s 1T huge; printf 1 >small");
    let work = rig.work(&[]).await;
    let refusal = work.clone().patch(true).await.err().unwrap().to_string();
    assert!(refusal.starts_with("the changed files pass 1000 MiB, because of huge (1048576 MiB): "), "{refusal}");
    assert_eq!(work.clone().summary().await.unwrap().too_large, Some(refusal));
    assert!(
        collect(work.clone().versions().await).await.starts_with(b"history\0large huge\0new 100644 1 small\x001end ")
    );
    assert!(work.stat().await.unwrap()[0].is_binary);

    let before = rig.capture().await;
    rig.sh("mv huge moved");
    let after = rig.capture().await;
    let moved = "diff --git a/huge b/moved\nsimilarity index 100%\nrename from huge\nrename to moved\n";
    assert_eq!(collect(rig.between(before, after).patch(true).await).await, moved.as_bytes());

    rig.sh("echo moved >.gitignore");
    assert_eq!(rig.patch(false).await.matches("diff --git").count(), 2);
}

#[tokio::test]
async fn a_tracked_file_that_was_not_stored_is_named_and_never_shown_as_deleted() {
    let mut rig = Rig::new().await;
    rig.sh("mkdir out; echo out >.gitignore; echo 1 >out/tracked");
    let start = rig.unpack().await;
    rig.sh("echo 2 >out/tracked; echo 2 >out/built; echo 2 >other");
    let now = rig
        .capture_with(|path, entry| {
            if path.starts_with(b"workspace/out/") {
                entry.source = Source::LeftOut { depth: 2 };
            }
        })
        .await;
    let refusal = rig.between(start, now).patch(false).await.err().unwrap().to_string();
    assert!(refusal.starts_with("out/tracked was not stored"), "{refusal}");
    assert_eq!(paths(rig.limited(start, now, &["other"])).await, ["other"]);
    let versions = String::from_utf8(collect(rig.between(start, now).versions().await).await).unwrap();
    assert!(versions.starts_with("history\0new 100644 2 other\x002\nlarge out/tracked\0end "), "{versions:?}");
}

#[tokio::test]
async fn rules_that_would_exhaust_a_regex_or_a_recursive_matcher_are_plain_rules() {
    let mut rig = Rig::new().await;
    rig.unpack().await;
    let rules = ["{".repeat(200_000), "**/".repeat(8) + "x?", "*a".repeat(100) + "?b", "hidden".into()];
    fs::write(rig.workspace().join(".gitignore"), rules.join("\n")).unwrap();
    let folder = "a/b/".repeat(30);
    let deep = folder.clone() + &"a".repeat(250);
    rig.sh(&format!("mkdir -p {folder}; touch hidden {deep}"));
    assert_eq!(paths(rig.work(&[]).await).await, [".gitignore".into(), deep]);

    fs::write(rig.workspace().join("a/.gitignore"), "**/".repeat(9) + "x?").unwrap();
    let refusal = rig.work(&[]).await.summary().await.unwrap_err().to_string();
    assert!(refusal.contains("/workspace/a/ has more than 8 `**/`"), "{refusal}");
    rig.sh("rm a/.gitignore");
    for (size, complaint) in
        [("1M", "2 MiB with those in /workspace/a/b/"), ("1T", "16 MiB with those in /workspace/a/")]
    {
        rig.sh(&format!("truncate -s {size} a/.gitignore a/b/.gitignore"));
        let refusal = rig.work(&[]).await.summary().await.unwrap_err().to_string();
        assert!(refusal.contains(complaint), "{refusal}");
    }
}

#[tokio::test]
async fn a_pack_index_that_claims_too_much_adds_nothing_to_the_history() {
    let mut rig = Rig::new().await;
    rig.sh(
        "mkdir -p .git/objects/pack; echo 'ref: ../../etc/passwd' >.git/HEAD; cd .git/objects/pack; touch empty.idx",
    );
    let header = [&b"\xfftOc\0\0\0\x02"[..], &[0xff; 1024]].concat();
    fs::write(rig.workspace().join(".git/objects/pack/short.idx"), header).unwrap();
    rig.unpack().await;
    assert!(collect(rig.work(&[]).await.versions().await).await.starts_with(b"history\0end "));
}

#[tokio::test]
async fn work_on_a_blocking_thread_stops_when_the_reader_goes() {
    let (stopped, has_stopped) = oneshot::channel();
    let (begun, has_begun) = oneshot::channel();
    let runtime = tokio::runtime::Handle::current();
    let mut pieces = Output::stream(|mut out| async move {
        out.write(b"first").await;
        out.flush().await;
        compute(move |cancel| {
            begun.send(()).unwrap();
            runtime.block_on(cancel.cancelled());
            stopped.send(()).unwrap();
        })
        .await;
        Ok(())
    });
    assert_eq!(pieces.next().await.unwrap().unwrap(), "first");
    has_begun.await.unwrap();
    drop(pieces);
    has_stopped.await.unwrap();
}
