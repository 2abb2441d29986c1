//! One file's part of a patch, in git's format.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::content::{Content, Mode, Version};
use super::{binary, hunks};

const NO_OBJECT: &str = "0000000000000000000000000000000000000000";

/// Writes nothing if the two are the same.
pub fn write(out: &mut impl Write, path: &Path, old: Option<&Version>, new: Option<&Version>) -> io::Result<()> {
    if let (Some(before), Some(after)) = (old, new) {
        if (before.mode == Mode::Symlink) != (after.mode == Mode::Symlink) {
            write(out, path, old, None)?;
            return write(out, path, None, new);
        }
        if before.mode == after.mode && before.content.text().is_some_and(|text| after.content.text() == Some(text)) {
            return Ok(());
        }
    }
    let id = |version: Option<&Version>| version.map_or(Ok(NO_OBJECT.into()), |version| version.content.object_id());
    let old_id = id(old)?;
    let new_id = id(new)?;
    let (modes, same_mode) = match (old.map(|old| old.mode.octal()), new.map(|new| new.mode.octal())) {
        (old, new) if old == new && old_id == new_id => return Ok(()),
        (Some(old), Some(new)) if old == new => (String::new(), format!(" {old}")),
        (Some(old), Some(new)) => (format!("old mode {old}\nnew mode {new}\n"), String::new()),
        (Some(old), None) => (format!("deleted file mode {old}\n"), String::new()),
        (None, new) => (format!("new file mode {}\n", new.unwrap_or_default()), String::new()),
    };
    let old_name = quoted("a/", path);
    let new_name = quoted("b/", path);
    write!(out, "diff --git {old_name} {new_name}\n{modes}")?;
    if old_id == new_id {
        return Ok(());
    }
    writeln!(out, "index {old_id}..{new_id}{same_mode}")?;

    let nothing = Content::Held(Vec::new());
    let before = old.map_or(&nothing, |old| &old.content);
    let after = new.map_or(&nothing, |new| &new.content);
    match (before.text(), after.text()) {
        (Some([]), Some([])) => Ok(()),
        (Some(before), Some(after)) => {
            for (sign, version, name) in [("---", old, old_name), ("+++", new, new_name)] {
                let name = if version.is_some() { &name } else { "/dev/null" };
                // The tab tells patch programs where a name with spaces ends.
                writeln!(out, "{sign} {name}{}", if name.contains(' ') { "\t" } else { "" })?;
            }
            hunks::write(out, before, after)
        }
        _ => binary::write(out, before, after),
    }
}

fn quoted(side: &str, path: &Path) -> String {
    let mut name = String::from(side);
    for &byte in path.as_os_str().as_bytes() {
        match byte {
            b'"' | b'\\' | b'\t' | b'\n' | b'\r' => name.extend(byte.escape_ascii().map(char::from)),
            b' '..=b'~' => name.push(byte.into()),
            _ => name += &format!("\\{byte:03o}"),
        }
    }
    if name.contains('\\') || name.ends_with(' ') { format!("\"{name}\"") } else { name }
}
