//! Which tools a model is offered, and the parsing of its calls.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::de::{DeserializeOwned, IgnoredAny};
use towline_model::{Facts, ToolCall, ToolSpec};

use super::arguments::{
    ApplyPatch, Ask, Bash, EditFile, Glob, Grep, Job, Plan, PullRequest, ReadFile, Reading, Tool, WriteFile,
};
use crate::ToolContext;

/// The tools that a turn's model is offered.
pub(crate) struct ToolSet {
    pub specs: Vec<ToolSpec>,
    /// Their size in a request.
    pub bytes: usize,
    /// Why the caller's tools, which were asked for, are not among them.
    pub mcp_error: Option<String>,
    /// How many of `specs`, from the first, are Towline's own. The rest are the caller's.
    built_in: usize,
    pub(super) offer: Offer,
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

/// Tools that not every model is offered. No tool of the caller's takes their names.
const RESERVED_NAMES: [&str; 3] = ["pull_request", "edit_file", "apply_patch"];

impl ToolSet {
    pub async fn new(tool_context: &ToolContext, offer: Offer) -> Self {
        let mut specs = vec![
            spec::<Bash>("bash"),
            spec::<ReadFile>("read_file"),
            spec::<WriteFile>("write_file"),
            if offer.facts.prefers_patches { spec::<ApplyPatch>("apply_patch") } else { spec::<EditFile>("edit_file") },
            spec::<Grep>("grep"),
            spec::<Glob>("glob"),
            spec::<Job>("job"),
        ];
        specs.extend(tool_context.sandbox_info.publisher.as_ref().map(|_| spec::<PullRequest>("pull_request")));
        let listed = if offer.mcp { tool_context.sandbox_info.relay.tools().await } else { Ok(Vec::new()) };
        let mcp_error = listed.as_ref().err().cloned();
        let listed = listed.unwrap_or_default();
        // The agent can work without these two, so they give way to a caller's tools of the same names.
        let optional = [spec::<Plan>("plan"), spec::<Ask>("ask")];
        specs.extend(optional.into_iter().filter(|spec| listed.iter().all(|tool| tool.name != spec.name)));
        let built_in = specs.len();
        for towline_relay::Tool { name, description, input_schema } in listed {
            let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
            let taken = RESERVED_NAMES.contains(&name.as_str()) || specs.iter().any(|spec| spec.name == name);
            // One name that the provider refuses would fail every call.
            if plain && (1..=NAME_BYTES_MAX).contains(&name.len()) && !taken {
                specs.push(ToolSpec { name, description, parameters: input_schema });
            }
        }
        let bytes = specs.iter().map(|spec| spec.description.len() + spec.parameters.to_string().len()).sum();
        Self { specs, bytes, mcp_error, built_in, offer }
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
        let unknown =
            || format!("There is no tool {:?}. The tools are {}.", call.name, names().collect::<Vec<_>>().join(", "));
        match call.name.as_str() {
            name if names().skip(self.built_in).any(|offered| offered == name) => {
                arguments(call).map(|arguments| Tool::Mcp(name.into(), arguments))
            }
            name if names().all(|offered| offered != name) => Err(unknown()),
            "bash" => arguments(call).map(Tool::Bash),
            "read_file" => arguments(call).map(Reading::File).map(Tool::Reading),
            "write_file" => arguments(call).map(Tool::WriteFile),
            "edit_file" => arguments(call).map(Tool::EditFile),
            "grep" => arguments(call).map(Reading::Grep).map(Tool::Reading),
            "glob" => arguments(call).map(Reading::Glob).map(Tool::Reading),
            "job" => arguments(call).map(Tool::Job),
            "apply_patch" => arguments(call).map(Tool::ApplyPatch),
            "plan" => arguments(call).map(Tool::Plan),
            "ask" => arguments(call).map(Tool::Ask),
            "pull_request" => arguments(call).map(Tool::PullRequest),
            _ => Err(unknown()),
        }
    }
}

/// Keeps to the plainest JSON Schema, which every provider takes: no references, formats or lists of types.
fn spec<T: JsonSchema>(name: &str) -> ToolSpec {
    let settings = SchemaSettings::default().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let leave_open = RecursiveTransform(|schema: &mut Schema| drop(schema.remove("additionalProperties")));
    let mut schema = settings.with_transform(leave_open).into_generator().into_root_schema_for::<T>();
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn nested_arguments_keep_to_the_plainest_schema() {
        let status = json!({"type": "string", "enum": ["pending", "in_progress", "completed"]});
        let properties = json!({"text": {"type": "string"}, "status": status});
        let step = json!({"type": "object", "properties": properties, "required": ["text", "status"]});
        assert_eq!(spec::<Plan>("plan").parameters["properties"]["steps"], json!({"type": "array", "items": step}));
        assert_eq!(spec::<Ask>("ask").parameters["properties"]["choices"]["type"], "array");
    }

    #[test]
    fn the_example_of_a_patch_keeps_its_lines_and_their_first_characters() {
        let parameters = spec::<ApplyPatch>("apply_patch").parameters;
        let example = parameters["properties"]["input"]["description"].as_str().unwrap();
        assert!(example.starts_with("*** Begin Patch\n*** Add") && example.contains("\n about three"), "{example}");
    }
}
