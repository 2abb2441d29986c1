//! A command's output in bounded memory: its head and tail here, and the whole in a file once it is long.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// The text of a result.
const TEXT_BYTES_MAX: usize = 64 << 10;
/// Each end of a text that was cut, which leaves room for the notes.
const END_BYTES: usize = TEXT_BYTES_MAX / 2 - 512;
/// A command that prints more than this is ended.
const PRINTED_BYTES_MAX: u64 = 64 << 20;
/// Past either of these, the oldest files of earlier commands are removed.
const KEPT_BYTES_MAX: u64 = 128 << 20;
const KEPT_FILES_MAX: usize = 256;

pub const FOLDER: &str = "/.towline/output";

#[derive(Default)]
pub struct Capture {
    /// Everything, up to [`TEXT_BYTES_MAX`].
    head: Vec<u8>,
    /// Filled only once the output is cut.
    tail: Vec<u8>,
    printed: u64,
    whole: Option<io::Result<(File, PathBuf)>>,
}

impl Capture {
    pub fn push(&mut self, bytes: &[u8]) {
        self.printed += bytes.len() as u64;
        if self.printed > TEXT_BYTES_MAX as u64 {
            self.cut();
        }
        self.head.extend_from_slice(&bytes[..bytes.len().min(TEXT_BYTES_MAX - self.head.len())]);
        if let Some(whole) = &mut self.whole {
            if let Ok((file, _)) = whole
                && let Err(error) = file.write_all(bytes)
            {
                *whole = Err(error);
            }
            self.tail.extend_from_slice(bytes);
            self.tail.drain(..self.tail.len().saturating_sub(TEXT_BYTES_MAX / 2));
        }
    }

    /// Adds a line of the proxy's own, in brackets.
    pub fn remark(&mut self, remark: &str) {
        let last = self.tail.last().or(self.head.last());
        let separator = if last.is_none_or(|&byte| byte == b'\n') { "" } else { "\n" };
        self.push(format!("{separator}[{remark}]\n").as_bytes());
    }

    pub fn is_over_limit(&self) -> bool {
        self.printed > PRINTED_BYTES_MAX
    }

    pub fn text(&mut self) -> String {
        let mut head = printable(&self.head);
        // Each byte that is not text takes three in its place, so short output can still be too long.
        if head.len() > TEXT_BYTES_MAX {
            self.cut();
        }
        let whole = match &self.whole {
            None => return head,
            Some(Ok((_, path))) => format!("the whole is in {}", path.display()),
            Some(Err(error)) => format!("the whole could not be kept: {error}"),
        };
        // Both ends are longer than what is shown, so a character that their edges split is dropped here.
        head.truncate(head.floor_char_boundary(END_BYTES));
        let tail = printable(&self.tail);
        let tail = &tail[tail.ceil_char_boundary(tail.len().saturating_sub(END_BYTES))..];
        let mut text = format!("{head}\n[… output cut here: it has {} bytes, and {whole} …]\n{tail}", self.printed);
        if self.is_over_limit() {
            let limit = PRINTED_BYTES_MAX >> 20;
            text += &format!("\n[The command was ended for printing over {limit} MiB. Filter or redirect its output.]");
        }
        text
    }

    fn cut(&mut self) {
        if self.whole.is_none() {
            self.tail = self.head.clone();
            self.whole = Some(start_file(&self.head));
        }
    }
}

/// NUL is valid UTF-8, but databases and some model providers refuse it.
fn printable(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace('\0', "\u{fffd}")
}

fn start_file(so_far: &[u8]) -> io::Result<(File, PathBuf)> {
    fs::create_dir_all(FOLDER)?;
    remove_old_files()?;
    let (mut file, path) = tempfile::Builder::new().prefix("").suffix(".log").tempfile_in(FOLDER)?.keep()?;
    file.write_all(so_far)?;
    Ok((file, path))
}

fn remove_old_files() -> io::Result<()> {
    let entries = fs::read_dir(FOLDER)?.flatten();
    let mut files: Vec<_> = entries.filter_map(|entry| Some((entry.metadata().ok()?, entry.path()))).collect();
    files.sort_by_key(|(status, _)| Reverse((status.mtime(), status.mtime_nsec())));
    let mut bytes = 0;
    for (newer, (status, path)) in files.iter().enumerate() {
        bytes = status.len().saturating_add(bytes);
        if newer >= KEPT_FILES_MAX || bytes > KEPT_BYTES_MAX {
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}
