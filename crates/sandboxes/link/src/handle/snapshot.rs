//! The calls that capture and restore a sandbox's files. All that they hand on has been checked.

use std::time::Duration;

use bytes::{Buf, Bytes};
use serde::Serialize;
use tokio::time::{Instant, timeout_at};
use towline_wire::Failure;

use super::Link;
use super::answers::Answers;
use crate::Result;
use crate::protocol::{LinkError, PIECE_BYTES, Request, Sender};
use crate::snapshot::{
    Batch, CaptureOptions, Change, Checker, Content, Item, LISTING_BYTES_MAX, MESSAGE_BYTES_MAX, Piece, RestoreOptions,
    Totals, check_path, listed_bytes,
};

/// How long a sandbox may neither send nor take a message. A busy tracker sends empty ones.
const SILENCE_MAX: Duration = Duration::from_secs(60);
/// One whole call.
const CALL_TIME_MAX: Duration = Duration::from_secs(30 * 60);

impl Link {
    /// Tells the tracker which files the server has on record. Later calls name this index by `token`.
    pub async fn load_index(&self, token: u64, listing: impl Iterator<Item = Change>) -> Result<()> {
        let mut call = self.snapshot_call(&Request::LoadIndex { token })?;
        for change in listing {
            call.push(&change).await?;
        }
        call.end().await?;
        match call.item().await? {
            Item::Done(_) => Ok(()),
            _ => Err(call.out_of_turn()),
        }
    }

    /// What differs from the index, which then takes it in. It is refused past `content_bytes_max` of content.
    pub fn capture(&self, options: CaptureOptions, content_bytes_max: u64) -> Result<Changes> {
        let call = self.snapshot_call(&Request::Capture(options))?;
        Ok(Changes { call, checker: Checker::default(), content_bytes_max })
    }

    /// Starts to make the root equal to the index with `changes` made to it. Gives the paths whose content the sandbox
    /// needs, or `None` if it needs a fresh root.
    pub async fn restore(
        &self,
        options: RestoreOptions,
        changes: impl Iterator<Item = Change>,
    ) -> Result<Option<(Vec<Vec<u8>>, Restore)>> {
        let mut call = self.snapshot_call(&Request::Restore(options))?;
        for change in changes {
            call.push(&change).await?;
        }
        call.flush().await?;
        call.send(Vec::new()).await?;
        let mut needed: Vec<Vec<u8>> = Vec::new();
        let mut needed_bytes = 0;
        loop {
            let path = match call.item().await? {
                Item::Need(path) => path.to_vec(),
                Item::Planned => return Ok(Some((needed, Restore(call)))),
                Item::NeedsFreshRoot if !options.is_fresh => return Ok(None),
                _ => return Err(call.out_of_turn()),
            };
            check_path(&path, needed.last().map_or(&[], Vec::as_slice)).map_err(|why| call.answers.broken(why))?;
            needed_bytes += listed_bytes(&path, None);
            if needed_bytes > LISTING_BYTES_MAX {
                return Err(call.answers.broken("it needs more files than a checkpoint can have"));
            }
            needed.push(path);
        }
    }

    fn snapshot_call(&self, request: &Request) -> Result<Call> {
        let (sender, answers) = self.call(request)?;
        let deadline = Instant::now() + CALL_TIME_MAX;
        Ok(Call { sender, answers, batch: Batch::default(), message: Bytes::new(), position: 0, deadline })
    }
}

/// A file's data, chunks and holes come before its change. The caller must check what a slot holds.
#[derive(Debug)]
pub enum Reported {
    Data(Bytes),
    Chunk {
        slot: Option<u32>,
        bytes: Bytes,
    },
    Repeat {
        slot: u32,
        length: u32,
    },
    Hole(u64),
    Change(Change, Content),
    /// Nothing follows.
    Done(Totals),
}

/// The changes to a tracker's index, in the order of their paths.
pub struct Changes {
    call: Call,
    checker: Checker,
    content_bytes_max: u64,
}

impl Changes {
    pub async fn next(&mut self) -> Result<Reported> {
        let checker = &mut self.checker;
        self.call.fill().await?;
        let message = self.call.message.clone();
        let checked = match self.call.item().await? {
            Item::Data(bytes) => checker.data(bytes.len()).map(|()| Reported::Data(message.slice_ref(bytes))),
            Item::Chunk { slot, bytes } => {
                checker.chunk(slot, bytes.len()).map(|()| Reported::Chunk { slot, bytes: message.slice_ref(bytes) })
            }
            Item::Repeat { slot, length } => {
                checker.chunk(Some(slot), length as usize).map(|()| Reported::Repeat { slot, length })
            }
            Item::Hole(length) => checker.hole(length).map(|()| Reported::Hole(length)),
            Item::Change(change, content) => {
                checker.change(&change, content).map(|()| Reported::Change(change, content))
            }
            Item::Done(totals) => {
                let changed_files = totals.changed_files.min(checker.changes);
                checker.end().map(|()| Reported::Done(Totals { changed_files, ..totals }))
            }
            _ => return Err(self.call.out_of_turn()),
        };
        if checker.content_bytes > self.content_bytes_max {
            let limit = self.content_bytes_max;
            let error = format!("the changed files hold over {limit} bytes: delete some, or raise the disk limit");
            return Err(Failure::new("limit", error).into());
        }
        checked.map_err(|why| self.call.answers.broken(why))
    }

    /// For what only the caller can tell is untrue. It closes the link.
    pub fn broken(&self, cause: &str) -> LinkError {
        self.call.answers.broken(cause)
    }
}

/// A restore that waits for the content of the files that it needs.
pub struct Restore(Call);

impl Restore {
    /// `file` is a position among the needed paths. Holes are not sent.
    pub async fn write(&mut self, file: usize, mut offset: u64, bytes: &[u8]) -> Result<()> {
        for bytes in bytes.chunks(PIECE_BYTES) {
            self.0.push(&Piece { file, offset, bytes }).await?;
            offset += bytes.len() as u64;
        }
        Ok(())
    }

    /// The restore is complete when the changes have all been read. They bring no content.
    pub async fn finish(mut self) -> Result<Changes> {
        self.0.end().await?;
        Ok(Changes { call: self.0, checker: Checker::default(), content_bytes_max: 0 })
    }

    /// As [`Changes::broken`].
    pub fn broken(&self, cause: &str) -> LinkError {
        self.0.answers.broken(cause)
    }
}

/// Batches in both directions, within the limits on time.
struct Call {
    sender: Sender,
    answers: Answers,
    batch: Batch,
    message: Bytes,
    /// How much of `message` has been decoded.
    position: usize,
    deadline: Instant,
}

impl Call {
    async fn push(&mut self, value: &impl Serialize) -> Result<()> {
        match self.batch.push(value) {
            Some(message) => self.send(message).await,
            None => Ok(()),
        }
    }

    async fn flush(&mut self) -> Result<()> {
        match self.batch.flush() {
            Some(message) => self.send(message).await,
            None => Ok(()),
        }
    }

    async fn end(&mut self) -> Result<()> {
        self.flush().await?;
        self.sender.end();
        Ok(())
    }

    async fn send(&mut self, message: Vec<u8>) -> Result<()> {
        let mut is_open = true;
        loop {
            let step = async {
                tokio::select! {
                    biased;
                    room = self.sender.room(), if is_open => Ok(Some(room.is_ok())),
                    sign_of_life = self.answers.accepted() => sign_of_life.map(|()| None),
                }
            };
            match in_time(self.deadline, step).await? {
                Some(true) => return self.sender.queue(message),
                // A tracker that has failed closes the stream, and its reason is yet to be read.
                Some(false) => is_open = false,
                None => {}
            }
        }
    }

    /// Returns when `message` has an item left.
    async fn fill(&mut self) -> Result<()> {
        self.message.advance(std::mem::take(&mut self.position));
        while self.message.is_empty() {
            self.message = in_time(self.deadline, self.answers.required(MESSAGE_BYTES_MAX)).await?;
        }
        Ok(())
    }

    async fn item(&mut self) -> Result<Item<'_>> {
        self.fill().await?;
        let decoded = postcard::take_from_bytes(&self.message);
        let (item, rest) = decoded.map_err(|_| self.answers.broken("an item does not decode"))?;
        self.position = self.message.len() - rest.len();
        Ok(item)
    }

    fn out_of_turn(&self) -> LinkError {
        self.answers.broken("an item came out of turn")
    }
}

async fn in_time<T>(deadline: Instant, step: impl Future<Output = Result<T>>) -> Result<T> {
    let now = Instant::now();
    let done = if now < deadline { timeout_at(deadline.min(now + SILENCE_MAX), step).await.ok() } else { None };
    done.unwrap_or_else(|| {
        let error = match Instant::now() < deadline {
            true => format!("the sandbox did not answer for {} seconds", SILENCE_MAX.as_secs()),
            false => format!("the sandbox took over {} minutes for its files", CALL_TIME_MAX.as_secs() / 60),
        };
        Err(Failure::new("timeout", error).into())
    })
}
