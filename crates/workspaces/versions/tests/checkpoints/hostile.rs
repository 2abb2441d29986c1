//! A sandbox that lies on the link gets an error, and leaves nothing in the log.

use std::time::Duration;

use bytes::Bytes;
use towline_link::Link;
use towline_link::protocol::{REQUEST_BYTES_MAX, Receiver, Request, Sender, Shape};
use towline_link::snapshot::{
    Batch, CHUNK_BYTES_MAX, CHUNK_SLOTS_MAX, Change, Content, Entry, Item, Kind, MESSAGE_BYTES_MAX, Source, Totals,
};
use towline_versions::{Reading, Recorder, Root};

use crate::rig::Log;

const WORKSPACE: &str = "hostile";
const DISK_BYTES: u64 = 1000;

#[derive(Clone)]
enum Then {
    End,
    Silence,
    Chatter,
}

/// It answers each capture and restore with `message`.
async fn recorder(log: &Log, message: Vec<u8>, then: Then) -> Recorder {
    let (near, far) = tokio::io::duplex(1 << 20);
    tokio::spawn(async move {
        let mut connection = h2::server::handshake(far).await.unwrap();
        while let Some(Ok((request, mut respond))) = connection.accept().await {
            let output = Sender::new(respond.send_response(http::Response::new(()), false).unwrap());
            tokio::spawn(answer(Receiver::new(request.into_body()), output, message.clone(), then.clone()));
        }
    });
    log.versions.recorder(log.account, WORKSPACE, 0, Link::connect_over(near).await.unwrap(), DISK_BYTES)
}

async fn answer(mut input: Receiver, mut output: Sender, message: Vec<u8>, then: Then) -> towline_link::Result<()> {
    let request = input.next(Shape::Whole(REQUEST_BYTES_MAX)).await?.unwrap();
    match (serde_json::from_slice(&request).unwrap(), then) {
        (Request::Ready, _) => output.queue("null")?,
        (Request::LoadIndex { .. }, _) => {
            while input.next(Shape::Flowing).await?.is_some() {}
            output.queue(encode(&[DONE]))?;
        }
        (_, Then::End) => {
            output.queue(message)?;
            while input.next(Shape::Flowing).await?.is_some() {}
        }
        (_, then) => {
            tokio::time::pause();
            loop {
                tokio::time::sleep(Duration::from_secs(30)).await;
                if let Then::Chatter = then {
                    output.send(Bytes::new()).await?;
                }
            }
        }
    }
    output.end();
    Ok(())
}

const DONE: Item =
    Item::Done(Totals { changed_files: u64::MAX, left_out_bytes: u64::MAX, watches: u32::MAX, folders: u32::MAX });
const FILE: Entry = Entry {
    kind: Kind::File,
    source: Source::Written,
    mode: 0o644,
    uid: 0,
    gid: 0,
    modified: (0, 0),
    size: 0,
    checksum: 7,
    link: None,
    stamp: None,
};

fn encode(items: &[Item]) -> Vec<u8> {
    let mut batch = Batch::default();
    let mut messages = Vec::from_iter(items.iter().filter_map(|item| batch.push(item)));
    messages.extend(batch.flush());
    messages.concat()
}

fn change(path: &[u8], entry: Entry, content: Content) -> Item<'static> {
    Item::Change(Change { path: path.into(), entry: Some(entry) }, content)
}

fn file(path: &[u8], size: u64) -> Item<'static> {
    change(path, Entry { size, ..FILE }, Content::Sent)
}

fn chunk(slot: u32, bytes: &[u8]) -> Item<'_> {
    Item::Chunk { slot: Some(slot), bytes }
}

#[tokio::test]
async fn a_capture_that_breaks_a_rule_is_refused() {
    let log = Log::open().await;
    let long_path = [&b"a/".repeat(40_000)[..], b"a"].concat();
    let symlink = |target: &[u8]| Entry { kind: Kind::Symlink { target: target.into() }, ..FILE };
    let left_out = |depth| Entry { source: Source::LeftOut { depth }, ..FILE };
    let mut cases = vec![
        (vec![file(&long_path, 0)], "too long"),
        (vec![file(b"b", 0), file(b"a", 0)], "out of order"),
        (vec![file(b"a", 0), file(b"a", 0)], "out of order"),
        (vec![Item::Data(b"four"), file(b"a", 5)], "size is not that"),
        (vec![Item::Data(b"four"), file(b"a", 3)], "size is not that"),
        (vec![Item::Data(b"four")], "content for no file"),
        (vec![Item::Data(b"")], "is empty"),
        (vec![Item::Hole(1), Item::Hole(1)], "follows another"),
        (vec![Item::Data(b"a"), Item::Hole(u64::MAX)], "larger than any"),
        (vec![Item::Data(&[1; 100_000]), file(b"a", 100_000)], "raise the disk limit"),
        (vec![change(b"a", FILE, Content::None)], "only a written file"),
        (vec![change(b"a", symlink(b"b"), Content::Sent)], "only a written file"),
        (vec![change(b"a", symlink(b""), Content::None)], "target is malformed"),
        (vec![change(b"a", Entry { mode: 0o100644, ..FILE }, Content::Sent)], "mode or a time"),
        (vec![change(b"a", Entry { link: Some(1), ..FILE }, Content::Linked)], "never sent"),
        (vec![change(b"etc/a/b", left_out(2), Content::None)], "left out"),
        (vec![change(b"workspace/a/b", left_out(1), Content::None)], "left out"),
        (vec![Item::Planned], "out of turn"),
        (vec![chunk(0, b"")], "is empty"),
        (vec![chunk(0, b"four"), file(b"a", 5)], "size is not that"),
        (vec![chunk(1, b"four")], "skipped a slot"),
        (vec![chunk(CHUNK_SLOTS_MAX, b"four")], "too large"),
        (vec![chunk(0, &[1; CHUNK_BYTES_MAX + 1])], "too large"),
        (Vec::from_iter((0..5).map(|slot| chunk(slot, b"a"))), "raise the disk limit"),
        (vec![Item::Repeat { slot: 0, length: 4 }], "never sent"),
        (vec![chunk(0, b"four"), Item::Repeat { slot: 0, length: 5 }], "never sent"),
    ];
    let paths: [&[u8]; 8] = [b"", b"/a", b"a/", b"a//b", b"../a", b"a/./b", b"a\0b", &[b'a'; 256]];
    cases.extend(paths.map(|path| (vec![file(path, 0)], "malformed")));
    let cases = cases.into_iter().map(|(items, cause)| ([encode(&items), encode(&[DONE])].concat(), cause));
    let undecodable = [
        (vec![0xff; 20], "does not decode"),
        (vec![0; MESSAGE_BYTES_MAX + 1], "over its limit"),
        (encode(&[file(b"a", 0)]), "no answer"),
    ];
    for (message, cause) in cases.chain(undecodable) {
        let error = recorder(&log, message, Then::End).await.capture(Reading::Changed).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{cause:?} is not in {error}");
        assert!(log.versions.record(WORKSPACE).await.unwrap().is_none_or(|record| record.latest == 0), "{cause}");
    }
}

#[tokio::test]
async fn false_checksums_and_totals_change_nothing_that_is_stored() {
    let log = Log::open().await;
    let items = [Item::Data(b"one"), file(b"a", 3), Item::Data(b"two"), file(b"b", 3), DONE];
    let version = recorder(&log, encode(&items), Then::End).await.capture(Reading::Changed).await.unwrap();
    let listing = log.versions.listing(log.account, WORKSPACE, version, |_| true).await.unwrap();
    assert_ne!(listing[&b"a"[..]].content, listing[&b"b"[..]].content);
    assert_eq!(log.versions.tally(WORKSPACE, 0, version).await.unwrap().changed_files, 2);
}

#[tokio::test]
async fn a_restore_gives_only_the_files_of_its_version() {
    let log = Log::open().await;
    for path in [b"a", b"b"] {
        let items = [Item::Data(path), file(path, 1), DONE];
        recorder(&log, encode(&items), Then::End).await.capture(Reading::Changed).await.unwrap();
    }
    let cases = [
        (vec![Item::Need(b"b"), Item::Planned, DONE], "does not have"),
        (vec![Item::Need(b"../a"), Item::Planned, DONE], "malformed"),
        (vec![Item::Need(b"a"), Item::Need(b"a"), Item::Planned, DONE], "out of order"),
        (vec![Item::Planned, file(b"c", 0), DONE], "sent content"),
        (vec![Item::NeedsFreshRoot], "out of turn"),
    ];
    for (items, cause) in cases {
        let error =
            recorder(&log, encode(&items), Then::End).await.restore(WORKSPACE, 1, Root::Fresh).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{cause:?} is not in {error}");
        assert_eq!(log.versions.record(WORKSPACE).await.unwrap().unwrap().latest, 2);
    }
}

#[tokio::test]
async fn a_capture_that_never_ends_is_given_up() {
    let log = Log::open().await;
    for (then, cause) in [(Then::Silence, "did not answer for 60 seconds"), (Then::Chatter, "over 30 minutes")] {
        let error = recorder(&log, Vec::new(), then).await.capture(Reading::Changed).await.unwrap_err();
        tokio::time::resume();
        assert!(error.to_string().contains(cause), "{cause:?} is not in {error}");
    }
}
