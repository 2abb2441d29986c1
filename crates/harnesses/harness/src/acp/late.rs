//! Buffers what an agent sends while no prompt runs, such as when a background task of its own ends.

use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;
use towline_wire::Chunk;

use super::updates::Updates;

/// The size of the buffer. More is left out, with a notice.
const WAITING_BYTES_MAX: usize = 8 << 20;

/// Chunks are flushed once the agent has been silent for this long, so that a message stays in one piece.
const QUIET: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct LateChunks {
    pub updates: Updates,
    /// With none, the chunks wait for the next loop.
    pub reader: Option<oneshot::Sender<Vec<Chunk>>>,
    chunks: Vec<Chunk>,
    bytes: usize,
    last_chunk_at: Option<Instant>,
}

impl LateChunks {
    pub fn keep(&mut self, chunks: Vec<Chunk>) {
        for chunk in chunks {
            if self.bytes > WAITING_BYTES_MAX {
                return;
            }
            self.last_chunk_at = Some(Instant::now());
            self.bytes += chunk.encode().len();
            self.chunks.push(chunk);
            if self.bytes > WAITING_BYTES_MAX {
                let message = format!("Output past {} MiB between turns is left out.", WAITING_BYTES_MAX >> 20);
                self.chunks.push(Chunk::Notification { is_fatal: false, message: message.into() });
            }
        }
    }

    /// When to flush. Never between a call and its result.
    pub fn due(&self) -> Option<Instant> {
        let is_ready = self.reader.is_some() && !self.updates.has_open_call();
        self.last_chunk_at.filter(|_| is_ready).map(|last| last + QUIET)
    }

    pub fn flush(&mut self) {
        if let Some(reader) = self.reader.take() {
            reader.send(self.take()).ok();
        }
    }

    pub fn take(&mut self) -> Vec<Chunk> {
        self.bytes = 0;
        self.last_chunk_at = None;
        std::mem::take(&mut self.chunks)
    }
}
