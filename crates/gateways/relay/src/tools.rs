//! The caller's tools, in the shape that a model needs.

use std::collections::HashSet;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use towline_wire::channel::Mcp;

use crate::caller::{QUICK_WAIT_MAX, page};
use crate::{Relay, schema};

const TOOLS_MAX: usize = 512;
const PAGES_MAX: usize = 512;
/// All the pages of the list together, as JSON.
const LIST_BYTES_MAX: usize = 2 << 20;
/// The longest name that model APIs take.
const NAME_BYTES_MAX: usize = 64;
/// A result's text, or an error's.
const TEXT_BYTES_MAX: usize = 64 << 10;
/// In one result. The text names any others as not shown.
const PICTURES_MAX: usize = 8;
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[derive(Debug, Clone, PartialEq)]
pub struct Tool {
    pub name: String,
    pub description: String,
    pub input_schema: Value,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Called {
    pub text: String,
    /// The image files of the result, in order and unchecked. The text has a line where each one stood.
    pub pictures: Vec<Bytes>,
    pub is_error: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    tools: Vec<ListedTool>,
    next_cursor: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListedTool {
    name: String,
    description: Option<String>,
    input_schema: Option<Map<String, Value>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CallResult<'a> {
    content: Option<Vec<Block>>,
    #[serde(borrow)]
    structured_content: Option<&'a RawValue>,
    is_error: Option<bool>,
}

/// A content block.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Block {
    #[serde(rename = "type")]
    kind: String,
    text: Option<String>,
    data: Option<String>,
    uri: Option<String>,
    mime_type: Option<String>,
    resource: Option<Contents>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Contents {
    text: Option<String>,
    blob: Option<String>,
    uri: Option<String>,
    mime_type: Option<String>,
}

impl Relay {
    /// A tool whose name is repeated, or is one that model APIs refuse, is left out. They are sorted by name,
    /// since a provider's cache misses if their order changes.
    pub async fn tools(&self) -> Result<Vec<Tool>, String> {
        let timed_out = |_| format!("the caller did not list its MCP tools within {} s", QUICK_WAIT_MAX.as_secs());
        let listed = tokio::time::timeout(QUICK_WAIT_MAX, self.all_pages()).await.map_err(timed_out)??;
        let mut names = HashSet::new();
        let usable = listed.into_iter().filter(|tool| is_name(&tool.name) && names.insert(tool.name.clone()));
        let mut tools: Vec<_> = usable.map(Tool::from).collect();
        tools.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(tools)
    }

    async fn all_pages(&self) -> Result<Vec<ListedTool>, String> {
        let mut tools = Vec::new();
        let mut cursor = None;
        let mut bytes = 0;
        for _ in 0..PAGES_MAX {
            let result = self.ask_for_model(Mcp::ListTools(page(cursor.as_deref()))).await?;
            bytes += result.get().len();
            if bytes > LIST_BYTES_MAX {
                return Err(format!(
                    "the list of MCP tools is over {} MiB: attach fewer servers",
                    LIST_BYTES_MAX >> 20
                ));
            }
            let page: Page = parse(&result)?;
            tools.extend(page.tools);
            if tools.len() > TOOLS_MAX {
                return Err(format!("there are over {TOOLS_MAX} MCP tools: attach fewer servers"));
            }
            cursor = page.next_cursor;
            if cursor.is_none() {
                return Ok(tools);
            }
        }
        Err(format!("the list of MCP tools has over {PAGES_MAX} pages"))
    }

    /// An error means that the tool gave no result. One that ran and failed is a [`Called`] with `is_error`.
    /// Dropping the future cancels the call.
    pub async fn call(&self, name: &str, arguments: Value) -> Result<Called, String> {
        let arguments = if arguments.is_null() { json!({}) } else { arguments };
        let result = self.ask_for_model(Mcp::CallTool(json!({ "name": name, "arguments": arguments }))).await?;
        let CallResult { content, structured_content, is_error } = parse(&result)?;
        let blocks = content.unwrap_or_default();
        // A server should repeat its structured result as text, but not all do.
        let structured = structured_content.filter(|_| blocks.iter().all(|block| block.kind != "text"));
        let mut pictures = Vec::new();
        let mut parts: Vec<_> = blocks.into_iter().map(|block| block.into_text(&mut pictures)).collect();
        parts.extend(structured.map(|json| json.get().to_owned()));
        Ok(Called { text: truncated(&parts.join("\n")), pictures, is_error: is_error == Some(true) })
    }

    async fn ask_for_model(&self, request: Mcp) -> Result<Box<RawValue>, String> {
        self.ask_mcp(request).await.map_err(|error| truncated(&error.message))
    }
}

impl From<ListedTool> for Tool {
    fn from(ListedTool { name, description, input_schema }: ListedTool) -> Self {
        let (input_schema, rules) = schema::for_model(input_schema.unwrap_or_default());
        let mut description = description.unwrap_or_default();
        if !rules.is_empty() {
            description += &format!("\n\nThe arguments must also match this JSON Schema: {}", Value::Object(rules));
        }
        Self { name, description, input_schema }
    }
}

impl Block {
    /// A picture goes to `pictures`, and its text only names it.
    fn into_text(self, pictures: &mut Vec<Bytes>) -> String {
        let own = Contents { text: self.text, blob: self.data, uri: self.uri, mime_type: self.mime_type };
        let Contents { text, blob, uri, mime_type } = self.resource.unwrap_or(own);
        let has_image_type = mime_type.as_ref().is_some_and(|kind| kind.to_ascii_lowercase().starts_with("image/"));
        let picture = blob.filter(|_| self.kind == "image" || has_image_type);
        let name = [Some(self.kind), uri.clone(), mime_type].into_iter().flatten().collect::<Vec<_>>().join(" ");
        match (text, picture) {
            (Some(text), _) if uri.is_none() => text,
            (Some(text), _) => format!("[{name}]\n{text}"),
            (None, None) => format!("[{name}: not shown]"),
            (None, Some(_)) if pictures.len() == PICTURES_MAX => {
                format!("[{name}: not shown, since a result may have only {PICTURES_MAX} pictures]")
            }
            // Some encoders wrap their lines.
            (None, Some(data)) => match BASE64.decode(data.split_ascii_whitespace().collect::<String>()) {
                Ok(file) => {
                    pictures.push(file.into());
                    format!("[{name}]")
                }
                Err(_) => format!("[{name}: not shown, since its data is not base64]"),
            },
        }
    }
}

fn parse<'a, T: Deserialize<'a>>(result: &'a RawValue) -> Result<T, String> {
    serde_json::from_str(result.get())
        .map_err(|error| truncated(&format!("the caller's MCP result is malformed: {error}")))
}

fn is_name(name: &str) -> bool {
    (1..=NAME_BYTES_MAX).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b))
}

/// NUL is valid UTF-8, but databases and some model providers refuse it.
fn truncated(text: &str) -> String {
    let mut text = text.replace('\0', "\u{fffd}");
    if text.len() > TEXT_BYTES_MAX {
        let note = format!("\n[… cut here: the whole has {} bytes]", text.len());
        text.truncate(text.floor_char_boundary(TEXT_BYTES_MAX - note.len()));
        text += &note;
    }
    text
}
