//! The read and write channels. They run on the main thread, since copying a piece costs less than a thread switch.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use rustix::buffer::spare_capacity;

use crate::call::Call;
use crate::files::{Staged, cannot, open_regular};
use crate::{Sandbox, threads};
use towline_link::Result;
use towline_link::protocol::{PIECE_BYTES, Shape};

/// Sends no more than the file held when it was opened, so that one which keeps growing still ends.
pub async fn read(call: &mut Call, path: &Path) -> Result<()> {
    let (file, status) = open_regular(path).map_err(cannot("read", path))?;
    call.accept()?;
    let mut sent = 0;
    loop {
        let mut piece = Vec::with_capacity((status.size - sent).clamp(1, PIECE_BYTES as u64) as usize);
        let length = rustix::io::read(&file, spare_capacity(&mut piece)).map_err(cannot("read", path))?;
        if length > 0 || sent == 0 {
            call.output.send(piece).await?;
        }
        sent += length as u64;
        if length == 0 || sent >= status.size {
            return Ok(());
        }
    }
}

pub async fn write(sandbox: &Arc<Sandbox>, call: &mut Call, path: &Path) -> Result<()> {
    let mut staged = Staged::create(path).map_err(cannot("write", path))?;
    call.accept()?;
    while let Some(piece) = call.input.next(Shape::Flowing).await? {
        let bytes = piece.len() as u64;
        if !sandbox.disk.admit_at_once(&staged.file, bytes)? {
            let sandbox = sandbox.clone();
            staged = threads::run(move || sandbox.disk.admit(&staged.file, bytes).map(|()| staged)).await??;
        }
        staged.file.write_all(&piece).map_err(cannot("write", path))?;
        // More pieces are always ready, and other calls would wait behind them all.
        tokio::task::yield_now().await;
    }
    // Replacing a file frees the old one's blocks and, on ext4, starts writing the new one's.
    threads::run(move || staged.commit()).await?.map_err(cannot("write", path))?;
    call.accept()
}
