//! The files that processes can change with no event and no new change time: those open for writing or mapped shared.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use crate::files::Status;
use crate::process;

#[derive(Default)]
pub struct Writers {
    /// Of any file system. A number that matches by chance costs only a read.
    pub inodes: HashSet<u64>,
    /// On an overlay, `/proc` may give another inode number than the index has.
    pub paths: HashSet<Vec<u8>>,
    /// The users of the processes that `/proc` does not show into: those of other users, and the non-dumpable.
    pub hidden_users: HashSet<u32>,
}

impl Writers {
    pub fn find() -> Self {
        let mut writers = Self::default();
        for pid in process::table().iter().filter(|process| process.live).map(|process| process.pid) {
            // Descriptors first, since a program maps a file and then closes it.
            let seen = writers.add_open(pid).and_then(|()| writers.add_mapped(pid));
            if seen.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
                writers.hidden_users.extend(user_of(pid));
            }
        }
        writers
    }

    /// A hidden process may hold any file of its user's. For root that would be every file, so there a walk has to do,
    /// which finds the first write to each page.
    pub fn may_hold(&self, path: &[u8], status: &Status) -> bool {
        let (owner, _) = status.owner;
        self.inodes.contains(&status.inode)
            || self.paths.contains(path)
            || (owner != 0 && self.hidden_users.contains(&owner))
    }

    fn add_open(&mut self, pid: i32) -> io::Result<()> {
        for descriptor in fs::read_dir(format!("/proc/{pid}/fd"))?.flatten() {
            // The link's own mode tells how the file was opened.
            if descriptor.metadata().is_ok_and(|link| link.mode() & libc::S_IWUSR != 0)
                && let Ok(file) = fs::metadata(descriptor.path())
                && file.is_file()
            {
                self.inodes.insert(file.ino());
                let path = fs::read_link(descriptor.path()).unwrap_or_default();
                self.paths.extend(path.as_os_str().as_bytes().strip_prefix(b"/").map(Vec::from));
            }
        }
        Ok(())
    }

    /// Read-only mappings count too, since `mprotect` can make them writable.
    fn add_mapped(&mut self, pid: i32) -> io::Result<()> {
        for line in fs::read(format!("/proc/{pid}/maps"))?.split(|&byte| byte == b'\n') {
            let mut fields = line.splitn(6, |&byte| byte == b' ');
            if fields.nth(1).is_some_and(|permissions| permissions.ends_with(b"s")) {
                self.inodes.extend(fields.nth(2).and_then(|inode| str::from_utf8(inode).ok()?.parse::<u64>().ok()));
                self.paths
                    .extend(fields.next().and_then(|path| path.trim_ascii_start().strip_prefix(b"/")).map(Vec::from));
            }
        }
        Ok(())
    }
}

/// The user that a process acts on files as.
fn user_of(pid: i32) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix("Uid:"))?.split_ascii_whitespace().last()?.parse().ok()
}
