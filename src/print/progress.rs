//! Progress on stderr, for work that turns out to be long: a bar on a terminal, and otherwise a line now and then.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use tokio::time::sleep;

use super::{Line, text, units};

/// Work that is over sooner shows nothing.
const QUIET_START: Duration = Duration::from_millis(300);
/// Between two lines when stderr is a log, not a terminal.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub struct Progress {
    label: String,
    bar: ProgressBar,
}

impl Progress {
    pub fn new(label: impl AsRef<str>, total_bytes: Option<u64>) -> Self {
        let bar = ProgressBar::with_draw_target(total_bytes, ProgressDrawTarget::hidden());
        Self { label: text::safe(&text::one_line(label.as_ref())), bar }
    }

    /// Adds each piece that it is called with to the bytes done.
    pub fn counter(&self) -> impl Fn(&Bytes) + Send + use<> {
        let bar = self.bar.clone();
        move |bytes| bar.inc(bytes.len() as u64)
    }

    pub fn set(&self, done_bytes: u64, total_bytes: u64) {
        self.bar.set_length(total_bytes);
        self.bar.set_position(done_bytes);
    }

    pub fn elapsed(&self) -> Duration {
        self.bar.elapsed()
    }

    /// Prints a line above the bar.
    pub fn note(&self, line: &Line) {
        self.bar.suspend(|| super::note(line));
    }

    pub async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let result = tokio::select! {
            result = work => result,
            never = self.show() => match never {},
        };
        self.bar.finish_and_clear();
        result
    }

    async fn show(&self) -> Infallible {
        while !super::is_screen(io::stderr()) {
            sleep(LOG_INTERVAL).await;
            super::hint(self.message());
        }
        sleep(QUIET_START).await;
        loop {
            let bar = if self.bar.length().unwrap_or(0) > 0 { "{bar:16.cyan/dim} " } else { "" };
            let style = ProgressStyle::with_template(&["{prefix:.cyan} ", bar, "{wide_msg:.dim}"].concat());
            self.bar.set_style(style.expect("the template is valid").progress_chars("━─"));
            self.bar.set_prefix(units::spinner(self.bar.elapsed()));
            if self.bar.is_hidden() {
                self.bar.set_draw_target(ProgressDrawTarget::stderr());
            }
            self.bar.set_message(self.message());
            sleep(units::FRAME).await;
        }
    }

    fn message(&self) -> String {
        let amount = match (self.bar.position(), self.bar.length().unwrap_or(0)) {
            (0, _) => String::new(),
            (done, 0) => format!(" · {}", units::size(done)),
            // An image is still being unpacked after its last byte.
            (done, total) if done >= total => format!(" · {} · finishing", units::size(done)),
            (done, total) => format!(" · {} of {}", units::size(done), units::size(total)),
        };
        format!("{}{amount} · {}", self.label, units::seconds(self.bar.elapsed()))
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
