//! Copies listed files into a folder that only the server writes in, for a sandbox's root to own.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown, lchown, symlink};
use std::path::Path;

use towline_runtime::{During, Error};

use super::listing::Entry;

const THREADS_MAX: usize = 8;
/// Fewer files than this are not worth a thread.
const FILES_PER_THREAD_MIN: usize = 256;

/// Makes `path` in `top`, with the folders on the way.
pub fn folders(top: &Path, path: &Path, owner: (u32, u32)) -> Result<(), Error> {
    let mut made = top.to_owned();
    path.iter().try_for_each(|name| {
        made.push(name);
        folder(&made, 0o755, owner).during_at("create", &made)
    })
}

fn folder(path: &Path, mode: u32, (uid, gid): (u32, u32)) -> io::Result<()> {
    match fs::create_dir(path) {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists && path.symlink_metadata()?.is_dir() => return Ok(()),
        made => made?,
    }
    lchown(path, Some(uid), Some(gid))?;
    fs::set_permissions(path, Permissions::from_mode(mode | 0o700))
}

/// Modification times are kept, since tools compare them. A file system that can share a file's blocks does.
pub fn entries(from: &Path, to: &Path, entries: &[Entry], owner: (u32, u32)) -> Result<(), Error> {
    let (folders, others): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| entry.kind.is_dir());
    for Entry { path, mode, .. } in &folders {
        folder(&to.join(path), *mode, owner).during_at("copy", path)?;
    }
    let copy_all = |entries: &[&Entry]| {
        entries.iter().try_for_each(|entry| match copy(from, to, entry, owner) {
            Err(cause) if entry.is_volatile && cause.kind() == ErrorKind::NotFound => Ok(()),
            copied => copied.during_at("copy", &entry.path),
        })
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(THREADS_MAX);
    let mut shares = others.chunks(others.len().div_ceil(threads).max(FILES_PER_THREAD_MIN));
    std::thread::scope(|scope| {
        let first = shares.next().unwrap_or_default();
        let rest: Vec<_> = shares.map(|share| scope.spawn(move || copy_all(share))).collect();
        copy_all(first)?;
        rest.into_iter().try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })?;
    folders.iter().try_for_each(|Entry { path, modified, .. }| {
        File::open(to.join(path)).and_then(|folder| folder.set_modified(*modified)).during_at("copy", path)
    })
}

fn copy(from: &Path, to: &Path, entry: &Entry, (uid, gid): (u32, u32)) -> io::Result<()> {
    let source = from.join(&entry.path);
    let target = to.join(&entry.path);
    if entry.kind.is_symlink() {
        symlink(fs::read_link(source)?, &target)?;
        return lchown(&target, Some(uid), Some(gid));
    }
    let mut source = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(source)?;
    let mut target = File::create_new(target)?;
    io::copy(&mut source, &mut target)?;
    fchown(&target, Some(uid), Some(gid))?;
    target.set_permissions(Permissions::from_mode(entry.mode | 0o400))?;
    target.set_modified(entry.modified)
}
