//! Progress on stderr, for work that turns out to be long.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};

use super::{Line, Tone, units};

/// Work that is over sooner shows nothing.
const QUIET_START: Duration = Duration::from_millis(300);
/// Between two lines when stderr is a log, not a terminal.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

const BAR_COLUMNS: usize = 16;

const ERASE_LINE: &str = "\r\x1b[K";

pub struct Progress {
    label: String,
    /// Zero while it is not known.
    total: Arc<AtomicU64>,
    done: Arc<AtomicU64>,
    drawn: bool,
}

impl Progress {
    pub fn new(label: impl Into<String>, total: Option<u64>) -> Self {
        Self { label: label.into(), total: Arc::new(total.unwrap_or(0).into()), done: Arc::default(), drawn: false }
    }

    /// Counts the bytes that it is shown.
    pub fn counter(&self) -> impl Fn(&Bytes) + Send + use<> {
        let done = self.done.clone();
        move |bytes| {
            done.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        }
    }

    /// Sets how many bytes are done, and of how many.
    pub fn gauge(&self) -> impl Fn(u64, u64) + Send + use<> {
        let done = self.done.clone();
        let total = self.total.clone();
        move |now, of| {
            done.store(now, Ordering::Relaxed);
            total.store(of, Ordering::Relaxed);
        }
    }

    pub async fn during<T>(mut self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            result = work => result,
            never = self.show() => match never {},
        }
    }

    async fn show(&mut self) -> std::convert::Infallible {
        let began = Instant::now();
        let on_screen = super::is_screen(io::stderr());
        sleep(if on_screen { QUIET_START } else { LOG_INTERVAL }).await;
        loop {
            let text = self.text(began.elapsed());
            if on_screen {
                let line = self
                    .bar(Line::of(Tone::Accent, units::spinner(began.elapsed())))
                    .and(Tone::Dim, format!(" {text}"));
                let line = line.clipped(super::size(io::stderr()).0 - 1).painted(super::palette(io::stderr()));
                let _ = io::stderr().write_all(format!("{ERASE_LINE}{line}").as_bytes());
                self.drawn = true;
            } else {
                super::hint(text);
            }
            sleep(if on_screen { units::FRAME } else { LOG_INTERVAL }).await;
        }
    }

    fn amounts(&self) -> (u64, u64) {
        (self.done.load(Ordering::Relaxed), self.total.load(Ordering::Relaxed))
    }

    fn bar(&self, line: Line) -> Line {
        let (done, total @ 1..) = self.amounts() else { return line };
        let filled = (done.min(total) as f64 / total as f64 * BAR_COLUMNS as f64) as usize;
        line.and(Tone::Accent, format!(" {}", "━".repeat(filled))).and(Tone::Dim, "─".repeat(BAR_COLUMNS - filled))
    }

    fn text(&self, elapsed: Duration) -> String {
        let amount = match self.amounts() {
            (0, _) => String::new(),
            (done, 0) => format!(" · {}", units::size(done)),
            // An image is still unpacked after its last byte.
            (done, total) if done >= total => format!(" · {} · finishing", units::size(done)),
            (done, total) => format!(" · {} of {}", units::size(done), units::size(total)),
        };
        format!("{}{amount} · {}", self.label, units::seconds(elapsed))
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.drawn {
            let _ = io::stderr().write_all(ERASE_LINE.as_bytes());
        }
    }
}
