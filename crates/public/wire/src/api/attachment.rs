//! Files that come with a message.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AttachmentId, Refusal, Slug};

pub const ATTACHMENT_BYTES_MAX: usize = 32 << 20;

/// In one message.
pub const ATTACHMENTS_MAX: usize = 10;

/// In a row, it is the AI SDK's `file` part.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attachment {
    pub id: AttachmentId,
    pub filename: String,
    /// Read from its bytes: that of a picture, `text/plain` or `application/octet-stream`.
    pub media_type: String,
    /// Where its bytes are, from the server's address.
    pub url: String,
    pub bytes: u64,
    /// Of a picture: the copy that a model is shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scaled: Option<Scaled>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Scaled {
    pub media_type: String,
    pub width: u32,
    pub height: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AttachmentAnswer {
    pub attachment: Attachment,
}

pub fn check_attachment_count(count: usize) -> Result<(), Refusal> {
    if count > ATTACHMENTS_MAX {
        let cause = format!("a message takes at most {ATTACHMENTS_MAX} attachments: send the rest with another");
        return Err(Slug::InvalidRequest.because(cause));
    }
    Ok(())
}
