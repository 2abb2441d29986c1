//! `first_release/start` and `first_release/patch` are what Towline 0.1.0 recorded and printed for [`WORK`].

use futures_util::stream;

use super::rig::{FENCE, Rig, WORKSPACE, paths};
use crate::work::first_release::{StartRecord, adopt};
use crate::work::input::Input;
use crate::{Mark, Piece, Result, Version};

const START: &[u8] = include_bytes!("first_release/start");
const PATCH: &str = include_str!("first_release/patch");
const WORK: &str =
    "mkdir d out gone; echo out/ >.gitignore; echo same >run; chmod +x run; printf 'one\\ntwo\\n' >d/edited
    echo new >gone/f; echo built >out/built; printf '\\000\\001' >binary";

impl StartRecord for Option<&[u8]> {
    async fn open(&self) -> Result<Option<Input<'static>>> {
        let pieces =
            |bytes: &[u8]| bytes.chunks(5).map(|piece| Ok(Piece::Data(piece.to_vec().into()))).collect::<Vec<_>>();
        Ok(self.map(|bytes| Input::new(stream::iter(pieces(bytes)))))
    }
}

async fn adopted(rig: &mut Rig, record: Option<&[u8]>) -> Result<Version> {
    let latest = rig.capture().await;
    adopt(&rig.versions, rig.account, WORKSPACE, FENCE, &record, latest).await
}

#[tokio::test]
async fn the_diff_stays_as_the_first_release_printed_it_and_the_files_stay_too() {
    let mut rig = Rig::new().await;
    rig.sh(WORK);
    let before = rig.capture().await;
    let after = adopted(&mut rig, Some(START)).await.unwrap();
    assert!(rig.versions.compare(rig.account, WORKSPACE, before, after, |_| true).await.unwrap().is_empty());
    assert_eq!(rig.patch(false).await, PATCH);

    rig.sh("echo again >out/built");
    adopted(&mut rig, Some(START)).await.unwrap();
    assert_eq!(rig.patch(false).await, PATCH);
}

#[tokio::test]
async fn an_adoption_that_was_cut_short_is_finished_by_the_next() {
    // The log as a crash leaves it after each of the adoption's writes but the last.
    for writes in 1..=3 {
        let mut whole = Rig::new().await;
        whole.sh(WORK);
        let latest = adopted(&mut whole, Some(START)).await.unwrap();

        let mut rig = Rig::new().await;
        rig.sh(WORK);
        let first = rig.capture().await;
        for version in (latest - 1..=latest).take(writes) {
            rig.append_copy(&whole, version).await;
        }
        if writes == 3 {
            rig.versions.mark(rig.account, WORKSPACE, Mark::Unpacked(first + 1)).await.unwrap();
        }
        adopted(&mut rig, Some(START)).await.unwrap();
        assert_eq!(rig.patch(false).await, PATCH, "after {writes} writes");
    }
}

#[tokio::test]
async fn with_no_checkout_every_file_is_new() {
    let mut rig = Rig::new().await;
    rig.sh(WORK);
    adopted(&mut rig, None).await.unwrap();
    assert_eq!(paths(rig.work(&[]).await).await, [".gitignore", "binary", "d/edited", "gone/f", "run"]);
}

#[tokio::test]
async fn a_damaged_record_is_refused_and_changes_nothing() {
    let mut rig = Rig::new().await;
    rig.sh(WORK);
    let latest = rig.capture().await;
    let mut outside = START.to_vec();
    let name = memchr::memmem::find(START, b"d/edited").unwrap();
    outside[name..][..3].copy_from_slice(b"../");
    for damaged in [&START[..0], &START[..100], &START[1..], &outside] {
        let refusal = adopted(&mut rig, Some(damaged)).await.unwrap_err().to_string();
        assert!(refusal.contains("/.towline/start"), "{refusal}");
        let record = rig.versions.record(WORKSPACE).await.unwrap().unwrap();
        assert_eq!((record.latest, record.base), (latest, None));
    }
}
