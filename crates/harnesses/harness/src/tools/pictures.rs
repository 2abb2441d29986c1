//! Pictures in tools' results.

use bytes::Bytes;
use towline_model::{Facts, Picture};

use crate::ToolContext;

/// Stores a picture for the model to be shown. The error tells the model why it is not.
pub(super) async fn keep(
    tool_context: &ToolContext,
    facts: Facts,
    name: &str,
    bytes: Bytes,
) -> Result<Picture, String> {
    if facts.sees_pictures == Some(false) {
        return Err("your model cannot see pictures".into());
    }
    tool_context.sandbox_info.attachments.keep_picture(name, bytes).await
}
