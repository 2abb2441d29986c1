//! The OpenAPI document.

mod schemas;

use std::collections::BTreeMap;

use schemars::SchemaGenerator;
use serde_json::{Map, Value, json};
use towline_harness::{AcpSettings, CoderSettings};
use towline_wire::api::{Delta, Erased, Notification, PullEvent, Refusal, Slug};

use self::schemas::{generator, name_variants, reference};
use super::operations::{self, Content, Operation};

pub fn openapi() -> String {
    let mut schemas = generator();
    // These are sent in streams, which the document cannot give a schema.
    schemas.subschema_for::<Delta>();
    schemas.subschema_for::<PullEvent>();
    schemas.subschema_for::<Erased>();
    let notification = content(Content::Json(SchemaGenerator::subschema_for::<Notification>), &mut schemas);
    let settings = json!({
        "description": "The settings of the harness: `coder`, `acp` or `program`.",
        "anyOf": [
            schemas.subschema_for::<CoderSettings>(),
            schemas.subschema_for::<AcpSettings>(),
            reference("ProgramSettings"),
        ],
    });
    let mut paths = json!({});
    for operation in operations::all() {
        paths[operation.path][operation.method.as_str().to_lowercase()] = describe(&operation, &mut schemas);
    }
    let mut schemas = schemas.take_definitions(true);
    schemas["Start"]["properties"]["agent"] = settings;
    let program =
        json!({ "description": "Whatever the program takes.", "type": "object", "additionalProperties": true });
    schemas.insert("ProgramSettings".into(), program);
    name_variants(&mut schemas);
    let signature = ["webhook-id", "webhook-timestamp", "webhook-signature"]
        .map(|name| json!({ "name": name, "in": "header", "required": true, "schema": { "type": "string" } }));
    let document = json!({
        "openapi": "3.1.0",
        "info": { "title": "Towline", "version": env!("CARGO_PKG_VERSION"), "license": { "name": env!("CARGO_PKG_LICENSE"), "identifier": env!("CARGO_PKG_LICENSE") } },
        "security": [{ "token": [] }],
        "paths": paths,
        "webhooks": { "notification": { "post": {
            "operationId": "notify",
            "summary": "A turn has ended. It is signed as the Standard Webhooks specification says.",
            "security": [],
            "parameters": signature,
            "requestBody": { "required": true, "content": notification },
            "responses": { "200": { "description": "Any 2xx takes it. 410 drops it, and after any other it is sent again." } },
        } } },
        "components": {
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            "schemas": schemas,
        },
    });
    format!("{document:#}\n")
}

fn content(content: Content, schemas: &mut SchemaGenerator) -> Option<Value> {
    match content {
        Content::Empty => None,
        Content::Json(schema) => Some(json!({ "application/json": { "schema": schema(schemas) } })),
        Content::Other(media_type) if media_type.starts_with("text/") || media_type == "application/x-ndjson" => {
            Some(json!({ media_type: { "schema": { "type": "string" } } }))
        }
        // Generators skip an operation whose body has a media type that they do not know. The server takes any.
        Content::Other("application/x-tar") => {
            let schema = json!({ "description": "A tar archive.", "type": "string", "format": "binary" });
            Some(json!({ "application/octet-stream": { "schema": schema } }))
        }
        // Generators take the first media type that they know.
        Content::Other("*/*") => {
            let bytes = json!({ "schema": { "type": "string", "format": "binary" } });
            Some(json!({ "application/octet-stream": bytes, "*/*": bytes }))
        }
        Content::Other(media_type) => {
            Some(json!({ media_type: { "schema": { "type": "string", "format": "binary" } } }))
        }
    }
}

fn response(description: &str, content: Option<Value>) -> Value {
    let members = [("description", Some(description.into())), ("content", content)];
    members.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

fn describe(operation: &Operation, schemas: &mut SchemaGenerator) -> Value {
    let ids = operation.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let ids = ids.map(|name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string", "format": "uuid" } }));
    let query = operation.query.iter().map(|(name, meaning)| query_parameter(operation, name, meaning));
    let mut responses = Map::new();
    for status in operation.statuses {
        responses.insert(status.to_string(), response("Done.", content(operation.answer, schemas)));
    }
    for (status, slugs) in refusals(operation) {
        let refusal = content(Content::Json(SchemaGenerator::subschema_for::<Refusal>), schemas);
        responses.insert(status.to_string(), response(&slugs.join(", "), refusal));
    }
    let mut described = json!({
        "operationId": operation.name,
        "summary": operation.summary,
        "parameters": ids.chain(query).collect::<Vec<_>>(),
    });
    if let Some(body) = content(operation.body, schemas) {
        described["requestBody"] = json!({ "required": true, "content": body });
    }
    described["responses"] = responses.into();
    described
}

fn query_parameter(operation: &Operation, name: &str, meaning: &str) -> Value {
    let mut schema = match (operation.name, name) {
        (_, "limit" | "wait" | "from" | "to") | ("listCheckpoints", "before") => {
            json!({ "type": "integer", "minimum": 0 })
        }
        (_, "attention" | "renames" | "whole") => json!({ "type": "boolean" }),
        (_, "base" | "row") => json!({ "type": "string", "format": "uuid" }),
        (_, "archived") => json!({ "type": "string", "enum": ["true", "false", "any"] }),
        (_, "status") => json!({ "type": "array", "items": reference("Status") }),
        _ => json!({ "type": "string" }),
    };
    if meaning.contains("Repeat it") {
        schema = json!({ "type": "array", "items": schema });
    }
    let mut parameter = json!({ "name": name, "in": "query", "description": meaning, "schema": schema });
    if meaning.ends_with("Required.") {
        parameter["required"] = true.into();
    }
    // An empty filter is the same as none.
    if matches!(name, "status" | "attention" | "archived" | "from" | "to" | "renames") {
        parameter["allowEmptyValue"] = true.into();
    }
    parameter
}

fn refusals(operation: &Operation) -> BTreeMap<u16, Vec<String>> {
    let takes_json = matches!(operation.body, Content::Json(_));
    let implied = [
        (Slug::InvalidRequest, takes_json || !operation.query.is_empty()),
        (Slug::InvalidToken, true),
        (Slug::NotFound, operation.path.contains('{')),
        (Slug::RequestTooLarge, takes_json),
        (Slug::Unavailable, true),
    ];
    let mut by_status: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for slug in implied.iter().filter(|(_, applies)| *applies).map(|(slug, _)| slug).chain(operation.refusals) {
        by_status.entry(slug.status()).or_default().push(slug.to_string());
    }
    by_status
}
