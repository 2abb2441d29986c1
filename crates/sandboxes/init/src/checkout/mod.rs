//! Code on its way in as an archive, and out as a patch or as whole files. Neither needs git in the image, and nothing
//! that the agent does to its own repository changes the result.

mod archive;
mod binary;
mod compare;
mod content;
mod history;
mod hunks;
mod patch;
mod start;
mod work;

use std::io::{self, BufWriter, Write};
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use towline_wire::Failure;

use super::{Sandbox, threads};
use crate::call::Call;
use towline_link::Result;
use towline_link::protocol::{PIECE_BYTES, Shape};

/// Pieces on their way between the link and a job's thread.
const QUEUED_PIECES_MAX: usize = 2;

pub async fn unpack(sandbox: &Arc<Sandbox>, call: &mut Call) -> Result<()> {
    let _alone = call.output.unless_cancelled(sandbox.unpacking.lock()).await?;
    let (pieces, queued) = mpsc::channel(QUEUED_PIECES_MAX);
    let shared = sandbox.clone();
    let cancel = CancellationToken::new();
    let cancelled = cancel.clone();
    let mut job = pin!(threads::start(move || archive::unpack(&shared.disk, queued, &cancelled))?);
    let feed = async {
        call.accept()?;
        loop {
            let piece = tokio::select! {
                piece = call.input.next(Shape::Flowing) => piece?,
                () = pieces.closed() => return Ok(()),
            };
            let is_last = piece.is_none();
            if pieces.send(piece).await.is_err() || is_last {
                return Ok(());
            }
        }
    };
    let fed: Result<()> = feed.await;
    drop(pieces);
    let unpacked = match call.output.unless_cancelled(&mut job).await {
        Ok(unpacked) => unpacked?,
        Err(lost) => {
            // The next unpack must not begin before this one has cleaned up.
            cancel.cancel();
            let _ = job.await;
            return Err(lost);
        }
    };
    fed?;
    unpacked?;
    call.accept()
}

pub async fn diff(call: &mut Call) -> Result<()> {
    stream(call, work::diff).await
}

pub async fn versions(call: &mut Call) -> Result<()> {
    stream(call, work::versions).await
}

pub async fn summary(call: &mut Call) -> Result<()> {
    let cancel = CancellationToken::new();
    let _cancel_on_return = cancel.clone().drop_guard();
    let summary = call.output.unless_cancelled(threads::run(move || work::summary(&cancel))).await???;
    call.reply(&summary)
}

pub async fn mark_applied(call: &mut Call, digest: String) -> Result<()> {
    threads::run(move || work::mark_applied(&digest)).await??;
    call.reply(&())
}

type Writer = fn(&mut dyn Write, &CancellationToken) -> std::result::Result<(), Failure>;

async fn stream(call: &mut Call, write: Writer) -> Result<()> {
    let (pieces, mut queued) = mpsc::channel(QUEUED_PIECES_MAX);
    let cancel = CancellationToken::new();
    let _cancel_on_return = cancel.clone().drop_guard();
    let job = pin!(threads::start(move || {
        let mut out = BufWriter::with_capacity(PIECE_BYTES, PieceWriter(&pieces));
        let written = write(&mut out, &cancel);
        let flushed = written.and_then(|()| out.flush().map_err(|error| Failure::new("checkout", error)));
        // What a failure has left in the buffer stays unsent, so that an early one is the whole answer.
        drop(out.into_parts());
        flushed
    })?);
    call.accept()?;
    while let Some(piece) = call.output.unless_cancelled(queued.recv()).await? {
        call.output.send(piece).await?;
    }
    Ok(job.await??)
}

struct PieceWriter<'a>(&'a mpsc::Sender<Bytes>);

impl Write for PieceWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PIECE_BYTES)];
        self.0.blocking_send(Bytes::copy_from_slice(piece)).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
