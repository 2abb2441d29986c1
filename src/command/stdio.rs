//! The standard streams, joined to those of a program in a sandbox.

use std::convert::Infallible;
use std::io::{self, Read};

use anyhow::{Context, Result, anyhow};
use crossterm::terminal::{disable_raw_mode, enable_raw_mode};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use towline_client::Input;

use crate::print::{self, text};

/// How much of stdin is read at once.
const READ_PIECE_BYTES: usize = 128 << 10;
/// Undoes what a program that was cut off may have left on: colours, a hidden cursor, paste marks and mouse reports.
const MODES_OFF: &[u8] = b"\x1b[0m\x1b[?25h\x1b[?2004l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l";

/// While it lives, every key goes to the program, Ctrl-C too.
pub struct RawMode(());

impl RawMode {
    pub fn enter() -> Result<Self> {
        enable_raw_mode().map(Self).context("cannot read single keys from the terminal: use `towline exec`")
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // Both fail if the terminal has hung up.
        let _ = print::bytes(MODES_OFF);
        let _ = disable_raw_mode();
    }
}

/// Returns only if stdin fails. The program's output tells of every other end.
pub async fn pass_stdin(mut input: Input) -> Result<Infallible> {
    let (read, mut pieces) = mpsc::channel(1);
    // Not Tokio's stdin, whose pending read would hold up the exit.
    std::thread::spawn(move || {
        let mut buffer = vec![0; READ_PIECE_BYTES];
        loop {
            let piece = match io::stdin().read(&mut buffer) {
                Ok(0) => return,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                piece => piece.map(|length| buffer[..length].to_vec()),
            };
            if read.blocking_send(piece).is_err() {
                return;
            }
        }
    });
    while let Some(piece) = pieces.recv().await
        && input.write_all(&piece.context("cannot read standard input")?).await.is_ok()
    {}
    drop(input);
    std::future::pending().await
}

/// Stdout or stderr. It writes on another thread, so that a slow reader holds up no signal.
pub struct Outlet<W> {
    stream: W,
    /// For a terminal that must get safe text: the start of a character whose rest has yet to come.
    unfinished: Option<Vec<u8>>,
}

impl<W: AsyncWrite + Unpin> Outlet<W> {
    pub fn new(stream: W, as_safe_text: bool) -> Self {
        Self { stream, unfinished: as_safe_text.then(Vec::new) }
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let safe = self.unfinished.as_mut().map(|unfinished| {
            unfinished.extend(bytes);
            let tail = unfinished.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
            let is_cut = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
            let rest = unfinished.split_off(unfinished.len() - if is_cut { tail.len() } else { 0 });
            text::safe(&String::from_utf8_lossy(&std::mem::replace(unfinished, rest)))
        });
        let written = self.stream.write_all(safe.as_ref().map_or(bytes, String::as_bytes)).await;
        written.and(self.stream.flush().await).map_err(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => anyhow!(print::Closed),
            _ => anyhow::Error::new(error).context("cannot write the program's output"),
        })
    }
}

#[tokio::test]
async fn a_terminal_gets_safe_text_however_the_bytes_are_cut() {
    let bytes = ["é😀\x1b[2J\u{9b}".as_bytes(), b"\xff\n"].concat();
    for size in 1..=bytes.len() {
        let mut outlet = Outlet::new(Vec::new(), true);
        for piece in bytes.chunks(size) {
            outlet.write(piece).await.unwrap();
        }
        assert_eq!(String::from_utf8(outlet.stream).unwrap(), "é😀␛[2J\\u{9b}\u{fffd}\n");
    }
}
