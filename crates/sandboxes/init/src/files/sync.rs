//! Writes the sandbox's files to the disk.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;

use towline_wire::Failure;

/// On an engine each may be on a file system of its own.
const FOLDERS: [&str; 4] = ["/workspace", "/towline", "/.towline", "/"];

pub fn sync() -> Result<(), Failure> {
    for path in FOLDERS {
        // A command may have removed one.
        if let Ok(folder) = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path) {
            rustix::fs::syncfs(folder)
                .map_err(|cause| Failure::new("io", format!("could not sync {path}: {cause}")))?;
        }
    }
    Ok(())
}
