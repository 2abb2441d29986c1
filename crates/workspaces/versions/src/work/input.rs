//! Reads a file from front to back, out of pieces that may be holes.

use bytes::Bytes;
use futures_util::stream::{BoxStream, Stream, StreamExt, TryStreamExt};

use crate::{Error, Piece, Result};

/// The most that is handled between two chances to stop.
pub const PIECE_BYTES: usize = 256 << 10;
static ZEROS: [u8; PIECE_BYTES] = [0; PIECE_BYTES];

pub struct Input<'a> {
    pieces: BoxStream<'a, Result<Piece>>,
    /// What is left of the current piece. At most one of the two is not empty.
    data: Bytes,
    hole_bytes: u64,
}

impl<'a> Input<'a> {
    pub fn new(pieces: impl Stream<Item = Result<Piece>> + Send + 'a) -> Self {
        Self { pieces: pieces.fuse().boxed(), data: Bytes::new(), hole_bytes: 0 }
    }

    /// At least one byte and at most `bytes_max`, or `None` at the end.
    pub async fn next(&mut self, bytes_max: u64) -> Result<Option<Bytes>> {
        if !self.fill().await? {
            return Ok(None);
        }
        let bytes_max = bytes_max.min(PIECE_BYTES as u64);
        if self.hole_bytes == 0 {
            return Ok(Some(self.data.split_to(self.data.len().min(bytes_max as usize))));
        }
        let length = self.hole_bytes.min(bytes_max);
        self.hole_bytes -= length;
        Ok(Some(Bytes::from_static(&ZEROS[..length as usize])))
    }

    /// As [`Self::next`], where the file must go on.
    pub async fn more(&mut self, bytes_max: u64) -> Result<Bytes> {
        self.next(bytes_max).await?.ok_or_else(too_short)
    }

    /// The caller bounds `length`.
    pub async fn read(&mut self, length: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length as usize);
        while let left @ 1.. = length - bytes.len() as u64 {
            bytes.extend_from_slice(&self.more(left).await?);
        }
        Ok(bytes)
    }

    /// A hole of any size is passed at once.
    pub async fn skip(&mut self, mut length: u64) -> Result<()> {
        while length > 0 {
            let passed = self.hole_bytes.min(length);
            self.hole_bytes -= passed;
            length -= if passed > 0 { passed } else { self.more(length).await?.len() as u64 };
        }
        Ok(())
    }

    /// Whether there is more.
    async fn fill(&mut self) -> Result<bool> {
        // Holes and cached blocks are always ready, and would keep the thread from other tasks.
        tokio::task::coop::consume_budget().await;
        while self.data.is_empty() && self.hole_bytes == 0 {
            match self.pieces.try_next().await? {
                Some(Piece::Data(data)) => self.data = data,
                Some(Piece::Hole(bytes)) => self.hole_bytes = bytes,
                None => return Ok(false),
            }
        }
        Ok(true)
    }
}

fn too_short() -> Error {
    Error::Damaged("a file is shorter than its recorded size".into())
}
