//! Turns the client's streams and errors into values that a test can compare.

use std::fmt::Debug;

use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use towline_client::wire::{Chunk, Content};
use towline_client::{Container, Error, Result};

use super::soon;

pub trait Inside {
    async fn get(&self, path: &str) -> Result<Bytes>;
    async fn put(&self, path: &str, content: impl Into<Bytes>) -> Result<()>;
    /// A whole loop's chunks.
    async fn chunks(&self, prompt: &str) -> Result<Vec<Chunk>>;
    /// The text of a whole loop's tool responses. For `shell`, that is the output of `prompt`.
    async fn sh(&self, prompt: &str) -> String;
}

impl Inside for Container {
    async fn get(&self, path: &str) -> Result<Bytes> {
        Ok(soon(self.read(path).try_collect::<Vec<_>>()).await?.concat().into())
    }

    async fn put(&self, path: &str, content: impl Into<Bytes>) -> Result<()> {
        soon(self.write(path, stream::iter([Ok(content.into())]))).await
    }

    async fn chunks(&self, prompt: &str) -> Result<Vec<Chunk>> {
        soon(self.run_loop(prompt).try_collect()).await
    }

    async fn sh(&self, prompt: &str) -> String {
        let blocks = |chunk| if let Chunk::ToolResponse { content, .. } = chunk { content } else { Vec::new() };
        let text = |block| if let Content::Text { text } = block { Some(text) } else { None };
        self.chunks(prompt).await.unwrap().into_iter().flat_map(blocks).filter_map(text).collect()
    }
}

/// An HTTP refusal, as "slug: message".
#[track_caller]
pub fn refusal<T: Debug>(result: Result<T>) -> String {
    match result {
        Err(Error::Refused(refusal)) => format!("{}: {refusal}", refusal.error),
        other => panic!("expected a refusal, and got {other:?}"),
    }
}

/// The protocol's `ERR`, as "kind: error".
#[track_caller]
pub fn failure<T: Debug>(result: Result<T>) -> String {
    match result {
        Err(Error::Failed(failure)) => format!("{}: {failure}", failure.kind().unwrap_or_default()),
        other => panic!("expected an ERR, and got {other:?}"),
    }
}
