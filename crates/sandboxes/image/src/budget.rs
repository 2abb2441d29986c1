//! What one image may take of the disk. Its layers draw on it together.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Error, Result};

/// The free space that is left to the host and to the server's store.
const RESERVE_BYTES: u64 = 512 << 20;
/// What a file system gives to the smallest file or folder.
const BLOCK_BYTES: u64 = 4096;

pub(crate) struct Budget {
    bytes_max: u64,
    spent: AtomicU64,
}

impl Budget {
    pub fn new(bytes_max: u64) -> Budget {
        Budget { bytes_max, spent: AtomicU64::new(0) }
    }

    pub fn spend(&self, bytes: u64) -> Result<()> {
        let add = |spent: u64| spent.checked_add(bytes).filter(|&spent| spent <= self.bytes_max);
        self.spent.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).map(drop).map_err(|_| {
            let most = self.bytes_max;
            Error::Invalid(format!("the image unpacks to more than {most} bytes: use a smaller one, or get more disk"))
        })
    }

    /// Charges a file that is about to be written to the disk of `folder`, and returns the bytes charged.
    pub fn spend_on_file(&self, folder: impl AsFd, size: u64) -> Result<u64> {
        let bytes = size.max(1).div_ceil(BLOCK_BYTES).saturating_mul(BLOCK_BYTES);
        self.spend(bytes)?;
        let disk = rustix::fs::fstatvfs(folder).map_err(|cause| Error::during("measure the disk", cause))?;
        if disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < bytes.saturating_add(RESERVE_BYTES) {
            return Err(Error::Unavailable(
                "the data folder's disk is nearly full: remove images or other files".into(),
            ));
        }
        Ok(bytes)
    }
}
