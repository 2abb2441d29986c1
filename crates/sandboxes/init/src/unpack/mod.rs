//! Fills the workspace from a tar archive that comes over the link.

mod archive;

use std::pin::pin;
use std::sync::Arc;

use tokio::sync::mpsc;

use super::{Sandbox, threads};
use crate::call::Call;
use towline_link::Result;
use towline_link::protocol::Shape;

/// Pieces on their way between the link and a job's thread.
const QUEUED_PIECES_MAX: usize = 2;

pub async fn unpack(sandbox: &Arc<Sandbox>, call: &mut Call, kept: Vec<String>) -> Result<()> {
    let _alone = call.output.unless_cancelled(sandbox.unpacking.lock()).await?;
    let (pieces, queued) = mpsc::channel(QUEUED_PIECES_MAX);
    let shared = sandbox.clone();
    let mut job = pin!(threads::start(move || archive::unpack(&shared.disk, &kept, queued))?);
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
            let _ = job.await;
            return Err(lost);
        }
    };
    fed?;
    unpacked?;
    call.accept()
}
