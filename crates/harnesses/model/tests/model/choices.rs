//! Model ids, settings and defaults. Nothing here makes a call.

use towline_model::{ChoiceError, ModelId, Providers};

fn set(value: &str) -> Option<String> {
    Some(value.into())
}

#[test]
fn ids_are_read_loosely_and_written_plainly() {
    for (written, id) in
        [(" Shell\n", "shell"), ("OpenAI/Qwen/Qwen3", "openai/Qwen/Qwen3"), ("anthropic/ x ", "anthropic/x")]
    {
        assert_eq!(written.parse::<ModelId>().unwrap().to_string(), id);
    }
    for bad in ["", "gpt-5", "openai", "openai/ ", "google/gemini", "shell/x"] {
        let error = bad.parse::<ModelId>().unwrap_err().to_string();
        assert!(error.contains("anthropic/NAME, openai/NAME or shell"), "{error}");
    }
}

#[test]
fn the_request_comes_before_the_default_and_the_default_before_the_keys() {
    let mut providers = Providers { anthropic_api_key: set(" "), default_model: set(""), ..Providers::default() };
    assert_eq!(providers.choose(None), Err(ChoiceError::NoModel));
    providers.openai_api_key = set("key");
    assert!(matches!(providers.choose(Some(" ")), Ok(ModelId::OpenAi(_))));
    providers.anthropic_api_key = set("key\n");
    assert!(matches!(providers.choose(None), Ok(ModelId::Anthropic(_))));
    providers.default_model = set("openai/x");
    assert_eq!(providers.choose(None), Ok(ModelId::OpenAi("x".into())));
    providers.default_model = set("x");
    assert_eq!(providers.choose(None), Err(ChoiceError::BadDefault("x".into())));
    assert_eq!(providers.choose(Some("shell")), Ok(ModelId::Shell));
}

#[test]
fn a_key_is_needed_only_at_the_providers_own_address() {
    let choose = |url, key| {
        Providers { openai_base_url: set(url), openai_api_key: set(key), ..Providers::default() }
            .choose(Some("openai/x"))
    };
    assert_eq!(choose("http://localhost:11434/v1", ""), Ok(ModelId::OpenAi("x".into())));
    assert!(matches!(choose("", ""), Err(ChoiceError::NoKey { key_setting: "OPENAI_API_KEY", .. })));
    assert!(matches!(choose("https://api.openai.com/v1/", ""), Err(ChoiceError::NoKey { .. })));
    assert!(matches!(choose("localhost:11434/v1", ""), Err(ChoiceError::BadUrl { setting: "OPENAI_BASE_URL", .. })));
    assert!(matches!(choose("", "two\nlines"), Err(ChoiceError::BadKey { .. })));
}

#[test]
fn settings_never_print_a_key() {
    let providers =
        Providers { anthropic_api_key: set("secret"), openai_api_key: set("secret"), ..Providers::default() };
    assert!(!format!("{providers:?}").contains("secret"));
}

#[test]
fn the_context_is_known_by_name() {
    for (id, tokens) in [
        ("anthropic/claude-opus-5-5", 1_000_000),
        ("anthropic/claude-haiku-4-5-20251001", 200_000),
        ("anthropic/claude-sonnet-4-20250514", 200_000),
        ("openai/anthropic/claude-sonnet-4.6", 1_000_000),
        ("openai/gpt-5.5", 922_000),
        ("openai/gpt-5.4-mini", 272_000),
        ("openai/gpt-4o", 128_000),
        ("openai/gpt-oss-120b", 128_000),
        ("openai/qwen3", 128_000),
    ] {
        assert_eq!(id.parse::<ModelId>().unwrap().context_tokens(), tokens, "{id}");
    }
}
