//! The changed files whole, before and after, for a three-way merge. docs/http.md describes the records.

use std::collections::HashSet;

use bytes::Bytes;
use sha1_smol::Sha1;

use super::file::{Change, Readers, hashed};
use super::output::Output;
use super::size;
use crate::Result;

/// Returns the digest of what was written.
pub async fn write(out: &mut Output, readers: &mut Readers, changes: &[Change]) -> Result<String> {
    let too_large: HashSet<_> = size::too_large(changes, Change::bytes).iter().map(|change| &change.path).collect();
    let mut digest = Sha1::new();
    for change in changes {
        let header = |head: &str| Bytes::from([head.as_bytes(), &change.path, b"\0"].concat());
        if too_large.contains(&change.path) || change.is_left_out() {
            digest = send(out, digest, header("large ")).await;
            continue;
        }
        for (side, file, reader) in [("old", &change.old, &mut readers.old), ("new", &change.new, &mut readers.new)] {
            let Some(file) = file else { continue };
            digest = send(out, digest, header(&format!("{side} {} {} ", file.mode.octal(), file.size))).await;
            let mut input = file.open(reader);
            let mut left = file.size;
            while left > 0 {
                let piece = input.more(left).await?;
                left -= piece.len() as u64;
                digest = send(out, digest, piece).await;
            }
        }
    }
    Ok(digest.digest().to_string())
}

async fn send(out: &mut Output, digest: Sha1, piece: Bytes) -> Sha1 {
    out.write(&piece).await;
    hashed(digest, piece).await
}
