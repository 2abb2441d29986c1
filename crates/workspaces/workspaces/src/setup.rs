//! Making a new workspace ready: its checkout, and its set-up command.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use towline_checkout::Checkout;
use towline_link::{End, Link, Outcome};
use towline_wire::api::{FailureReason, TurnFailure};

const SETUP_TIME_MAX: Duration = Duration::from_secs(3600);

/// How often a running command's output is looked at.
const OUTPUT_INTERVAL: Duration = Duration::from_millis(400);

/// How much of a failed set-up's output is shown.
const SETUP_TAIL_BYTES: usize = 2_000;

const PIECE_BYTES: usize = 256 << 10;

fn sandbox_failed(cause: impl std::fmt::Display) -> TurnFailure {
    FailureReason::Sandbox.because(cause)
}

/// Runs a command of a first start, which is called `name` in errors. `show` is given its output as it comes, in whole lines.
pub async fn run_command<F: Future<Output = ()>>(
    link: &Link,
    name: &str,
    script: &str,
    show: impl Fn(String) -> F,
) -> Result<(), TurnFailure> {
    let command = link.exec(script, SETUP_TIME_MAX).await.map_err(sandbox_failed)?;
    let mut shown = Some(String::new());
    let outcome = loop {
        let outcome =
            tokio::time::timeout(OUTPUT_INTERVAL, command.wait()).await.ok().transpose().map_err(sandbox_failed)?;
        if let Some(earlier) = &mut shown {
            let output = command.output().await.map_err(sandbox_failed)?;
            let end = if outcome.is_some() { output.len() } else { output.rfind('\n').map_or(0, |end| end + 1) };
            match output.strip_prefix(&**earlier).map(|_| &output[earlier.len().min(end)..end]) {
                Some("") => {}
                Some(new) => {
                    *earlier += new;
                    show(new.into()).await;
                }
                // The sandbox has begun to cut it in the middle.
                None => {
                    shown = None;
                    show("[Further output is not shown. All of it is in the sandbox, in /.towline/output.]".into())
                        .await;
                }
            }
        }
        if let Some(outcome) = outcome {
            break outcome;
        }
    };
    match failure_of(outcome, SETUP_TIME_MAX, SETUP_TAIL_BYTES) {
        None => Ok(()),
        Some(failure) => Err(sandbox_failed(format!("{name} {failure}"))),
    }
}

/// How a command failed, in words that follow its name, and then the last `tail_bytes` of its output.
pub fn failure_of(Outcome { end, output }: Outcome, time_max: Duration, tail_bytes: usize) -> Option<String> {
    let how = match end {
        End::Exited(0) => return None,
        End::Exited(code) => format!("exited with {code}"),
        End::TimedOut => format!("took more than {}", humantime::format_duration(time_max)),
        End::OutOfMemory => "passed the memory limit".into(),
        End::OutOfDisk => "passed the disk limit".into(),
        End::Signalled(_) | End::Killed => "was killed".into(),
    };
    let start = output.ceil_char_boundary(output.len().saturating_sub(tail_bytes));
    Some(format!("{how}\n{}{}", if start > 0 { "…" } else { "" }, &output[start..]).trim_end().into())
}

/// Copies a clone into the workspace, on a new `branch`.
pub async fn fill(link: &Link, checkout: Checkout, branch: String) -> Result<(), TurnFailure> {
    let mut upload = link.unpack().await.map_err(sandbox_failed)?;
    let (mut packed, packing) = pack(move |out| checkout.pack(&branch, None, out).map(drop).map_err(io::Error::other));
    while let Some(piece) = packed.recv().await {
        upload.send(piece).await.map_err(sandbox_failed)?;
    }
    let packing = packing.await.unwrap_or_else(|panic| Err(panic.into()));
    packing.map_err(|cause| FailureReason::Repository.because(cause))?;
    upload.finish().await.map_err(sandbox_failed)
}

/// Runs `write` on a thread of its own, no faster than its pieces are taken.
pub(crate) fn pack(
    write: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
) -> (mpsc::Receiver<Bytes>, JoinHandle<io::Result<()>>) {
    let (pieces, packed) = mpsc::channel(2);
    let packing = tokio::task::spawn_blocking(move || {
        let mut out = BufWriter::with_capacity(PIECE_BYTES, Pieces(pieces));
        write(&mut out).and_then(|()| out.flush())
    });
    (packed, packing)
}

struct Pieces(mpsc::Sender<Bytes>);

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Bytes::copy_from_slice(bytes)).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
