//! What a sandbox says of its files: whatever passes has sound paths in order, and as much content as it claims.

#![no_main]

#[path = "shared/proxy.rs"]
mod proxy;

use towline_link::snapshot::{CHUNK_SLOTS_MAX, CaptureOptions, Content, RestoreOptions};
use towline_link::{Changes, Link, Reported, Result};

const CONTENT_BYTES_MAX: u64 = 2048;

fn check_path(path: Vec<u8>, last: &mut Vec<u8>) {
    assert!(path > *last && !path.contains(&0));
    assert!(path.split(|byte| *byte == b'/').all(|name| !matches!(name, b"" | b"." | b"..")));
    *last = path;
}

async fn read(mut changes: Changes) -> Result<()> {
    let mut last = Vec::new();
    let mut file_bytes = 0;
    let mut data_bytes = 0;
    loop {
        match changes.next().await? {
            Reported::Data(bytes) | Reported::Chunk { bytes, .. } => {
                file_bytes += bytes.len() as u64;
                data_bytes += bytes.len() as u64;
                assert!(data_bytes <= CONTENT_BYTES_MAX);
            }
            Reported::Repeat { slot, length } => {
                file_bytes += u64::from(length);
                data_bytes += u64::from(length);
                assert!(slot < CHUNK_SLOTS_MAX && data_bytes <= CONTENT_BYTES_MAX);
            }
            Reported::Hole(length) => file_bytes += length,
            Reported::Change(change, content) => {
                let claimed = change.entry.filter(|_| content == Content::Sent).map_or(0, |entry| entry.size);
                assert_eq!(std::mem::take(&mut file_bytes), claimed);
                check_path(change.path, &mut last);
            }
            Reported::Done(_) => break,
        }
    }
    assert_eq!(file_bytes, 0);
    Ok(())
}

async fn call(link: &Link, which: u8) -> Result<()> {
    if which.is_multiple_of(2) {
        let options = CaptureOptions { token: 0, read_everything: false, watches_max: 0, leave_out_over_bytes: None };
        return read(link.capture(options, CONTENT_BYTES_MAX)?).await;
    }
    let options = RestoreOptions { token: 0, is_fresh: which > 127 };
    let Some((needed, restore)) = link.restore(options, std::iter::empty()).await? else { return Ok(()) };
    let mut last = Vec::new();
    needed.into_iter().for_each(|path| check_path(path, &mut last));
    read(restore.finish().await?).await
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| proxy::fuzz(bytes, call));
