//! A patch in git's format.

use super::binary::Literal;
use super::compute;
use super::file::{Change, File, Mode, Readers, blob_hash, is_text};
use super::hunks::Differ;
use super::input::PIECE_BYTES;
use super::output::Output;
use crate::{Reader, Result};

const NO_OBJECT: &str = "0000000000000000000000000000000000000000";
const BINARY: &[u8] = b"GIT binary patch\n";

pub async fn write(mut out: Output, mut readers: Readers, changes: Vec<Change>) -> Result<()> {
    let mut differ = Differ::default();
    for change in changes {
        for change in split_if_kind_changed(change) {
            if change.is_exact_rename() {
                out.write(header(&change).as_bytes()).await;
            } else if let Some(contents) = change.load(&mut readers).await? {
                let text;
                (text, differ) = compute(move |_| (held(&change, contents, &mut differ), differ)).await;
                out.write(&text).await;
            } else {
                write_large(&mut out, &mut readers, &change).await?;
            }
        }
    }
    out.flush().await;
    Ok(())
}

/// Git writes a file that became a symlink, or the reverse, as a deletion and an addition.
fn split_if_kind_changed(mut change: Change) -> impl Iterator<Item = Change> {
    let kinds = [&change.old, &change.new].map(|file| file.as_ref().map(|file| file.mode == Mode::Symlink));
    let deletion = matches!(kinds, [Some(old), Some(new)] if old != new).then(|| Change {
        path: change.path.clone(),
        old: change.old.take(),
        new: None,
        rename: None,
    });
    deletion.into_iter().chain([change])
}

/// The part of the patch for a file whose contents are in memory.
fn held(change: &Change, [old, new]: [Vec<u8>; 2], differ: &mut Differ) -> Vec<u8> {
    let ids = [(&change.old, &old), (&change.new, &new)].map(|(file, content)| {
        let mut hash = blob_hash(content.len() as u64);
        hash.update(content);
        file.as_ref().map(|_| hash.digest().to_string())
    });
    let mut out = header(change).into_bytes();
    let Some(index) = index_line(change, ids) else { return out };
    out.extend(index.bytes());
    if !is_text(&old) || !is_text(&new) {
        out.extend(BINARY);
        // The second is for `git apply --reverse`.
        for content in [new, old] {
            let mut literal = Literal::begin(&mut out, content.len() as u64);
            literal.write(&mut out, &content);
            literal.end(&mut out);
        }
    } else if !old.is_empty() || !new.is_empty() {
        let [old_name, new_name] = names(change);
        for (sign, file, name) in [("---", &change.old, old_name), ("+++", &change.new, new_name)] {
            let name = if file.is_some() { &name } else { "/dev/null" };
            // The tab tells patch programs where a name with spaces ends.
            out.extend(format!("{sign} {name}{}\n", if name.contains(' ') { "\t" } else { "" }).bytes());
        }
        differ.write(&mut out, &old, &new);
    }
    out
}

/// Reads each side twice, since its id comes before its content.
async fn write_large(out: &mut Output, readers: &mut Readers, change: &Change) -> Result<()> {
    let mut ids = [None, None];
    if let Some(old) = &change.old {
        ids[0] = Some(old.object_id(&mut readers.old).await?);
    }
    if let Some(new) = &change.new {
        ids[1] = Some(new.object_id(&mut readers.new).await?);
    }
    out.write(header(change).as_bytes()).await;
    let Some(index) = index_line(change, ids) else { return Ok(()) };
    out.write(&[index.as_bytes(), BINARY].concat()).await;
    write_literal(out, &mut readers.new, change.new.as_ref()).await?;
    write_literal(out, &mut readers.old, change.old.as_ref()).await
}

async fn write_literal(out: &mut Output, reader: &mut Reader, file: Option<&File>) -> Result<()> {
    let mut text = Vec::new();
    let mut left = file.map_or(0, |file| file.size);
    let mut literal = Literal::begin(&mut text, left);
    if let Some(mut input) = file.map(|file| file.open(reader)) {
        while left > 0 {
            let piece = input.read(left.min(PIECE_BYTES as u64)).await?;
            left -= piece.len() as u64;
            (literal, text) = compute(move |_| {
                literal.write(&mut text, &piece);
                (literal, text)
            })
            .await;
            out.write(&std::mem::take(&mut text)).await;
        }
    }
    literal.end(&mut text);
    out.write(&text).await;
    Ok(())
}

/// The lines before `index`.
fn header(change: &Change) -> String {
    let [old_name, new_name] = names(change);
    let modes = match modes(change) {
        [Some(old), Some(new)] if old == new => String::new(),
        [Some(old), Some(new)] => format!("old mode {old}\nnew mode {new}\n"),
        [Some(old), None] => format!("deleted file mode {old}\n"),
        [None, new] => format!("new file mode {}\n", new.unwrap_or_default()),
    };
    let rename = change.rename.as_ref().map_or_else(String::new, |rename| {
        let from = quoted("", &rename.from);
        format!("similarity index {}%\nrename from {from}\nrename to {}\n", rename.percent, quoted("", &change.path))
    });
    format!("diff --git {old_name} {new_name}\n{modes}{rename}")
}

/// `None` if the content is the same.
fn index_line(change: &Change, ids: [Option<String>; 2]) -> Option<String> {
    let [old_id, new_id] = ids.each_ref().map(|id| id.as_deref().unwrap_or(NO_OBJECT));
    let mode = match modes(change) {
        [Some(old), Some(new)] if old == new => format!(" {old}"),
        _ => String::new(),
    };
    (old_id != new_id).then(|| format!("index {old_id}..{new_id}{mode}\n"))
}

fn modes(change: &Change) -> [Option<&'static str>; 2] {
    [&change.old, &change.new].map(|file| file.as_ref().map(|file| file.mode.octal()))
}

fn names(change: &Change) -> [String; 2] {
    [quoted("a/", change.rename.as_ref().map_or(&change.path, |rename| &rename.from)), quoted("b/", &change.path)]
}

fn quoted(side: &str, path: &[u8]) -> String {
    let mut name = String::from(side);
    for &byte in path {
        match byte {
            b'"' | b'\\' | b'\t' | b'\n' | b'\r' => name.extend(byte.escape_ascii().map(char::from)),
            b' '..=b'~' => name.push(byte.into()),
            _ => name += &format!("\\{byte:03o}"),
        }
    }
    if name.contains('\\') || name.ends_with(' ') { format!("\"{name}\"") } else { name }
}
