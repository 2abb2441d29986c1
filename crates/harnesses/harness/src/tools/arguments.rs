//! The tools' definitions, and the parsing of their arguments. The doc comments here are the model's manual.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use towline_model::{Facts, ToolCall, ToolSpec};

use crate::ToolContext;

pub(super) enum Tool {
    Bash(Bash),
    ReadFile(ReadFile),
    WriteFile(WriteFile),
    EditFile(EditFile),
    Grep(Grep),
    Glob(Glob),
    Job(Job),
    PullRequest(PullRequest),
    Mcp(String, serde_json::Map<String, serde_json::Value>),
}

/// Runs a command in a new shell in /workspace, and gives its output and exit code. Long output is cut in the middle
/// and kept whole in a file. Prefer the other tools for reading, searching and editing files.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Bash {
    pub command: String,
    /// When to end the command. Default: 600.
    pub timeout_seconds: Option<f64>,
}

/// Reads a text file, with a number before each line.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ReadFile {
    /// Absolute, or relative to /workspace.
    pub path: String,
    /// The first line to read, counted from 1.
    pub offset: Option<u64>,
    /// How many lines to read.
    pub limit: Option<u64>,
}

/// Makes a file or replaces it whole, and makes its parent folders. To change part of a file, use edit_file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WriteFile {
    pub path: String,
    pub content: String,
}

/// Replaces exact text in a file. Read the file first, and leave the line numbers out.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct EditFile {
    pub path: String,
    /// The text to replace, with its indentation, and enough around it that it occurs once.
    pub old: String,
    pub new: String,
    /// Replace every occurrence.
    pub all: Option<bool>,
}

/// Finds the lines that match a regular expression. Skips what .gitignore ignores.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Grep {
    pub pattern: String,
    /// The file or folder to search. Default: /workspace.
    pub path: Option<String>,
    /// Search only files that match, such as *.rs.
    pub glob: Option<String>,
    pub ignore_case: Option<bool>,
}

/// Lists the files whose paths match a pattern, such as src/**/*.ts. Skips what .gitignore ignores.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Glob {
    pub pattern: String,
    /// The folder to look in. Default: /workspace.
    pub path: Option<String>,
}

/// Waits for a background job, reads its output so far, or ends it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Job {
    pub action: JobAction,
    pub id: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum JobAction {
    Wait,
    Read,
    End,
}

/// Commits whatever is uncommitted, pushes your branch, and opens a pull request from it, or updates the open one.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PullRequest {
    pub title: String,
    /// What changed and why, and how you checked it, in Markdown.
    pub body: Option<String>,
    pub draft: Option<bool>,
}

/// The tools that a turn's model is offered.
pub(crate) struct ToolSet {
    pub specs: Vec<ToolSpec>,
    /// Their size in a request.
    pub bytes: usize,
    /// Why the caller's tools, which were asked for, are not among them.
    pub mcp_error: Option<String>,
}

/// What decides which tools a model gets, and how they answer.
#[derive(Clone, Copy)]
pub(crate) struct Offer {
    pub mcp: bool,
    pub is_unattended: bool,
    pub facts: Facts,
}

/// What every provider takes as a tool's name.
const NAME_BYTES_MAX: usize = 64;

const PULL_REQUEST: &str = "pull_request";

impl ToolSet {
    pub async fn new(tool_context: &ToolContext, Offer { mcp, .. }: Offer) -> Self {
        let mut specs = vec![
            spec::<Bash>("bash"),
            spec::<ReadFile>("read_file"),
            spec::<WriteFile>("write_file"),
            spec::<EditFile>("edit_file"),
            spec::<Grep>("grep"),
            spec::<Glob>("glob"),
            spec::<Job>("job"),
        ];
        specs.extend(tool_context.sandbox_info.publisher.as_ref().map(|_| spec::<PullRequest>(PULL_REQUEST)));
        let listed = if mcp { tool_context.sandbox_info.relay.tools().await } else { Ok(Vec::new()) };
        let mcp_error = listed.as_ref().err().cloned();
        for towline_relay::Tool { name, description, input_schema } in listed.unwrap_or_default() {
            let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
            let taken = name == PULL_REQUEST || specs.iter().any(|spec| spec.name == name);
            // One name that the provider refuses would fail every call.
            if plain && (1..=NAME_BYTES_MAX).contains(&name.len()) && !taken {
                specs.push(ToolSpec { name, description, parameters: input_schema });
            }
        }
        let bytes = specs.iter().map(|spec| spec.description.len() + spec.parameters.to_string().len()).sum();
        Self { specs, bytes, mcp_error }
    }

    /// The error is for the model.
    pub(super) fn parse(&self, call: &ToolCall) -> Result<Tool, String> {
        fn arguments<T: DeserializeOwned>(call: &ToolCall) -> Result<T, String> {
            serde_json::from_str::<IgnoredAny>(&call.arguments)
                .map_err(|error| format!("The arguments are not whole JSON, so nothing was run: {error}."))?;
            // From the text, so that an argument which is given twice is noticed.
            serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&call.arguments))
                .map_err(|error| format!("The arguments do not fit {}, so nothing was run: {error}.", call.name))
        }
        let names = || self.specs.iter().map(|spec| spec.name.as_str());
        match call.name.as_str() {
            name if names().all(|offered| offered != name) => {
                Err(format!("There is no tool {name:?}. The tools are {}.", names().collect::<Vec<_>>().join(", ")))
            }
            "bash" => arguments(call).map(Tool::Bash),
            "read_file" => arguments(call).map(Tool::ReadFile),
            "write_file" => arguments(call).map(Tool::WriteFile),
            "edit_file" => arguments(call).map(Tool::EditFile),
            "grep" => arguments(call).map(Tool::Grep),
            "glob" => arguments(call).map(Tool::Glob),
            "job" => arguments(call).map(Tool::Job),
            PULL_REQUEST => arguments(call).map(Tool::PullRequest),
            name => arguments(call).map(|arguments| Tool::Mcp(name.into(), arguments)),
        }
    }
}

/// Keeps to the plainest JSON Schema, which every provider takes: no references, formats or lists of types.
fn spec<T: JsonSchema>(name: &str) -> ToolSpec {
    let settings = SchemaSettings::default().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.remove("additionalProperties");
    let description = schema.remove("description").and_then(|text| Some(text.as_str()?.replace('\n', " ")));
    let mut parameters = schema.to_value();
    let properties = parameters["properties"].as_object_mut().into_iter().flat_map(|members| members.values_mut());
    for property in properties.filter_map(|property| property.as_object_mut()) {
        property.remove("format");
        if let Some(kind) = property.get("type").and_then(|kinds| kinds.get(0)).cloned() {
            property["type"] = kind;
        }
    }
    ToolSpec { name: name.into(), description: description.unwrap_or_default(), parameters }
}
