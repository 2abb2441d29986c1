//! Tools as the Responses API takes them. OpenAI's models are trained to write a patch as free text, with no JSON
//! around it, so `apply_patch` is a custom tool for them. Callers see its text as the argument `input`.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::target::Target;
use crate::{ToolCall, ToolSpec};

const PATCH_TOOL: &str = "apply_patch";
/// The provider lets the model write nothing else in a call.
const PATCH_GRAMMAR: &str = include_str!("patch.lark");

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub(super) enum Tool<'a> {
    Function {
        name: &'a str,
        description: &'a str,
        parameters: &'a Value,
        /// If this is left out, the API makes every optional parameter a required one.
        strict: bool,
    },
    Custom {
        name: &'a str,
        description: &'a str,
        format: Value,
    },
}

fn is_custom(name: &str, target: &Target) -> bool {
    name == PATCH_TOOL && target.entry.patches == Some(true)
}

pub(super) fn tool<'a>(ToolSpec { name, description, parameters }: &'a ToolSpec, target: &Target) -> Tool<'a> {
    if !is_custom(name, target) {
        return Tool::Function { name, description, parameters, strict: false };
    }
    Tool::Custom {
        name,
        description,
        format: json!({"type": "grammar", "syntax": "lark", "definition": PATCH_GRAMMAR}),
    }
}

/// The text of a call that goes back as a custom tool's.
pub(super) fn custom_input(call: &ToolCall, target: &Target) -> Option<String> {
    #[derive(Deserialize)]
    struct Arguments {
        input: String,
    }
    let arguments = is_custom(&call.name, target).then(|| serde_json::from_str::<Arguments>(&call.arguments))?;
    // One that was cut off is no JSON.
    Some(arguments.map_or_else(|_| call.arguments.clone(), |arguments| arguments.input))
}

/// The arguments of a custom tool's call. Those of one that was cut off are left open, so that it cannot run.
pub(super) fn custom_arguments(input: &str, is_cut: bool) -> String {
    let mut arguments = json!({"input": input}).to_string();
    if is_cut {
        arguments.truncate(arguments.len() - r#""}"#.len());
    }
    arguments
}
