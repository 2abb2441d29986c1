//! Writes a local folder as a tar. Symlinks in it are not followed.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tar::{Builder, EntryType, Header};

use super::left_out::LeftOut;

/// The paths in the tar begin with `name`. With none, the folder itself has no entry. `is_there` tells whether
/// the destination has one of those paths already.
pub fn pack(
    root: &Path,
    name: Option<&Path>,
    is_there: impl Fn(&Path) -> Result<bool>,
    output: impl Write,
) -> Result<LeftOut> {
    let mut tar = Builder::new(output);
    let mut left_out = LeftOut::default();
    // With a slash at its end, a symlink that the user has named is the folder that it leads to.
    let mut waiting = vec![(root.join(""), name.map(Path::to_owned).unwrap_or_default())];
    while let Some((path, name)) = waiting.pop() {
        let failed = || format!("cannot copy {}", path.display());
        if name.ends_with(".git") && is_there(&name)? {
            left_out.add(&path, "the sandbox has one there, whose branches and index would be overwritten");
            continue;
        }
        let metadata = fs::symlink_metadata(&path).with_context(failed)?;
        if metadata.is_dir() {
            for child in fs::read_dir(&path).with_context(failed)? {
                let child = child.with_context(failed)?;
                waiting.push((child.path(), name.join(child.file_name())));
            }
        } else if !metadata.is_file() && !metadata.is_symlink() {
            left_out.add(&path, "it is a socket, a pipe or a device");
            continue;
        }
        if !name.as_os_str().is_empty() {
            append(&mut tar, &path, &name, &metadata).with_context(failed)?;
        }
    }
    tar.finish()?;
    Ok(left_out)
}

fn append(tar: &mut Builder<impl Write>, path: &Path, name: &Path, metadata: &Metadata) -> Result<()> {
    let mut header = Header::new_gnu();
    header.set_mode(metadata.mode() & 0o777);
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(0);
    if metadata.is_dir() {
        header.set_entry_type(EntryType::Directory);
        tar.append_data(&mut header, name, io::empty())?;
    } else if metadata.is_symlink() {
        header.set_entry_type(EntryType::Symlink);
        tar.append_link(&mut header, name, fs::read_link(path)?)?;
    } else {
        header.set_entry_type(EntryType::Regular);
        header.set_size(metadata.len());
        let mut content = File::open(path)?.take(metadata.len());
        tar.append_data(&mut header, name, &mut content)?;
        ensure!(content.limit() == 0, "it shrank while it was read");
    }
    Ok(())
}
