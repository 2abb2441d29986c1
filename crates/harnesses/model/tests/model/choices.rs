//! Model ids, settings and defaults. Nothing here makes a call.

use towline_model::{Api, ChoiceError, Format, ModelId, NamedProvider, Providers};

fn set(value: &str) -> Option<String> {
    Some(value.into())
}

#[test]
fn ids_are_read_loosely_and_written_plainly() {
    for (written, id) in [
        (" Shell\n", "shell"),
        ("OpenAI/Qwen/Qwen3", "openai/Qwen/Qwen3"),
        ("anthropic/ x ", "anthropic/x"),
        ("My-2/A/b", "my-2/A/b"),
        ("ChatGPT/x", "chatgpt/x"),
    ] {
        assert_eq!(written.parse::<ModelId>().unwrap().to_string(), id);
    }
    for bad in ["", "gpt-5", "openai", "openai/ ", "a b/gemini", "shell/x"] {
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
fn the_responses_api_is_for_openais_own_address_unless_a_setting_says_otherwise() {
    let at = |url, api| Providers { openai_base_url: set(url), openai_api: set(api), ..Providers::default() };
    for (url, api, format) in [
        ("", "", Format::Responses),
        ("https://EU.api.openai.com/v1/", "", Format::Responses),
        ("http://a.test/v1/responses", "", Format::Responses),
        ("http://a.test/v1", " Responses\r\n", Format::Responses),
        ("http://a.test/v1", "", Format::ChatCompletions),
        ("https://notapi.openai.com/v1", "", Format::ChatCompletions),
        ("", "chat", Format::ChatCompletions),
    ] {
        assert_eq!(at(url, api).format(&ModelId::OpenAi("x".into())), Some(format), "{url} {api}");
    }
    assert_eq!(at("http://a.test/v1", "messages").choose(Some("openai/x")), Err(ChoiceError::BadFormat));
    // Keys that release 0.1.0 and later stored are bound to this.
    assert_eq!(Api::OpenAi.address(None), "https://api.openai.com/v1/chat/completions");
}

#[test]
fn a_named_provider_is_chosen_by_its_name_and_an_unknown_one_lists_the_others() {
    let work = NamedProvider::new("work", Format::Messages, "https://a.test", None, &[]).unwrap();
    let providers = Providers { named: vec![work], default_model: set("Work/x"), ..Providers::default() };
    assert_eq!(providers.default_for(Api::Anthropic).to_string(), "work/x");
    assert!(matches!(providers.default_for(Api::OpenAi), ModelId::OpenAi(_)));
    let error = providers.choose(Some("google/gemini")).unwrap_err().to_string();
    assert!(error.contains("[providers.google]") && error.contains("work/NAME, anthropic/NAME"), "{error}");
    assert_eq!(providers.choose(Some("chatgpt/x")), Err(ChoiceError::NotSignedIn));
}

#[test]
fn a_claude_subscriptions_token_is_refused_and_does_not_displace_a_key() {
    let mut providers = Providers { anthropic_api_key: set("Bearer sk-ant-oat01-x"), ..Providers::default() };
    let error = providers.choose(None).unwrap_err().to_string();
    assert!(error.starts_with("ANTHROPIC_AUTH_TOKEN is the token of a Claude subscription"), "{error}");
    providers.openai_api_key = set("key");
    assert!(matches!(providers.choose(None), Ok(ModelId::OpenAi(_))));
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
