//! The calls on files: the channels, the model's tools and the checkout.
//!
//! A tool's path is absolute or relative to `/workspace`. Its answer and its refusal are both text for the model.

use towline_wire::ContainerPath;

use super::transfer::Content;
use super::{Link, Pieces, Upload};
use crate::Result;
use crate::protocol::Request;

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

    /// Numbered lines, from line `offset` on, which counts from 1.
    pub async fn read_file(&self, path: &str, offset: Option<u64>, limit: Option<u64>) -> Result<String> {
        self.ask(Request::ReadFile { path: path.into(), offset, limit }).await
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
        self.ask(Request::WriteFile { path: path.into(), content: content.into() }).await
    }

    /// LF and CRLF match each other. Every byte outside the change stays as it is.
    pub async fn edit_file(&self, path: &str, old: &str, new: &str, all: bool) -> Result<String> {
        self.ask(Request::EditFile { path: path.into(), old: old.into(), new: new.into(), all }).await
    }

    pub async fn grep(
        &self,
        pattern: &str,
        path: Option<&str>,
        glob: Option<&str>,
        ignore_case: bool,
    ) -> Result<String> {
        let path = path.map(Into::into);
        let glob = glob.map(Into::into);
        self.ask(Request::Grep { pattern: pattern.into(), path, glob, ignore_case }).await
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
