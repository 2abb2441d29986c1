//! Deletes hostile trees in the background.
//!
//! Nothing here descends. Each folder met is moved up into the trash itself and emptied from there, so any depth takes
//! a few descriptors and no path, and an interrupted deletion leaves only more trash.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, chmodat, openat, renameat, statat, unlinkat};
use rustix::io::{Errno, Result};
use rustix::path::Arg;
use towline_runtime::{During, Error};

use crate::ids::Ids;
use crate::private_folder;
use crate::userns_task::UsernsTask;

/// Folders that are remembered for the present pass. The rest are found by the next one.
const PENDING_FOLDERS_MAX: usize = 4096;

/// Deletes what sandboxes and images have written.
pub struct Trash {
    bin: Arc<Bin>,
    wake: SyncSender<()>,
}

struct Bin {
    path: PathBuf,
    folder: OwnedFd,
    next_name: AtomicU64,
    emptying: Mutex<()>,
}

impl Trash {
    /// Makes `folder`, or starts on what an earlier server left in it.
    pub fn open(folder: &Path) -> std::result::Result<Trash, Error> {
        let bin = Arc::new(Bin::open(&private_folder(folder)?)?);
        let (wake, woken) = sync_channel(1);
        let trash = Trash { bin: bin.clone(), wake };
        let work = move || std::iter::once(()).chain(woken).for_each(|()| bin.empty());
        std::thread::Builder::new().name("trash".into()).spawn(work).during("start the thread that deletes files")?;
        Ok(trash)
    }

    /// Takes `path` away at once, if it exists. No process may be using it.
    pub fn put(&self, path: &Path) -> std::result::Result<(), Error> {
        match self.bin.take(CWD, path) {
            Err(Errno::NOENT) => return Ok(()),
            other => other.during_at("remove", path)?,
        };
        // A full queue means that a wake-up is waiting already.
        let _ = self.wake.try_send(());
        Ok(())
    }

    /// Blocks until all that can be deleted is.
    pub fn empty(&self) {
        self.bin.empty();
    }
}

/// For a launcher that is inside a user namespace.
pub(crate) fn empty_from_inside(folder: &Path) -> std::result::Result<(), Error> {
    Bin::open(folder)?.passes().during_at("empty", folder)
}

impl Bin {
    fn open(path: &Path) -> std::result::Result<Bin, Error> {
        // Counting from the clock keeps clear of the names that other processes have given.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let folder = open_folder(CWD, path).during_at("open", path)?;
        Ok(Bin { path: path.to_owned(), folder, next_name: now.into(), emptying: Mutex::default() })
    }

    fn take(&self, parent: BorrowedFd, name: impl Arg + Copy) -> Result<CString> {
        unlock(parent, name)?;
        let new_name = self.next_name.fetch_add(1, Ordering::Relaxed).to_string().into_c_str()?.into_owned();
        renameat(parent, name, &self.folder, &new_name)?;
        Ok(new_name)
    }

    fn empty(&self) {
        let _alone = self.emptying.lock().unwrap_or_else(PoisonError::into_inner);
        let emptied =
            self.passes().during_at("empty", &self.path).or_else(|error| match Ids::of_this_process()?.widened() {
                ids @ Ids::Subordinate { .. } => UsernsTask::EmptyTrash(self.path.clone()).run(|pid| ids.map(pid)),
                _ => Err(error),
            });
        if let Err(error) = emptied {
            tracing::warn!(%error, "some removed files were not deleted");
        }
    }

    fn passes(&self) -> Result<()> {
        while self.pass()? {}
        Ok(())
    }

    /// Says whether anything went. A failure counts only when nothing did, so that one stuck file keeps no others.
    fn pass(&self) -> Result<bool> {
        let mut progress = false;
        let mut failure = None;
        for name in names(Dir::read_from(&self.folder)?) {
            let mut pending = vec![name?];
            while let Some(name) = pending.pop() {
                match self.delete(&name, &mut pending) {
                    Ok(()) => progress = true,
                    // A listing may still show what was deleted since it began.
                    Err(Errno::NOENT) => {}
                    Err(cause) => failure = Some(cause),
                }
            }
        }
        failure.filter(|_| !progress).map_or(Ok(progress), Err)
    }

    /// Deletes one entry of the trash, whose own folders become new entries.
    fn delete(&self, name: &CStr, pending: &mut Vec<CString>) -> Result<()> {
        match unlinkat(&self.folder, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => {}
            other => return other,
        }
        unlock(self.folder.as_fd(), name)?;
        let folder = open_folder(self.folder.as_fd(), name)?;
        for child in names(Dir::read_from(&folder)?) {
            let child = child?;
            // Whatever fails to go here makes the removal of the folder fail below.
            if unlinkat(&folder, &child, AtFlags::empty()) == Err(Errno::ISDIR)
                && unlinkat(&folder, &child, AtFlags::REMOVEDIR).is_err()
                && let Ok(moved) = self.take(folder.as_fd(), child.as_c_str())
                && pending.len() < PENDING_FOLDERS_MAX
            {
                pending.push(moved);
            }
        }
        unlinkat(&self.folder, name, AtFlags::REMOVEDIR)
    }
}

/// An ordinary user can neither move nor list a folder of mode 000. `chmod` follows links, hence the check; nothing
/// that could swap one in is alive.
fn unlock(parent: BorrowedFd, name: impl Arg + Copy) -> Result<()> {
    let mode = statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode;
    if FileType::from_raw_mode(mode) == FileType::Directory && !Mode::from_raw_mode(mode).contains(Mode::RWXU) {
        chmodat(parent, name, Mode::RWXU, AtFlags::empty())?;
    }
    Ok(())
}

fn open_folder(parent: BorrowedFd, name: impl Arg) -> Result<OwnedFd> {
    openat(parent, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

fn names(folder: Dir) -> impl Iterator<Item = Result<CString>> {
    folder
        .map(|entry| Ok(entry?.file_name().to_owned()))
        .filter(|name| !name.as_ref().is_ok_and(|name| matches!(name.to_bytes(), b"." | b"..")))
}
