//! Disk space that the server holds back, so that on a full disk it can still start, and agents can be stopped, read
//! and erased. It is a few files in the data folder, which hold inodes as well as bytes.

use parking_lot::Mutex;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate, statvfs};

use towline_refusal::{Result, unavailable_until_mended};

const FOLDER: &str = "reserve";
const FILES: u64 = 16;
const BYTES_MAX: u64 = 32 << 20;

/// On a small disk the reserve is at most this fraction of it.
const DISK_DIVISOR: u64 = 4;

/// With less than this left the disk counts as full. It is one file of the reserve, so it is full until that is whole.
const FREE_BYTES_MIN: u64 = BYTES_MAX / FILES;
const FREE_INODES_MIN: u64 = 4;

pub struct Reserve {
    data: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    borrowers: usize,
    is_whole: bool,
}

/// While one lives, a reserve that was released is not taken back.
pub struct Borrowed<'a>(&'a Reserve);

struct Space {
    free_bytes: u64,
    free_inodes: u64,
    reserve_bytes: u64,
}

impl Reserve {
    pub fn new(data: &Path) -> Self {
        Self { data: data.into(), state: Mutex::default() }
    }

    fn space(&self) -> Option<Space> {
        let disk = statvfs(&self.data).ok().filter(|disk| disk.f_blocks > 0)?;
        Some(Space {
            free_bytes: disk.f_bavail * disk.f_frsize,
            // Btrfs and others have no count of inodes.
            free_inodes: if disk.f_files == 0 { u64::MAX } else { disk.f_favail },
            reserve_bytes: BYTES_MAX.min(disk.f_blocks * disk.f_frsize / DISK_DIVISOR),
        })
    }

    fn files(&self) -> impl Iterator<Item = PathBuf> {
        (0..FILES).map(|index| self.data.join(FOLDER).join(index.to_string()))
    }

    /// Refuses if the disk has no room for ordinary work. If it has, the reserve is made whole first.
    pub fn check_disk(&self) -> Result<()> {
        self.refill();
        if self.space().is_some_and(|space| space.free_bytes < FREE_BYTES_MIN || space.free_inodes < FREE_INODES_MIN) {
            return Err(unavailable_until_mended(
                "the disk of the server's data folder is full: erase agents, or make room",
            ));
        }
        Ok(())
    }

    /// Frees the reserve, if the disk has less room than that.
    pub fn release_if_short(&self) {
        if self.space().is_some_and(|space| space.free_bytes < space.reserve_bytes || space.free_inodes < FILES) {
            let mut state = self.state.lock();
            state.is_whole = false;
            self.files().for_each(|file| drop(fs::remove_file(file)));
        }
    }

    /// For work that has to succeed on a full disk.
    pub fn borrow(&self) -> Borrowed<'_> {
        self.state.lock().borrowers += 1;
        self.release_if_short();
        Borrowed(self)
    }

    /// Takes back as much of the reserve as the disk has room for.
    pub fn refill(&self) {
        let mut state = self.state.lock();
        if !state.is_whole
            && state.borrowers == 0
            && let Some(space) = self.space()
        {
            state.is_whole = self.allocate(space.reserve_bytes / FILES).is_ok();
        }
    }

    fn allocate(&self, bytes_each: u64) -> io::Result<()> {
        fs::create_dir_all(self.data.join(FOLDER))?;
        for path in self.files() {
            let file = File::options().create(true).append(true).open(path)?;
            if file.metadata()?.len() < bytes_each {
                fallocate(&file, FallocateFlags::empty(), 0, bytes_each)?;
            }
        }
        Ok(())
    }
}

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        self.0.state.lock().borrowers -= 1;
        self.0.refill();
    }
}
