//! How alike two files are: the share of the larger one's bytes that lie in lines which both have.

use std::cmp::Reverse;
use std::hash::{DefaultHasher, Hasher};

use tokio_util::sync::CancellationToken;

/// Git's default for a rename.
const PERCENT_MIN: u8 = 50;
/// A longer line counts as several, so that binary files can be compared too.
const SPAN_BYTES_MAX: usize = 64;

/// Indexes among the old and the new files.
pub struct Match {
    pub old: usize,
    pub new: usize,
    /// Below 100, even if only the order of the lines differs.
    pub percent: u8,
}

/// Each file is in at most one match, and the most alike are matched first. No file is empty.
pub fn best_matches(old: &[Vec<u8>], new: &[Vec<u8>], cancel: &CancellationToken) -> Vec<Match> {
    // Sorted by hash, so a new file's lines lead straight to the old files that have them.
    let mut index: Vec<(u32, u32, u32)> = Vec::new();
    for (number, content) in old.iter().enumerate() {
        index.extend(spans(content).into_iter().map(|(hash, bytes)| (hash, number as u32, bytes)));
    }
    index.sort_unstable();

    let mut matches = Vec::new();
    for (number, content) in new.iter().enumerate().take_while(|_| !cancel.is_cancelled()) {
        let mut shared = vec![0usize; old.len()];
        for (hash, bytes) in spans(content) {
            let first = index.partition_point(|entry| entry.0 < hash);
            for &(_, source, old_bytes) in index[first..].iter().take_while(|entry| entry.0 == hash) {
                shared[source as usize] += bytes.min(old_bytes) as usize;
            }
        }
        let scored = shared.into_iter().enumerate().map(|(source, shared)| {
            let percent = (shared * 100 / content.len().max(old[source].len())).min(99) as u8;
            Match { old: source, new: number, percent }
        });
        matches.extend(scored.filter(|found| found.percent >= PERCENT_MIN));
    }

    matches.sort_by_key(|found| Reverse(found.percent));
    let mut is_old_taken = vec![false; old.len()];
    let mut is_new_taken = vec![false; new.len()];
    matches.retain(|found| {
        let is_free = !is_old_taken[found.old] && !is_new_taken[found.new];
        is_old_taken[found.old] |= is_free;
        is_new_taken[found.new] |= is_free;
        is_free
    });
    matches
}

/// The hash of each distinct line, with the bytes that its copies take.
fn spans(content: &[u8]) -> Vec<(u32, u32)> {
    let lines = content.split_inclusive(|&byte| byte == b'\n').flat_map(|line| line.chunks(SPAN_BYTES_MAX));
    let hashed = lines.map(|span| {
        let mut hasher = DefaultHasher::new();
        hasher.write(span);
        (hasher.finish() as u32, span.len() as u32)
    });
    let mut spans: Vec<_> = hashed.collect();
    spans.sort_unstable();
    spans.chunk_by(|a, b| a.0 == b.0).map(|copies| (copies[0].0, copies.iter().map(|copy| copy.1).sum())).collect()
}
