//! Where downloaded bytes go: a local file that is replaced whole, or stdout.

use std::fs::{self, File, Permissions};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use tempfile::{Builder, TempPath};
use tokio::io::{AsyncBufReadExt, AsyncReadExt};
use tokio_util::io::StreamReader;
use towline_client::Error;

use crate::print::{self, Line, Palette, Tone};

/// On a terminal, a longer line is broken.
const LINE_BYTES_MAX: u64 = 1 << 20;

/// A file's next content. Until [`commit`](Self::commit), the old file stands.
pub struct Replacement {
    file: File,
    /// None for a device or a pipe, which is written directly.
    temporary: Option<TempPath>,
    target: PathBuf,
}

impl Replacement {
    pub fn begin(path: &Path) -> Result<Self> {
        let failed = || format!("cannot write {}", path.display());
        let old = fs::metadata(path).ok();
        if let Some(old) = old.as_ref().filter(|old| !old.is_file()) {
            ensure!(!old.is_dir(), "{} is a folder: name a file", path.display());
            let file = File::options().write(true).open(path).with_context(failed)?;
            return Ok(Self { file, temporary: None, target: path.into() });
        }
        // A symlink stays, and what it points to is replaced.
        let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path)).with_context(failed)?;
        let folder = target.parent().unwrap_or(&target);
        ensure!(folder.is_dir(), "{}: make the folder {} first", failed(), folder.display());
        let temporary =
            Builder::new().prefix(".towline-").permissions(Permissions::from_mode(0o666)).tempfile_in(folder);
        let (file, temporary) =
            temporary.map_err(|error| io::Error::from(error.kind())).with_context(failed)?.into_parts();
        old.map(|old| file.set_permissions(old.permissions())).transpose().with_context(failed)?;
        Ok(Self { file, temporary: Some(temporary), target })
    }

    pub fn file(&mut self) -> &mut File {
        &mut self.file
    }

    pub fn commit(self) -> Result<()> {
        let persisted = self.temporary.map(|temporary| temporary.persist(&self.target)).transpose();
        persisted.map(drop).with_context(|| format!("cannot write {}", self.target.display()))
    }
}

/// Returns how many bytes there were.
pub async fn to_file(mut content: impl Stream<Item = Result<Bytes, Error>> + Unpin, file: &mut File) -> Result<u64> {
    let mut written = 0;
    while let Some(bytes) = content.try_next().await? {
        file.write_all(&bytes).context("cannot save the download")?;
        written += bytes.len() as u64;
    }
    Ok(written)
}

/// Byte for byte into a pipe or a file. A terminal gets safe text.
pub async fn to_stdout(content: impl Stream<Item = Result<Bytes, Error>> + Unpin) -> Result<()> {
    show(content, Palette::None, |_| Tone::Plain, print::bytes).await
}

/// As [`to_stdout`], by way of `write`. With colour it is safe text anywhere, each line in the tone that `tone` gives it.
pub async fn show(
    mut content: impl Stream<Item = Result<Bytes, Error>> + Unpin,
    palette: Palette,
    mut tone: impl FnMut(&str) -> Tone,
    mut write: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    if !io::stdout().is_terminal() && palette == Palette::None {
        while let Some(bytes) = content.try_next().await? {
            write(&bytes)?;
        }
        return Ok(());
    }
    let mut reader = StreamReader::new(content.map_err(io::Error::other));
    let mut line = Vec::new();
    while (&mut reader).take(LINE_BYTES_MAX).read_until(b'\n', &mut line).await? > 0 {
        let text = String::from_utf8_lossy(&line);
        let text = text.lines().next().unwrap_or_default();
        write((Line::of(tone(text), text).painted(palette) + "\n").as_bytes())?;
        line.clear();
    }
    Ok(())
}
