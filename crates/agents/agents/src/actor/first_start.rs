//! An agent's first sandbox: its checkout and its set-up command.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use towline_checkout::Checkout;
use towline_embedded::Files;
use towline_link::{End, Link, Outcome};
use towline_wire::api::{FailureReason, TurnFailure};

use crate::agent_context::AgentContext;
use crate::fleet::{SandboxGuard, Use};
use crate::ledger::Phase;
use crate::origin::{self, ORIGIN_PATH};
use crate::repository::Repository;

const SETUP_TIME_MAX: Duration = Duration::from_secs(3600);

/// How much of a failed set-up's output is shown.
const SETUP_TAIL_BYTES: usize = 2_000;

const PIECE_BYTES: usize = 256 << 10;

fn sandbox_failed(cause: impl std::fmt::Display) -> TurnFailure {
    FailureReason::Sandbox.because(cause)
}

async fn fetch(context: &mut AgentContext) -> crate::Result<Option<Checkout>> {
    let AgentContext { shared, caller, agent_spec, .. } = &*context;
    let Some(repository) = &agent_spec.repository else { return Ok(None) };
    let checkout = shared.repositories.fetch(caller, repository, agent_spec.reference.as_deref()).await?;
    let checkout = match repository {
        Repository::GitHub(_) => checkout.with_origin(&format!("http://127.0.0.1{ORIGIN_PATH}")),
        Repository::Url(url) => checkout.with_origin(url),
        Repository::Path(_) => checkout,
    };
    context.agent_spec.base = checkout.branch();
    context.store_agent_spec().await?;
    Ok(Some(checkout))
}

/// The error also says how far the start came. Files that are in place are kept, so that the user can look into a
/// failed set-up and mend its cause.
pub(super) async fn first_start(mut context: AgentContext, phase: Phase) -> Result<(), (TurnFailure, Phase)> {
    let guard = open_workspace(&mut context, phase).await.map_err(|failure| (failure, phase))?;
    // No model has had a turn yet, so the lock files are still the project's own.
    let lent = guard.lend_locked_packages(context.agent_spec.container.disk).await;
    lent.map_err(|error| (sandbox_failed(error), Phase::Filled))?;
    let Some(setup) = &context.agent_spec.setup else { return Ok(()) };
    run_setup(guard.link(), setup).await.map_err(|failure| (failure, Phase::Filled))
}

async fn open_workspace(context: &mut AgentContext, phase: Phase) -> Result<SandboxGuard, TurnFailure> {
    if phase != Phase::Empty {
        return context.acquire(Files::Kept, Use::Work).await.map_err(sandbox_failed);
    }
    let checkout = fetch(context).await.map_err(|refusal| FailureReason::Repository.because(refusal))?;
    let guard = context.acquire(Files::Fresh, Use::Work).await.map_err(sandbox_failed)?;
    if let Some(checkout) = checkout {
        fill(guard.link(), checkout, origin::branch(context.id)).await?;
    }
    Ok(guard)
}

async fn run_setup(link: &Link, setup: &str) -> Result<(), TurnFailure> {
    let command = link.exec(setup, SETUP_TIME_MAX).await.map_err(sandbox_failed)?;
    let Outcome { end, output } = command.wait().await.map_err(sandbox_failed)?;
    let how = match end {
        End::Exited(0) => return Ok(()),
        End::Exited(code) => format!("exited with {code}"),
        End::TimedOut => format!("took more than {}", humantime::format_duration(SETUP_TIME_MAX)),
        End::OutOfMemory => "passed the memory limit".into(),
        End::OutOfDisk => "passed the disk limit".into(),
        End::Signalled(_) | End::Killed => "was killed".into(),
    };
    let tail = &output[output.ceil_char_boundary(output.len().saturating_sub(SETUP_TAIL_BYTES))..];
    Err(sandbox_failed(format!("the set-up command {how}\n{tail}").trim_end()))
}

async fn fill(link: &Link, checkout: Checkout, branch: String) -> Result<(), TurnFailure> {
    let mut upload = link.unpack().await.map_err(sandbox_failed)?;
    let (pieces, mut packed) = mpsc::channel(2);
    let packing = tokio::task::spawn_blocking(move || {
        let mut out = BufWriter::with_capacity(PIECE_BYTES, Pieces(pieces));
        checkout.pack(&branch, &mut out).map_err(|error| error.to_string())?;
        out.flush().map_err(|error| error.to_string())
    });
    while let Some(piece) = packed.recv().await {
        upload.send(piece).await.map_err(sandbox_failed)?;
    }
    let packing = packing.await.unwrap_or_else(|panic| Err(panic.to_string()));
    packing.map_err(|cause| FailureReason::Repository.because(cause))?;
    upload.finish().await.map_err(sandbox_failed)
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
