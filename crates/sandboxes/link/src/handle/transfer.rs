//! Content on its way out of a sandbox, and into one.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use tokio::runtime::Handle;
use towline_wire::{Failure, tree};

use super::answers::Answers;
use super::pipe::EndGuard;
use crate::Result;
use crate::protocol::{self, CHUNK_BYTES_MAX, EVENT_BYTES_MAX, LinkError, Sender, Shape};

pub(super) enum Content {
    Bytes,
    Events,
    Chunks,
    /// One half of a connection. Cancelling its stream would drop what the other half has yet to flush,
    /// so when dropped it is drained on this runtime instead.
    Socket {
        runtime: Handle,
        _end_guard: Arc<EndGuard>,
    },
}

/// A stream from the sandbox, which sends only as fast as this is read. Dropping it cancels the call.
pub struct Pieces {
    answers: Option<Answers>,
    content: Content,
}

impl Pieces {
    pub(super) fn new(answers: Answers, content: Content) -> Self {
        Self { answers: Some(answers), content }
    }

    /// Cancel-safe. Nothing follows an error.
    pub async fn next(&mut self) -> Option<Result<Bytes>> {
        let answers = self.answers.as_mut()?;
        let shape = match self.content {
            Content::Bytes | Content::Socket { .. } => Shape::Flowing,
            Content::Events => Shape::Whole(EVENT_BYTES_MAX),
            Content::Chunks => Shape::Whole(CHUNK_BYTES_MAX),
        };
        let next = answers.next(shape).await.transpose().map(|piece| {
            let piece = piece?;
            match self.content {
                Content::Events => tree::Event::check(&piece).map_err(|error| answers.broken(error))?,
                Content::Chunks if !protocol::is_json_object(&piece) => {
                    return Err(answers.broken("a chunk is not a JSON object"));
                }
                _ => {}
            }
            Ok(piece)
        });
        if !matches!(next, Some(Ok(_))) {
            self.answers = None;
        }
        next
    }
}

impl Drop for Pieces {
    fn drop(&mut self) {
        if let (Content::Socket { runtime, .. }, Some(mut answers)) = (&self.content, self.answers.take()) {
            runtime.spawn(async move { while let Ok(Some(_)) = answers.next(Shape::Flowing).await {} });
        }
    }
}

impl fmt::Debug for Pieces {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pieces").finish_non_exhaustive()
    }
}

/// A stream into the sandbox, which takes effect only on [`Self::finish`]. Dropping it aborts.
pub struct Upload {
    sender: Sender,
    answers: Answers,
    failed: Option<LinkError>,
}

impl Upload {
    pub(super) fn new((sender, answers): (Sender, Answers)) -> Self {
        Self { sender, answers, failed: None }
    }

    /// Waits while the proxy is behind. If the proxy has refused meanwhile, this gives its reason.
    pub async fn send(&mut self, piece: Bytes) -> Result<()> {
        if let Some(error) = &self.failed {
            return Err(error.clone());
        }
        let early = tokio::select! {
            biased;
            answer = self.answers.accepted() => answer,
            sent = self.sender.send(piece) => match sent {
                // The proxy closes the stream behind its refusal.
                Err(LinkError::Lost(_)) => self.answers.accepted().await,
                sent => return sent,
            },
        };
        let error = early.err().unwrap_or_else(|| self.answers.broken("an upload was answered before its end"));
        Err(self.failed.insert(error).clone())
    }

    pub async fn finish(mut self) -> Result<()> {
        if let Some(error) = self.failed {
            return Err(error);
        }
        self.sender.end();
        self.answers.accepted().await
    }

    /// Returns once the proxy has cleaned up.
    pub async fn abort(mut self) {
        if self.failed.is_none() {
            self.sender.refuse(Failure::new("aborted", "the upload was aborted"));
            let _ = self.answers.accepted().await;
        }
    }
}

impl fmt::Debug for Upload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upload").finish_non_exhaustive()
    }
}
