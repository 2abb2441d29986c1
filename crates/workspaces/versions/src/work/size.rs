//! The limit on how much changed content is handed over.

use super::file::Change;

/// Both versions of all the changed files together. `git apply` takes no patch of 1023 MiB.
pub const CHANGED_BYTES_MAX: u64 = 1000 << 20;
/// How many files a refusal names.
const NAMED_MAX: usize = 5;

/// The changes that must be left out for the rest to fit, largest first.
pub fn too_large(changes: &[Change], bytes: fn(&Change) -> u64) -> Vec<&Change> {
    let mut by_size: Vec<_> = changes.iter().collect();
    by_size.sort_by_key(|change| bytes(change));
    let mut total = 0u64;
    by_size.retain(|change| {
        total = total.saturating_add(bytes(change));
        total > CHANGED_BYTES_MAX
    });
    by_size.reverse();
    by_size
}

/// Names the files that do not fit, and says what to do.
pub fn complaint(changes: &[Change], bytes: fn(&Change) -> u64) -> Option<String> {
    let too_large = too_large(changes, bytes);
    let name = |change: &&Change| format!("{} ({} MiB)", String::from_utf8_lossy(&change.path), change.bytes() >> 20);
    let names = too_large.iter().take(NAMED_MAX).map(name).reduce(|names, name| format!("{names}, {name}"))?;
    let more = too_large.len().saturating_sub(NAMED_MAX);
    let more = if more > 0 { format!(" and {more} more") } else { String::new() };
    Some(format!(
        "the changed files pass {} MiB, because of {names}{more}: in the sandbox, remove a new file or list it in \
         .gitignore, and restore an old one",
        CHANGED_BYTES_MAX >> 20
    ))
}
