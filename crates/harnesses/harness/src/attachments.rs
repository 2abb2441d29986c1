//! Puts the files that came with a message into the sandbox, and says what a model is shown of them.

use bytes::Bytes;
use encoding_rs::UTF_8;
use towline_link::LinkError;
use towline_model::{Block, Picture};
use towline_wire::api::{Attachment, FailureReason, TurnFailure};

use crate::{Entry, ToolContext};

/// Outside the project, and within what checkpoints keep.
const FOLDER: &str = "/towline/home/attachments";

pub(crate) fn path_of(attachment: &Attachment) -> String {
    format!("{FOLDER}/{:.8}/{}", attachment.id.to_string(), attachment.filename)
}

/// A message as a guest gets it, which reads the files itself.
pub(crate) fn with_paths(text: String, attachments: &[Attachment]) -> String {
    attachments
        .iter()
        .fold(text, |text, attachment| format!("{text}\n\n[Attached to this message: {}]", path_of(attachment)))
}

/// An attachment that is in the sandbox.
pub(crate) struct Delivered<'a> {
    attachment: &'a Attachment,
    bytes: Bytes,
    pub picture: Option<Picture>,
}

pub(crate) async fn deliver<'a>(
    tool_context: &ToolContext,
    attachment: &'a Attachment,
) -> Result<Delivered<'a>, TurnFailure> {
    let name = &attachment.filename;
    let unreadable = |cause| FailureReason::Other.because(format!("the attachment {name} cannot be read: {cause}"));
    let id = attachment.id.to_string();
    let stored = &tool_context.sandbox_info.attachments;
    let bytes = stored.read(&id).await.map_err(unreadable)?;
    write(tool_context, &path_of(attachment), bytes.clone()).await.map_err(|error| {
        FailureReason::Sandbox.because(format!("the attachment {name} cannot be put into the sandbox: {error}"))
    })?;
    let mut picture = None;
    if let Some(scaled) = attachment.scaled.clone() {
        let data = stored.read_scaled(&id).await.map_err(unreadable)?;
        picture = Some(Picture { id, media_type: scaled.media_type, width: scaled.width, height: scaled.height, data });
    }
    Ok(Delivered { attachment, bytes, picture })
}

async fn write(tool_context: &ToolContext, path: &str, bytes: Bytes) -> Result<(), LinkError> {
    // Only this call makes the folders.
    tool_context.link().write_file(path, "").await?;
    let mut upload = tool_context.link().write(&path.into()).await?;
    upload.send(bytes).await?;
    upload.finish().await
}

/// For the user and the model, unless the sandbox has died, after which another try may succeed. To fail the turn for any
/// other cause would fail every later one, since its message has been taken.
pub(crate) fn excuse(tool_context: &ToolContext, failure: TurnFailure) -> Result<String, TurnFailure> {
    if tool_context.link().is_closed() { Err(failure) } else { Ok(format!("Left out, because {}.", failure.message)) }
}

pub(crate) fn entry(attachment: &Attachment, content: Vec<Block>) -> Entry {
    Entry::Briefing { topics: [(topic(attachment), 0)].into(), content, in_system: false }
}

pub(crate) fn topic(attachment: &Attachment) -> String {
    format!("attachment {}", attachment.id)
}

impl Delivered<'_> {
    /// What the built-in agent's model is shown: a picture, about `text_bytes_max` of a text, or only where it is.
    pub fn into_entry(self, text_bytes_max: usize) -> Entry {
        let opening = format!(r#"<attachment path="{}" bytes="{}">"#, path_of(self.attachment), self.attachment.bytes);
        let content = match self.picture {
            Some(picture) => vec![Block::text(opening), Block::Picture(picture), Block::text("</attachment>")],
            None if self.attachment.media_type == "text/plain" => {
                let text = UTF_8.decode(&self.bytes).0.replace("\r\n", "\n");
                vec![Block::text(format!("{opening}\n{}\n</attachment>", ends(&text, text_bytes_max)))]
            }
            None => vec![Block::text(format!("{opening}[It is not Unicode text. Open it at its path.]</attachment>"))],
        };
        entry(self.attachment, content)
    }
}

/// The beginning and the end of a long text, where a question about a pasted log usually is.
fn ends(text: &str, bytes_max: usize) -> String {
    if text.len() <= bytes_max {
        return text.into();
    }
    let head = &text[..text.floor_char_boundary(bytes_max / 2)];
    let tail = text.ceil_char_boundary(text.len() - bytes_max / 2);
    let [first, last] = [head, &text[..tail]].map(|before| before.matches('\n').count() + 1);
    format!("{head}\n[It is cut here. Read lines {first} to {last} from its path.]\n{}", &text[tail..])
}

#[test]
fn a_cut_keeps_both_ends_and_names_the_lines_between() {
    assert_eq!(ends("a\nb\nc\nd\né", 6), "a\nb\n[It is cut here. Read lines 2 to 4 from its path.]\n\né");
}
