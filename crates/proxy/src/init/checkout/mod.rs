//! Code on its way in as an archive, and out as a patch. Neither needs git in the image or reads a repository, so
//! nothing that the agent does to its own changes the result.

mod archive;
mod binary;
mod compare;
mod hunks;
mod patch;
mod start;

use std::io::{self, BufWriter, Write};
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::mpsc;

use super::routes::Call;
use super::{Sandbox, threads};
use crate::Result;
use crate::protocol::{PIECE_BYTES, Shape};

/// Pieces on their way between the link and a job's thread.
const QUEUED_PIECES_MAX: usize = 2;

pub async fn unpack(sandbox: &Arc<Sandbox>, call: &mut Call) -> Result<()> {
    let _alone = call.output.unless_cancelled(sandbox.unpacking.lock()).await?;
    let (pieces, queued) = mpsc::channel(QUEUED_PIECES_MAX);
    let shared = sandbox.clone();
    let job = threads::start(move || archive::unpack(&shared.disk, queued))?;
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
    let unpacked = job.await?;
    fed?;
    unpacked?;
    call.accept()
}

pub async fn diff(call: &mut Call) -> Result<()> {
    let (pieces, mut queued) = mpsc::channel(QUEUED_PIECES_MAX);
    let job = pin!(threads::start(move || {
        let is_wanted = || !pieces.is_closed();
        compare::diff(&mut BufWriter::with_capacity(PIECE_BYTES, PieceWriter(&pieces)), is_wanted)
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
