//! Turns a prompt's blocks into a message with attachments.

use agent_client_protocol_schema::v1::{ContentBlock, EmbeddedResourceResource};
use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::Url;

use super::chat::fenced;
use super::rpc;
use super::tree::Tree;
use crate::draft::Draft;

/// How much embedded text goes into the message itself. What does not fit is attached.
const INLINE_BYTES_MAX: usize = 8_000;

pub fn draft(blocks: &[ContentBlock], tree: &Tree) -> Result<Draft> {
    let mut text = String::new();
    let mut excerpts = String::new();
    let mut files = Vec::new();
    for block in blocks {
        match block {
            ContentBlock::Text(block) => join(&mut text, &block.text),
            ContentBlock::Image(image) => {
                let extension = image.mime_type.strip_prefix("image/").filter(|it| it.chars().all(char::is_alphabetic));
                let name = format!("picture-{}.{}", files.len() + 1, extension.unwrap_or("image"));
                files.push((name, decode(&image.data)?));
            }
            ContentBlock::ResourceLink(link) => join(&mut text, &mention(&link.uri, tree)),
            ContentBlock::Resource(embedded) => {
                let (uri, bytes) = match &embedded.resource {
                    EmbeddedResourceResource::TextResourceContents(it) => (&it.uri, it.text.clone().into_bytes()),
                    EmbeddedResourceResource::BlobResourceContents(it) => (&it.uri, decode(&it.blob)?),
                    _ => return Err(rpc::invalid("an embedded resource must be text or a blob")),
                };
                let mention = mention(uri, tree);
                join(&mut text, &mention);
                match str::from_utf8(&bytes) {
                    Ok(excerpt) if excerpts.len() + excerpt.len() <= INLINE_BYTES_MAX => {
                        excerpts += &format!("\n\n{mention}, as the editor has it:\n{}", fenced("", excerpt));
                    }
                    _ => {
                        let name = file_name(uri);
                        excerpts += &format!("\n\n{mention}, as the editor has it, is attached as {name}.");
                        files.push((name, bytes));
                    }
                }
            }
            _ => return Err(rpc::invalid("a prompt can have text, pictures and resources: leave out the rest")),
        }
    }
    if text.trim().is_empty() && !files.is_empty() {
        text = "See what is attached.".into();
    }
    let refuse = |error: anyhow::Error| rpc::invalid(format!("{error:#}"));
    let mut draft = Draft::new(&(text + &excerpts), &[]).map_err(refuse)?;
    draft.is_attended = true;
    files.into_iter().try_for_each(|(name, bytes)| draft.attach(name, bytes.into())).map_err(refuse)?;
    Ok(draft)
}

/// Some editors cut a sentence into blocks at each mention, and others give each block no space around it.
fn join(text: &mut String, more: &str) {
    let is_apart = text.ends_with(char::is_whitespace)
        || more.starts_with(|it: char| it.is_whitespace() || ",.;:?!)".contains(it));
    if !text.is_empty() && !is_apart {
        text.push(' ');
    }
    text.push_str(more);
}

/// A linked file is only named, never read: editors link whatever is open, and that may be a secret.
fn mention(uri: &str, tree: &Tree) -> String {
    let url = Url::parse(uri).ok().filter(|url| url.scheme() == "file");
    let Some((path, url)) = url.and_then(|url| Some((url.to_file_path().ok()?, url))) else { return uri.into() };
    let lines = url.fragment().map(|lines| format!("#{lines}")).unwrap_or_default();
    match tree.in_sandbox(&path) {
        Some(copy) => format!("{}{lines}", copy.display()),
        None => format!("{}{lines} (on the user's machine, not in your sandbox)", path.display()),
    }
}

fn file_name(uri: &str) -> String {
    let path = Url::parse(uri).ok().and_then(|url| url.to_file_path().ok());
    let name = path.as_deref().and_then(|path| path.file_name()).map(|name| name.to_string_lossy());
    name.map_or("resource".into(), |name| name.replace(char::is_control, "_"))
}

fn decode(base64: &str) -> Result<Vec<u8>> {
    let digits: String = base64.split_ascii_whitespace().collect();
    STANDARD.decode(digits).map_err(|cause| rpc::invalid(format!("an attachment is not Base64: {cause}")))
}
