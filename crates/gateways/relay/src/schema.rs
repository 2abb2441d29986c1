//! MCP allows any JSON Schema for a tool's arguments. Model APIs do not, and refuse the whole request for one tool.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

/// Anthropic refuses the first three at the top of a schema, and OpenAI all five.
const REFUSED_AT_TOP: [&str; 5] = ["allOf", "anyOf", "oneOf", "enum", "not"];

/// Keywords that hold schemas by name, and those that hold one schema or a list of them.
const NAMED: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];
const UNNAMED: [&str; 6] = ["items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf"];

/// A schema that allows all that `schema` does, and the rules that had to be taken out of it.
pub fn for_model(mut schema: Map<String, Value>) -> (Value, Map<String, Value>) {
    let rules: Map<_, _> = REFUSED_AT_TOP.iter().filter_map(|keyword| schema.remove_entry(*keyword)).collect();
    let mut properties = match schema.remove("properties") {
        Some(Value::Object(properties)) => properties,
        _ => Map::new(),
    };
    for (name, forms) in alternatives(&rules) {
        properties.entry(name).or_insert_with(|| json!({ "anyOf": forms }));
    }
    schema.extend([("type".into(), "object".into()), ("properties".into(), properties.into())]);
    let mut schema = Value::Object(schema);
    give_arrays_items(&mut schema);
    (schema, rules)
}

/// Each property that a branch of the rules names, with its schema in each such branch.
fn alternatives(rules: &Map<String, Value>) -> BTreeMap<&str, Vec<&Value>> {
    let branches = rules.values().filter_map(Value::as_array).flatten();
    let mut forms = BTreeMap::<_, Vec<_>>::new();
    for (name, form) in branches.filter_map(|branch| branch["properties"].as_object()).flatten() {
        forms.entry(name.as_str()).or_default().push(form);
    }
    forms
}

/// OpenAI refuses an array that does not say what it holds. The JSON parser has bounded the depth.
fn give_arrays_items(schema: &mut Value) {
    let keywords = match schema {
        Value::Array(schemas) => return schemas.iter_mut().for_each(give_arrays_items),
        Value::Object(keywords) => keywords,
        _ => return,
    };
    let is_array = |kind: &Value| kind == "array" || kind.as_array().is_some_and(|any| any.contains(&"array".into()));
    if keywords.get("type").is_some_and(is_array) {
        keywords.entry("items").or_insert_with(|| json!({}));
    }
    for (keyword, inner) in keywords {
        match inner {
            Value::Object(named) if NAMED.contains(&keyword.as_str()) => named.values_mut().for_each(give_arrays_items),
            _ if UNNAMED.contains(&keyword.as_str()) => give_arrays_items(inner),
            _ => {}
        }
    }
}
