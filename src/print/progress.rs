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

const ERASE_LINE: &str = "\r\x1b[K";

pub struct Progress {
    label: String,
    total: Option<u64>,
    done: Arc<AtomicU64>,
    drawn: bool,
}

impl Progress {
    pub fn new(label: impl Into<String>, total: Option<u64>) -> Self {
        Self { label: label.into(), total, done: Arc::default(), drawn: false }
    }

    /// Counts the bytes that it is shown.
    pub fn counter(&self) -> impl Fn(&Bytes) + Send + use<> {
        let done = self.done.clone();
        move |bytes| {
            done.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        }
    }

    pub async fn during<T>(mut self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            result = work => result,
            never = self.show() => match never {},
        }
    }

    async fn show(&mut self) -> std::convert::Infallible {
        let (began, on_screen) = (Instant::now(), super::is_screen(io::stderr()));
        sleep(if on_screen { QUIET_START } else { LOG_INTERVAL }).await;
        loop {
            let text = self.text(began.elapsed());
            if on_screen {
                let line = Line::of(Tone::Accent, units::spinner(began.elapsed())).and(Tone::Dim, format!(" {text}"));
                let line = line.clipped(super::size(io::stderr()).0 - 1).painted(super::palette(io::stderr()));
                let _ = io::stderr().write_all(format!("{ERASE_LINE}{line}").as_bytes());
                self.drawn = true;
            } else {
                super::hint(text);
            }
            sleep(if on_screen { units::FRAME } else { LOG_INTERVAL }).await;
        }
    }

    fn text(&self, elapsed: Duration) -> String {
        let amount = match (self.done.load(Ordering::Relaxed), self.total) {
            (0, _) => String::new(),
            (done, None) => format!(" · {}", units::size(done)),
            (done, Some(total)) => format!(" · {} of {}", units::size(done), units::size(total)),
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
