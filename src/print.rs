//! Writing to the standard streams. Results go to stdout, and all else to stderr.

mod diffstat;
mod line;
pub mod notify;
mod patch;
mod progress;
mod table;
pub mod text;
pub mod units;
pub mod usage;

use std::io::{self, IsTerminal, Write};
use std::{env, fmt};

use anyhow::{Result, anyhow};
use serde::Serialize;

pub use diffstat::diffstat;
pub use line::{Line, Palette, Tone};
pub use notify::notify;
pub use patch::patch_tones;
pub use progress::Progress;
pub use table::{Cell, table};

/// The reader of stdout has gone, as `head` does. That ends a command quietly.
#[derive(Debug)]
pub struct Closed;

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("standard output was closed")
    }
}

pub fn bytes(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => anyhow!(Closed),
        _ => anyhow::Error::new(error).context("cannot write to standard output"),
    })
}

pub fn line(line: &Line) -> Result<()> {
    bytes((line.painted(palette(io::stdout())) + "\n").as_bytes())
}

/// A table's row. On a terminal it is clipped to the width, and not wrapped.
pub fn row(row: &Line) -> Result<()> {
    if is_screen(io::stdout()) { line(&row.clipped(size(io::stdout()).0)) } else { line(row) }
}

/// One value on one line.
pub fn json(value: &impl Serialize) -> Result<()> {
    bytes((text::safe_json(&serde_json::to_string(value)?) + "\n").as_bytes())
}

tokio::task_local! {
    static NOTES: Box<dyn Fn(&Line)>;
}

/// Does `work`, whose notes go to `show` in place of stderr.
pub async fn with_notes_to<T>(show: impl Fn(&Line) + 'static, work: impl Future<Output = T>) -> T {
    NOTES.scope(Box::new(show), work).await
}

pub fn note(line: &Line) {
    if NOTES.try_with(|show| show(line)).is_ok() {
        return;
    }
    // There is nowhere left to report that stderr is closed.
    let _ = io::stderr().write_all((line.painted(palette(io::stderr())) + "\n").as_bytes());
}

pub fn hint(text: impl AsRef<str>) {
    note(&Line::of(Tone::Dim, text));
}

pub fn error(error: &anyhow::Error) {
    let message = format!("{error:#}");
    let mut lines = message.lines();
    note(&Line::of(Tone::Bad, "error: ").and(Tone::Plain, lines.next().unwrap_or_default()));
    lines.for_each(|line| note(&Line::of(Tone::Plain, line)));
}

/// Whether `stream` is a terminal that understands cursor movement.
pub fn is_screen(stream: impl IsTerminal) -> bool {
    stream.is_terminal() && env::var_os("TERM").is_none_or(|term| term != "dumb")
}

pub fn palette(stream: impl IsTerminal) -> Palette {
    let wanted = env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    if wanted && is_screen(stream) { Palette::Colour } else { Palette::None }
}

/// Columns and rows. A terminal that does not know its size is taken to have the classic one.
pub fn size(stream: impl std::os::fd::AsFd) -> (usize, usize) {
    let size = rustix::termios::tcgetwinsize(stream).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0);
    size.map_or((80, 24), |size| (size.ws_col.into(), size.ws_row.into()))
}
