//! The agent's work as a patch, as whole versions, and in sum.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use sha1_smol::Sha1;
use tokio_util::sync::CancellationToken;
use towline_wire::Failure;

use super::compare::{self, Change};
use super::start::{self, Start};
use super::{history, patch};
use crate::WORKSPACE;
use crate::files::{cannot, open_regular};
use towline_link::protocol::Summary;

/// Holds the digest of the work that was last applied.
pub const APPLIED_PATH: &str = "/.towline/applied";
const DIGEST_BYTES: u64 = 40;

fn load_start() -> Result<Option<Start>, Failure> {
    Start::load().map_err(cannot("read", Path::new(start::PATH)))
}

/// Writes nothing if the changes are too large, since a part of a patch would pass for the whole.
pub fn diff(out: &mut dyn Write, cancel: &CancellationToken) -> Result<(), Failure> {
    let start = load_start()?;
    let changes = compare::changes(start.as_ref(), cancel)?;
    if let Some(complaint) = compare::complaint(&compare::too_large(&changes, Change::bytes)) {
        return Err(Failure::new("too-large", complaint));
    }
    changes.iter().try_for_each(|change| {
        let write = |[old, new]: [Option<_>; 2]| patch::write(&mut &mut *out, &change.path, old.as_ref(), new.as_ref());
        change.versions(cancel).and_then(write).map_err(cannot("compare", &change.path))
    })
}

/// In the format that docs/http.md describes.
pub fn versions(out: &mut dyn Write, cancel: &CancellationToken) -> Result<(), Failure> {
    let start = load_start()?;
    let changes = compare::changes(start.as_ref(), cancel)?;
    let failed = cannot("compare", Path::new(WORKSPACE));
    write!(out, "history{}\0", history::load()).map_err(&failed)?;
    let digest = write_versions(out, &changes, cancel)?;
    write!(out, "end {digest}\0").map_err(&failed)
}

/// Returns the digest of what was written.
fn write_versions(out: &mut dyn Write, changes: &[Change], cancel: &CancellationToken) -> Result<String, Failure> {
    let too_large: HashSet<_> = compare::too_large(changes, Change::bytes).iter().map(|change| &change.path).collect();
    let mut digest = Sha1::new();
    let mut send = |bytes: &[u8]| {
        digest.update(bytes);
        out.write_all(bytes)
    };
    for change in changes {
        let path = change.path.as_os_str().as_bytes();
        let mut write = || {
            if too_large.contains(&change.path) {
                return send(&[b"large ", path, b"\0"].concat());
            }
            for (side, version) in ["old", "new"].into_iter().zip(change.versions(cancel)?) {
                let Some(version) = version else { continue };
                let head = format!("{side} {} {} ", version.mode.octal(), version.content.size());
                send(&[head.as_bytes(), path, b"\0"].concat())?;
                version.content.each_piece(&mut send)?;
            }
            Ok(())
        };
        write().map_err(cannot("compare", &change.path))?;
    }
    Ok(digest.digest().to_string())
}

pub fn summary(cancel: &CancellationToken) -> Result<Summary, Failure> {
    let start = load_start()?;
    let changes = compare::changes(start.as_ref(), cancel)?;
    let applied =
        open_regular(Path::new(APPLIED_PATH)).and_then(|(file, _)| io::read_to_string(file.take(DIGEST_BYTES)));
    let is_applied = match applied {
        Ok(applied) => write_versions(&mut io::sink(), &changes, cancel)? == applied,
        Err(_) => false,
    };
    let too_large = compare::complaint(&compare::too_large(&changes, Change::new_bytes));
    Ok(Summary { changed_files: changes.len() as u64, is_applied, too_large })
}

pub fn mark_applied(digest: &str) -> Result<(), Failure> {
    let path = Path::new(APPLIED_PATH);
    // A new file, since whatever is there may be a FIFO or a link.
    let _ = fs::remove_file(path);
    let file = fs::create_dir_all(start::FOLDER).and_then(|()| fs::File::create_new(path));
    file.and_then(|mut file| file.write_all(digest.as_bytes())).map_err(cannot("write", path))
}
