//! The calls on files: the channels, the model's tools and the checkout.
//!
//! A tool's path is absolute or relative to `/workspace`. Its answer and its refusal are both text for the model.

use bytes::Bytes;
use towline_wire::{ContainerPath, Failure};

use super::transfer::Content;
use super::{Link, Pieces, Upload};
use crate::Result;
use crate::protocol::{Grep, PICTURE_BYTES_MAX, Request};

#[derive(Debug, PartialEq, Eq)]
pub enum FileContent {
    Text(String),
    /// The whole file. Only its first bytes have been looked at.
    Picture(Bytes),
}

impl Link {
    /// Each piece is one encoded, checked [`towline_wire::tree::Event`], and the first is a snapshot.
    pub async fn tree(&self) -> Result<Pieces> {
        Ok(Pieces::new(self.open(Request::Tree).await?.1, Content::Events))
    }

    /// Pieces are at most 256 KiB. An empty file is one empty piece.
    pub async fn read(&self, path: &ContainerPath) -> Result<Pieces> {
        Ok(Pieces::new(self.open(Request::Read { path: path.clone() }).await?.1, Content::Bytes))
    }

    /// Replaces the file whole. A bad path, a missing parent or a directory is refused here, before any content.
    pub async fn write(&self, path: &ContainerPath) -> Result<Upload> {
        self.open(Request::Write { path: path.clone() }).await.map(Upload::new)
    }

    /// Numbered lines, from line `offset` on, which counts from 1. Or a picture.
    pub async fn read_file(&self, path: &str, offset: Option<u64>, limit: Option<u64>) -> Result<FileContent> {
        let (_, mut answers) = self.call(&Request::ReadFile { path: path.into(), offset, limit })?;
        if let Some(text) = answers.value().await? {
            return Ok(FileContent::Text(text));
        }
        answers.accepted().await?;
        let mut pieces = Pieces::new(answers, Content::Bytes);
        let mut picture = Vec::new();
        while let Some(piece) = pieces.next().await {
            picture.extend_from_slice(&piece?);
            if picture.len() > PICTURE_BYTES_MAX {
                let error = format!("{path} is a picture of over {} MiB: scale it down", PICTURE_BYTES_MAX >> 20);
                return Err(Failure::new("limit", error).into());
            }
        }
        Ok(FileContent::Picture(picture.into()))
    }

    /// From now on, no file counts as one that the model has seen.
    pub async fn forget_reads(&self) -> Result<()> {
        self.ask(Request::ForgetReads).await
    }

    /// The plain head of a regular file, at most `bytes_max` and at most 1 MiB. `None` if there is no such file.
    pub async fn read_text(&self, path: &str, bytes_max: usize) -> Result<Option<String>> {
        let mut text: Option<String> = self.ask(Request::ReadText { path: path.into(), bytes_max }).await?;
        if let Some(text) = &mut text {
            text.truncate(text.floor_char_boundary(bytes_max));
        }
        Ok(text)
    }

    /// Makes parent folders, follows a symlink and keeps the mode.
    pub async fn write_file(&self, path: &str, content: &str) -> Result<String> {
        self.ask(Request::WriteFile { path: path.into(), content: content.into(), keeps_unseen: false }).await
    }

    /// As [`Self::write_file`]. If the model has not seen what this replaces, the answer says so, and names a copy.
    pub async fn write_file_keeping_unseen(&self, path: &str, content: &str) -> Result<String> {
        self.ask(Request::WriteFile { path: path.into(), content: content.into(), keeps_unseen: true }).await
    }

    /// LF and CRLF match each other. Every byte outside the change stays as it is.
    pub async fn edit_file(&self, path: &str, old: &str, new: &str, all: bool) -> Result<String> {
        self.ask(Request::EditFile { path: path.into(), old: old.into(), new: new.into(), all }).await
    }

    /// Applies a patch in OpenAI's format, whole or not at all.
    pub async fn apply_patch(&self, patch: &str) -> Result<String> {
        self.ask(Request::ApplyPatch { patch: patch.into() }).await
    }

    pub async fn grep(&self, grep: Grep) -> Result<String> {
        self.ask(Request::Grep(grep)).await
    }

    /// A pattern with no `/` matches names at any depth.
    pub async fn glob(&self, pattern: &str, path: Option<&str>) -> Result<String> {
        self.ask(Request::Glob { pattern: pattern.into(), path: path.map(Into::into) }).await
    }

    /// Replaces what `/workspace` holds with a tar archive, plain or gzipped. After a failure it is empty.
    pub async fn unpack(&self) -> Result<Upload> {
        self.unpack_beside(Vec::new()).await
    }

    /// As [`Self::unpack`], but the paths in `kept` stay.
    pub async fn unpack_beside(&self, kept: Vec<String>) -> Result<Upload> {
        self.open(Request::Unpack { kept }).await.map(Upload::new)
    }
}
