//! Tells the user when the server has stopped answering.
//!
//! How long a request takes says nothing, since a clone or a command may rightly take an hour. So for as long as a
//! command runs, the server is asked on the side whether it is there.

use std::io::{self, Write};
use std::pin::pin;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

use reqwest::Url;
use tokio::sync::broadcast;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use crate::print::{self, Line, Tone};

/// A command that is over sooner sends no probe.
const FIRST_PROBE_AFTER: Duration = Duration::from_secs(1);
const PROBE_INTERVAL: Duration = Duration::from_secs(3);
/// A server that leaves a probe unanswered for so long is silent.
const SILENCE_SECONDS_MAX: u32 = 3;
/// A probe of a silent server is then sent anew, since its connection may be what is dead.
const PROBE_WAIT_MAX: Duration = Duration::from_secs(15);
/// Lines that a view has not shown yet.
const NEWS_MAX: usize = 4;

/// The address that is watched, and the task that does it.
static WATCH: Mutex<Option<(String, AbortHandle)>> = Mutex::new(None);
static NEWS: LazyLock<broadcast::Sender<Line>> = LazyLock::new(|| broadcast::Sender::new(NEWS_MAX));

/// For a view that draws on the terminal. While the receiver lives, nothing goes to stderr.
pub fn divert() -> broadcast::Receiver<Line> {
    NEWS.subscribe()
}

/// The news that ends a silence.
pub fn recovery() -> Line {
    Line::of(Tone::Dim, "The server is answering again.")
}

/// Watches this server in place of any other. `pid` is that of a local one.
pub(super) fn watch(url: &str, pid: Option<u32>) {
    let mut watch = WATCH.lock().unwrap_or_else(PoisonError::into_inner);
    if watch.as_ref().is_none_or(|(watched, _)| watched != url) {
        let task = tokio::spawn(probe_for_ever(url.to_owned(), pid)).abort_handle();
        watch.replace((url.into(), task)).inspect(|(_, old)| old.abort());
    }
}

async fn probe_for_ever(url: String, pid: Option<u32>) -> Option<()> {
    sleep(FIRST_PROBE_AFTER).await;
    let address = Url::parse(&format!("{url}/healthz")).ok()?;
    let http = towline_http::client_for(&address).redirect(reqwest::redirect::Policy::none());
    // Plain HTTP needs no CA store, and small images have none.
    let http = if address.scheme() == "http" { http.tls_certs_only([]) } else { http }.build().ok()?;
    // Any answer will do. A refused connection is not silence either: the command's own request reports that.
    let probe = || http.get(address.clone()).send();
    loop {
        if is_overdue(probe()).await {
            let process = pid.map(|pid| format!(" (process {pid})")).unwrap_or_default();
            say(Line::of(
                Tone::Warning,
                format!("The server at {url}{process} is not answering. Still waiting for it…"),
            ));
            let answer = loop {
                if let Ok(answer) = timeout(PROBE_WAIT_MAX, probe()).await {
                    break answer;
                }
            };
            if answer.is_ok() {
                say(recovery());
            }
        }
        sleep(PROBE_INTERVAL).await;
    }
}

/// Counts second by second, so that the time for which this command was itself suspended is not blamed on the server.
async fn is_overdue(probe: impl Future) -> bool {
    let mut probe = pin!(probe);
    for _ in 0..SILENCE_SECONDS_MAX {
        if timeout(Duration::from_secs(1), &mut probe).await.is_ok() {
            return false;
        }
    }
    true
}

fn say(line: Line) {
    let Err(broadcast::error::SendError(line)) = NEWS.send(line) else { return };
    if print::is_screen(io::stderr()) {
        // A progress bar may be on this row, and `shell` may have the terminal in raw mode.
        let _ = write!(io::stderr().lock(), "\r\x1b[K{}\r\n", line.painted(print::palette(io::stderr())));
    } else {
        print::note(&line);
    }
}
