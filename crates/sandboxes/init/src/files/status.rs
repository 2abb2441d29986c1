//! What `statx` says of a file.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, StatxAttributes, StatxFlags, StatxTimestamp};

/// Unix seconds and nanoseconds.
pub type Time = (i64, u32);

#[derive(Debug, Clone, Copy)]
pub struct Status {
    pub kind: FileType,
    pub permissions: u32,
    pub owner: (u32, u32),
    pub size: u64,
    pub allocated_bytes: u64,
    pub links: u32,
    pub inode: u64,
    pub mount: u64,
    /// Whether something is mounted here. Device numbers would miss a folder bound from the same disk.
    pub is_mount: bool,
    pub created: Option<Time>,
    pub modified: Time,
    pub changed: Time,
}

impl Status {
    pub fn of(file: impl AsFd) -> io::Result<Self> {
        Self::with(file, Path::new(""), AtFlags::EMPTY_PATH)
    }

    /// Of a symlink itself, not of its target.
    pub fn at(folder: impl AsFd, name: impl AsRef<Path>) -> io::Result<Self> {
        Self::with(folder, name.as_ref(), AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT)
    }

    pub fn with(folder: impl AsFd, path: &Path, flags: AtFlags) -> io::Result<Self> {
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME | StatxFlags::MNT_ID;
        let raw = match rustix::fs::statx(&folder, path, flags, wanted) {
            // gVisor has no automounts, and may refuse the flag.
            Err(rustix::io::Errno::INVAL) => rustix::fs::statx(&folder, path, flags - AtFlags::NO_AUTOMOUNT, wanted)?,
            raw => raw?,
        };
        let time = |time: StatxTimestamp| (time.tv_sec, time.tv_nsec);
        Ok(Self {
            kind: FileType::from_raw_mode(raw.stx_mode.into()),
            permissions: u32::from(raw.stx_mode) & 0o7777,
            owner: (raw.stx_uid, raw.stx_gid),
            size: raw.stx_size,
            allocated_bytes: raw.stx_blocks.saturating_mul(512),
            links: raw.stx_nlink,
            inode: raw.stx_ino,
            // gVisor tells no mounts, but gives each a device of its own.
            mount: match raw.stx_mask & StatxFlags::MNT_ID.bits() {
                0 => rustix::fs::makedev(raw.stx_dev_major, raw.stx_dev_minor),
                _ => raw.stx_mnt_id,
            },
            is_mount: raw.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
            created: (raw.stx_mask & StatxFlags::BTIME.bits() != 0).then(|| time(raw.stx_btime)),
            modified: time(raw.stx_mtime),
            changed: time(raw.stx_ctime),
        })
    }
}
