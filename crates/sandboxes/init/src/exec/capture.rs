//! A command's output in bounded memory: its head and tail here, and the whole in a file once it is long.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use towline_link::protocol::{COMMAND_TEXT_BYTES_MAX, TAIL_BYTES_MAX};

use crate::output_folder;

/// What each end of a text that was cut leaves free for the notes.
const NOTE_BYTES: usize = 512;
/// A command that prints more than this is ended.
const PRINTED_BYTES_MAX: u64 = 64 << 20;

pub struct Capture {
    /// The limit on the text of a result.
    text_bytes_max: usize,
    /// Everything, up to that limit.
    head: Vec<u8>,
    /// Filled only once the output is cut.
    tail: Vec<u8>,
    printed: u64,
    whole: Option<io::Result<(File, PathBuf)>>,
}

impl Capture {
    pub fn new(text_bytes_max: usize) -> Self {
        let text_bytes_max = text_bytes_max.clamp(2 * TAIL_BYTES_MAX, COMMAND_TEXT_BYTES_MAX);
        Self { text_bytes_max, head: Vec::new(), tail: Vec::new(), printed: 0, whole: None }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.printed += bytes.len() as u64;
        if self.printed > self.text_bytes_max as u64 {
            self.cut();
        }
        self.head.extend_from_slice(&bytes[..bytes.len().min(self.text_bytes_max - self.head.len())]);
        if let Some(whole) = &mut self.whole {
            if let Ok((file, _)) = whole
                && let Err(error) = file.write_all(bytes)
            {
                *whole = Err(error);
            }
            self.tail.extend_from_slice(bytes);
            self.tail.drain(..self.tail.len().saturating_sub(self.text_bytes_max / 2));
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
        if head.len() > self.text_bytes_max {
            self.cut();
        }
        let whole = match &self.whole {
            None => return head,
            Some(Ok((_, path))) => format!("the whole is in {}", path.display()),
            Some(Err(error)) => format!("the whole could not be kept: {error}"),
        };
        let end_bytes = self.text_bytes_max / 2 - NOTE_BYTES;
        // Both ends are longer than what is shown, so a character that their edges split is dropped here.
        head.truncate(head.floor_char_boundary(end_bytes));
        let tail = printable(&self.tail);
        let tail = &tail[tail.ceil_char_boundary(tail.len().saturating_sub(end_bytes))..];
        let mut text = format!("{head}\n[… output cut here: it has {} bytes, and {whole} …]\n{tail}", self.printed);
        if self.is_over_limit() {
            let limit = PRINTED_BYTES_MAX >> 20;
            text += &format!("\n[The command was ended for printing over {limit} MiB. Filter or redirect its output.]");
        }
        text
    }

    /// The end of the output, from the start of a character.
    pub fn tail(&self) -> String {
        let kept = if self.whole.is_some() { &self.tail } else { &self.head };
        let end = &kept[kept.len().saturating_sub(TAIL_BYTES_MAX)..];
        let continuing = end.iter().take(3).take_while(|byte| *byte & 0xc0 == 0x80).count();
        printable(&end[continuing..])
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
    let (mut file, path) = output_folder::new_file(".log")?.keep()?;
    file.write_all(so_far)?;
    Ok((file, path))
}
