//! Packs and unpacks a folder with all that overlayfs needs: owners, modes, whiteouts and extended attributes.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, lchown};
use std::path::Path;
use std::process::Command;

use rustix::fs::{CWD, FileType, Mode, XattrFlags};
use tar::EntryType;

const ZSTD_LEVEL: i32 = 19;

/// These name processes and paths of the machine that made the archive.
const LEFT_OUT: [&str; 3] = ["data/server.json", "data/server.log", "data/sandboxes/running/*"];

/// Needs GNU tar.
pub fn pack(folder: &Path, members: &[&str], archive: &Path) {
    let mut tar = Command::new("tar");
    tar.args(["--create", "--sort=name", "--numeric-owner", "--hard-dereference"]);
    // An overlay needs no `uuid`, whose random bytes may hold a newline, at which the crate `tar` ends a value.
    tar.args(["--xattrs", "--xattrs-include=user.*", "--xattrs-exclude=user.overlay.uuid"]);
    tar.arg("--pax-option=delete=atime,delete=ctime");
    tar.args(LEFT_OUT.map(|path| format!("--exclude={path}")));
    let packed = tar.args(members).current_dir(folder).output().unwrap();
    assert!(packed.status.success(), "{}", String::from_utf8_lossy(&packed.stderr));
    fs::write(archive, zstd::encode_all(&packed.stdout[..], ZSTD_LEVEL).unwrap()).unwrap();
}

/// Root gets the owners that the archive has. Any other user owns every file, as if their own server had made it.
pub fn unpack(archive: &Path, folder: &Path) {
    let mut archive = tar::Archive::new(zstd::Decoder::new(File::open(archive).unwrap()).unwrap());
    let mut modes = Vec::new();
    for entry in archive.entries().unwrap() {
        let mut entry = entry.unwrap();
        let header = entry.header().clone();
        let path = folder.join(entry.path().unwrap());
        let extensions = entry.pax_extensions().unwrap().into_iter().flatten().map(Result::unwrap);
        let attributes = Vec::from_iter(extensions.filter_map(|extension| {
            let name = extension.key().unwrap().strip_prefix("SCHILY.xattr.")?;
            Some((name.to_owned(), extension.value_bytes().to_vec()))
        }));
        match header.entry_type() {
            EntryType::Directory => fs::create_dir(&path).unwrap(),
            // A whiteout, which is the one device that any user may make.
            EntryType::Char => rustix::fs::mknodat(CWD, &path, FileType::CharacterDevice, Mode::empty(), 0).unwrap(),
            _ => drop(entry.unpack(&path).unwrap()),
        }
        if !attributes.is_empty() {
            fs::set_permissions(&path, Permissions::from_mode(0o700)).unwrap();
        }
        for (name, value) in attributes {
            rustix::fs::lsetxattr(&path, name, &value, XattrFlags::empty()).unwrap();
        }
        // This fails exactly where the server cannot give files to the sandboxes' ids either.
        let _ = lchown(&path, Some(header.uid().unwrap() as u32), Some(header.gid().unwrap() as u32));
        if header.entry_type() != EntryType::Symlink {
            modes.push((path, header.mode().unwrap()));
        }
    }
    // Last and from the inside out, since some folders let nobody in.
    for (path, mode) in modes.into_iter().rev() {
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    }
}
