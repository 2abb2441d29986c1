//! What is known of models, from the table and from the settings. Nothing here makes a call.

use towline_model::{AddedModels, Effort, Facts, Providers};

use crate::rig::providers;

const NOWHERE: &str = "http://127.0.0.1:1";

/// Facts that these tests do not look at.
const REST: Facts = Facts {
    context_tokens: None,
    output_tokens: None,
    sees_pictures: None,
    reasons: None,
    has_cache: None,
    prefers_patches: false,
    has_price: false,
};

fn facts(providers: &Providers, id: &str) -> Facts {
    let Facts { context_tokens, sees_pictures, prefers_patches, has_price, .. } = providers.facts(&id.parse().unwrap());
    Facts { context_tokens, sees_pictures, prefers_patches, has_price, ..REST }
}

#[test]
fn a_model_is_found_by_the_names_of_routers_clouds_and_snapshots() {
    let opus = Facts { context_tokens: Some(200_000), sees_pictures: Some(true), has_price: true, ..REST };
    let gpt = Facts { context_tokens: Some(922_000), prefers_patches: true, ..opus };
    let unknown = REST;
    for (id, expected) in [
        ("anthropic/Claude-Opus-4-5-20251101", opus),
        ("openai/anthropic/claude-opus-4.5:nitro", opus),
        ("anthropic/us.anthropic.claude-opus-4-5-20251101-v1:0", opus),
        ("anthropic/claude-opus-4-5@20251101", opus),
        ("responses/gpt-5.5-2026-04-23", gpt),
        ("responses/gpt-7-astra", Facts { has_price: false, ..gpt }),
        ("chatgpt/gpt-6.3-astra", Facts { has_price: false, ..gpt }),
        ("openai/gpt-oss-120b", unknown),
        ("openai/deepseek-r1:8b", unknown),
        ("shell", unknown),
    ] {
        assert_eq!(facts(&providers(NOWHERE), id), expected, "{id}");
    }
    assert!(facts(&providers("https://api.deepseek.com"), "openai/deepseek-v4-pro").has_price);
}

#[test]
fn an_effort_that_cannot_be_honoured_is_said() {
    for (id, effort, expected) in [
        ("responses/gpt-5.6-sol", Effort::High, ""),
        ("responses/gpt-5.5", Effort::Max, ""),
        ("openai/gpt-5.6-sol", Effort::None, ""),
        ("openai/qwen3", Effort::Low, ""),
        ("anthropic/claude-haiku-4-5", Effort::None, ""),
        ("openai/gpt-5.6-sol", Effort::High, "cannot reason in Chat Completions"),
        ("openai/gpt-5.5", Effort::High, "TOWLINE_OPENAI_API=responses"),
        ("responses/gpt-4.1", Effort::Low, "does not reason"),
        ("anthropic/claude-opus-5-6", Effort::None, "does not have the effort none, so it runs at low"),
    ] {
        let remark = providers(NOWHERE).effort_remark(&id.parse().unwrap(), effort).unwrap_or_default();
        assert!(remark.contains(expected) && remark.is_empty() == expected.is_empty(), "{id}: {remark}");
    }
}

#[test]
fn settings_add_models_and_correct_the_table() {
    let added = r#"{
        " OpenAI/Qwen3 ": {"context_tokens": 32768, "pictures": false, "price": {"input": 0, "output": 0}},
        "responses/ours": {"like": "gpt-6.3-astra", "context_tokens": 272000},
        "responses/gpt-5.5": {"context_tokens": 272000}
    }"#;
    let added_models = format!("\u{feff}{added}\r\n").parse().unwrap();
    let providers = Providers { added_models, ..providers(NOWHERE) };
    let qwen = Facts { context_tokens: Some(32_768), sees_pictures: Some(false), has_price: true, ..REST };
    assert_eq!(facts(&providers, "openai/qwen3"), qwen);
    let gpt = Facts { context_tokens: Some(272_000), sees_pictures: Some(true), prefers_patches: true, ..qwen };
    assert_eq!([facts(&providers, "responses/ours"), facts(&providers, "responses/gpt-5.5")], [gpt; 2]);
}

#[test]
fn a_bad_addition_is_explained() {
    for (text, expected) in [
        ("[]", "must be a JSON object"),
        (r#"{"qwen3": {}}"#, "whole id"),
        (r#"{"a/b": {}, "A/b": {}}"#, "twice"),
        (r#"{"a/b": 1}"#, "describe it with an object"),
        (r#"{"a/b": {"context": 1}}"#, "unknown field `context`"),
        (r#"{"a/b": {"context_tokens": 0}}"#, "at least 2048"),
        (r#"{"a/b": {"efforts": ["huge"]}}"#, "efforts[0]"),
        (r#"{"a/b": {"price": {"input": 1}}}"#, "missing field `output`"),
        (r#"{"a/b": {"price": {"input": -1, "output": 1}}}"#, "negative"),
        (r#"{"a/b": {"like": "nothing"}}"#, "no model \"nothing\""),
    ] {
        let error = text.parse::<AddedModels>().unwrap_err().to_string();
        assert!(error.contains(expected), "{text}: {error}");
    }
}
