//! Rewrites the schemas that schemars derives into forms from which client generators make good types.

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, ReplaceBoolSchemas};
use schemars::{Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

pub(super) fn generator() -> SchemaGenerator {
    // openapi-python-client refuses a whole document in which `true` stands for any value.
    let mut no_booleans = ReplaceBoolSchemas::default();
    no_booleans.skip_additional_properties = true;
    let mut settings = SchemaSettings::draft2020_12()
        .with_transform(no_booleans)
        .with_transform(RecursiveTransform(never_null))
        .with_transform(RecursiveTransform(merge_enum))
        .with_transform(RecursiveTransform(remove_defaults));
    settings.definitions_path = "/components/schemas".into();
    settings.into_generator()
}

pub(super) fn reference(name: &str) -> Value {
    json!({ "$ref": format!("#/components/schemas/{name}") })
}

/// An absent value is left out.
fn never_null(schema: &mut Schema) {
    if let Some(Value::Array(types)) = schema.get("type")
        && let [kind, null] = &types[..]
        && null == "null"
    {
        schema.insert("type".into(), kind.clone());
    }
    if let Some(Value::Array(choices)) = schema.get_mut("anyOf") {
        choices.retain(|choice| choice["type"] != "null");
        if let [Value::Object(only)] = &mut choices[..] {
            let only = std::mem::take(only);
            schema.remove("anyOf");
            schema.ensure_object().extend(only);
        }
    }
}

/// An enum with documented values is derived as a union, which would be generated as a type for each value.
fn merge_enum(schema: &mut Schema) {
    let Some(Value::Array(choices)) = schema.get("oneOf") else { return };
    if choices.iter().any(|choice| choice["type"] != "string") {
        return;
    }
    let mut values = Vec::new();
    let mut paragraphs = Vec::from_iter(schema.get("description").and_then(Value::as_str).map(str::to_owned));
    for choice in choices {
        values.extend(choice["enum"].as_array().into_iter().flatten().chain(choice.get("const")).cloned());
        if let (Some(value), Some(meaning)) = (choice["const"].as_str(), choice["description"].as_str()) {
            paragraphs.push(format!("`{value}`: {meaning}"));
        }
    }
    schema.remove("oneOf");
    schema.insert("description".into(), paragraphs.join("\n\n").into());
    schema.insert("type".into(), "string".into());
    schema.insert("enum".into(), values.into());
}

/// Generators take `default` to mean that the member is always there. That is so in a response, where it becomes
/// required. In a request, which is known by its refusing unknown keys, the default moves into the description.
fn remove_defaults(schema: &mut Schema) {
    let is_request = schema.get("additionalProperties") == Some(&Value::Bool(false));
    let Some(Value::Object(properties)) = schema.get_mut("properties") else { return };
    let mut always_sent = Vec::new();
    for (name, property) in properties {
        let Some(default) = property.as_object_mut().and_then(|property| property.remove("default")) else { continue };
        if is_request {
            let meaning = property["description"].as_str().unwrap_or_default();
            property["description"] = format!("{meaning} Left out: {default}.").trim_start().into();
        } else {
            always_sent.push(Value::from(name.as_str()));
        }
    }
    if !always_sent.is_empty()
        && let Value::Array(required) = schema.ensure_object().entry("required").or_insert(json!([]))
    {
        required.extend(always_sent);
    }
}

/// Gives each object in a union a schema of its own, such as `TextPart`, where generators would count: `PartType1`.
pub(super) fn name_variants(schemas: &mut Map<String, Value>) {
    let mut named = Map::new();
    for (union, schema) in schemas.iter_mut() {
        let keyword = if schema.get("oneOf").is_some() { "oneOf" } else { "anyOf" };
        for variant in schema.get_mut(keyword).and_then(Value::as_array_mut).into_iter().flatten() {
            // Serde's tag is the value of `type`, or else the only key.
            let tag = variant["properties"]["type"]["const"].as_str().or(variant["required"][0].as_str());
            let Some(name) = tag.map(|tag| pascal_case(tag) + union) else { continue };
            let mut variant = std::mem::replace(variant, reference(&name));
            // Generators ignore what stands beside a `$ref`, which here is the tag.
            if let Some(base) = variant.as_object_mut().and_then(|variant| variant.remove("$ref")) {
                variant = json!({ "allOf": [{ "$ref": base }, variant] });
            }
            named.insert(name, variant);
        }
    }
    for (name, variant) in named {
        assert!(!schemas.contains_key(&name), "two schemas are named {name}");
        schemas.insert(name, variant);
    }
}

fn pascal_case(tag: &str) -> String {
    let letters = tag.split('-').flat_map(|word| word.chars().enumerate());
    letters.map(|(index, letter)| if index == 0 { letter.to_ascii_uppercase() } else { letter }).collect()
}
