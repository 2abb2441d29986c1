//! The routes under `/api/attachments`.

use bytes::Bytes;
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use towline_wire::api::{Attachment, AttachmentAnswer, AttachmentId};

use crate::{Client, Error, Result};

impl Client {
    /// Stores a file for a message, a task or a fork to name within a day.
    pub async fn upload_attachment(&self, name: &str, bytes: impl Into<Bytes>) -> Result<Attachment> {
        let request = self.request(Method::POST, "/api/attachments").query(&[("name", name)]);
        let response = self.open(request.header(CONTENT_TYPE, "application/octet-stream").body(bytes.into())).await?;
        Self::read(response).await.map(|answer: AttachmentAnswer| answer.attachment)
    }

    pub async fn attachment(&self, id: AttachmentId) -> Result<Bytes> {
        self.open(self.request(Method::GET, format_args!("/api/attachments/{id}")))
            .await?
            .bytes()
            .await
            .map_err(Error::lost)
    }
}
