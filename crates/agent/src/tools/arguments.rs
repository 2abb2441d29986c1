//! The tools as the model is told of them, and its calls read back. The doc comments here are the model's manual.

use std::sync::LazyLock;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use towline_model::{ToolCall, ToolSpec};

pub(super) enum Tool {
    Bash(Bash),
    ReadFile(ReadFile),
    WriteFile(WriteFile),
    EditFile(EditFile),
    Grep(Grep),
    Glob(Glob),
    Job(Job),
}

/// Runs a command in a new shell in /workspace, and gives its output and exit code. Long output is cut in the middle
/// and kept whole in a file. Prefer the other tools for reading, searching and editing files.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Bash {
    pub command: String,
    /// When to end the command. Default: 600.
    pub timeout_seconds: Option<f64>,
}

/// Reads a text file, with a number before each line.
#[derive(Deserialize, JsonSchema)]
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
pub(super) struct WriteFile {
    pub path: String,
    pub content: String,
}

/// Replaces exact text in a file. Read the file first, and leave the line numbers out.
#[derive(Deserialize, JsonSchema)]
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
pub(super) struct Glob {
    pub pattern: String,
    /// The folder to look in. Default: /workspace.
    pub path: Option<String>,
}

/// Waits for a background job, reads its output so far, or ends it.
#[derive(Deserialize, JsonSchema)]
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

impl Tool {
    /// The error is for the model.
    pub fn parse(call: &ToolCall) -> Result<Self, String> {
        fn arguments<T: DeserializeOwned>(call: &ToolCall) -> Result<T, String> {
            let value: serde_json::Value = serde_json::from_str(&call.arguments)
                .map_err(|error| format!("The arguments are not whole JSON, so nothing was run: {error}."))?;
            serde_path_to_error::deserialize(value)
                .map_err(|error| format!("The arguments do not fit {}, so nothing was run: {error}.", call.name))
        }
        match call.name.as_str() {
            "bash" => arguments(call).map(Self::Bash),
            "read_file" => arguments(call).map(Self::ReadFile),
            "write_file" => arguments(call).map(Self::WriteFile),
            "edit_file" => arguments(call).map(Self::EditFile),
            "grep" => arguments(call).map(Self::Grep),
            "glob" => arguments(call).map(Self::Glob),
            "job" => arguments(call).map(Self::Job),
            other => {
                let names: Vec<_> = specs().iter().map(|spec| spec.name.as_str()).collect();
                Err(format!("There is no tool {other:?}. The tools are {}.", names.join(", ")))
            }
        }
    }
}

pub(crate) fn specs() -> &'static [ToolSpec] {
    static SPECS: LazyLock<[ToolSpec; 7]> = LazyLock::new(|| {
        [
            spec::<Bash>("bash"),
            spec::<ReadFile>("read_file"),
            spec::<WriteFile>("write_file"),
            spec::<EditFile>("edit_file"),
            spec::<Grep>("grep"),
            spec::<Glob>("glob"),
            spec::<Job>("job"),
        ]
    });
    &*SPECS
}

/// What the specs add to a request.
pub(crate) fn spec_bytes() -> usize {
    static BYTES: LazyLock<usize> =
        LazyLock::new(|| specs().iter().map(|spec| spec.description.len() + spec.parameters.to_string().len()).sum());
    *BYTES
}

/// Keeps to the plainest JSON Schema, which every provider takes: no references, formats or lists of types.
fn spec<T: JsonSchema>(name: &str) -> ToolSpec {
    let settings = SchemaSettings::default().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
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
