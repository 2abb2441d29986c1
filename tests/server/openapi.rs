//! The OpenAPI document is current, and no route in it is open.

use serde_json::Value;

use crate::rig::{Rig, User, assert_says};

/// Each operation's method and path, with `id` for every parameter.
pub fn routes(id: &str) -> Vec<String> {
    let document: Value = serde_json::from_str(&towline_server::openapi()).unwrap();
    let mut routes = Vec::new();
    for (path, operations) in document["paths"].as_object().unwrap() {
        let path: Vec<_> = path.split('/').map(|part| if part.starts_with('{') { id } else { part }).collect();
        let methods = operations.as_object().unwrap().keys();
        routes.extend(methods.map(|method| format!("{} {}", method.to_uppercase(), path.join("/"))));
    }
    assert!(routes.len() >= 20, "{routes:?}");
    routes
}

#[test]
fn the_committed_document_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/openapi.json");
    if std::env::var_os("UPDATE_OPENAPI").is_some() {
        std::fs::write(path, towline_server::openapi()).unwrap();
    }
    let committed = std::fs::read_to_string(path).unwrap().replace("\r\n", "\n");
    assert!(committed == towline_server::openapi(), "docs/openapi.json is stale: run this test with UPDATE_OPENAPI=1");
}

#[tokio::test]
async fn every_route_refuses_a_request_with_no_token_or_a_wrong_one() {
    let rig = Rig::new().await;
    let id = rig.shell("true").await;
    for stranger in ["", "wrong"].map(|token| User::new(rig.url(), token)) {
        for route in routes(&id.to_string()) {
            assert_says(format!("{route}: {}", stranger.refused(&route, "{}").await), &["401 invalid-token: "]);
        }
        assert_eq!(stranger.http("GET /healthz", "").await.0, 200);
        let document = serde_json::from_str(&towline_server::openapi()).unwrap();
        assert_eq!(stranger.http("GET /openapi.json", "").await, (200, document));
    }
}
