use super::*;

const A: &str = "http://a.test/v1";
const B: &str = "http://b.test/v1";

fn values(pairs: &[(&str, &str)]) -> Values {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

fn shell(url: &str, key: &str) -> Values {
    values(&[("OPENAI_BASE_URL", url), ("OPENAI_API_KEY", key)])
}

fn server(file: Providers, environment: &Values, in_background: bool) -> Shells {
    Shells::new(file, read_shared(|name| environment.get(name).cloned()), in_background)
}

fn file(url: Option<&str>, key: &str) -> Providers {
    Providers { openai_base_url: url.map(Into::into), openai_api_key: Some(key.into()), ..Providers::default() }
}

/// As a command does it.
fn start(shells: &mut Shells, shell: &Values) -> AgentVariables {
    shells.hand_over(shell.clone());
    shells.for_new_agent(Some(shell))
}

/// The agent's address and key for OpenAI's API, with `-` for none.
fn uses(shells: &Shells, agent: &AgentVariables) -> String {
    let providers = shells.providers(agent);
    format!("{} {}", providers.base_url(Api::OpenAi).unwrap_or("-"), providers.key(Api::OpenAi).unwrap_or("-"))
}

#[test]
fn an_agent_keeps_its_address_and_takes_only_the_keys_that_are_for_it() {
    let mut shells = server(Providers::default(), &shell(A, "a"), true);
    let at_a = start(&mut shells, &shell(A, "a"));
    let at_openai = start(&mut shells, &shell("", "real"));
    let keyless = start(&mut shells, &shell(B, ""));
    let all = |shells: &Shells| [&at_a, &at_openai, &keyless].map(|agent| uses(shells, agent));
    assert_eq!(all(&shells), [format!("{A} a"), "- real".into(), format!("{B} -")]);

    assert_eq!(shells.hand_over(shell(" HTTP://A.test/v1/ ", "renewed")).len(), 1);
    assert_eq!(shells.hand_over(shell(A, "renewed")).len(), 0);
    assert_eq!(all(&shells), [format!("{A} renewed"), "- real".into(), format!("{B} -")]);

    for in_background in [true, false] {
        let restarted = server(Providers::default(), &shell("http://c.test/v1", "c"), in_background);
        assert_eq!(all(&restarted), [format!("{A} a"), "- real".into(), format!("{B} -")]);
    }
}

#[test]
fn a_start_is_not_affected_by_a_shell_that_came_between() {
    let mut shells = server(Providers::default(), &Values::new(), true);
    shells.hand_over(shell(A, "a"));
    shells.hand_over(values(&[("OPENAI_BASE_URL", B), ("OPENAI_API_KEY", "b"), ("ANTHROPIC_API_KEY", "other")]));
    let agent = shells.for_new_agent(Some(&shell(A, "a")));
    assert_eq!(uses(&shells, &agent), format!("{A} a"));
    assert_eq!(shells.providers(&agent).key(Api::Anthropic), None);
}

#[test]
fn a_key_in_the_file_or_the_environment_does_not_follow_an_address_from_elsewhere() {
    for in_background in [true, false] {
        let shells = server(file(None, "real"), &shell(B, ""), in_background);
        assert_eq!(uses(&shells, &shells.for_new_agent(None)), format!("{B} -"));

        let mut shells = server(Providers::default(), &shell("", "real"), in_background);
        shells.hand_over(values(&[("OPENAI_BASE_URL", B)]));
        assert_eq!(uses(&shells, &shells.for_new_agent(None)), format!("{B} -"));
    }
}

#[test]
fn a_shell_with_no_provider_gets_the_files_or_else_the_last_shells() {
    let path = values(&[("PATH", "/bin")]);
    let mut shells = server(Providers::default(), &shell(A, "a"), true);
    let agent = start(&mut shells, &path);
    assert_eq!((uses(&shells, &agent), shells.variable("PATH", &agent)), (format!("{A} a"), Some("/bin")));

    shells.file = file(Some(B), "b");
    let agent = start(&mut shells, &path);
    assert_eq!(uses(&shells, &agent), format!("{B} b"));
    let with_lone_key = start(&mut shells, &shell("", "real"));
    assert_eq!([uses(&shells, &agent), uses(&shells, &with_lone_key)], [format!("{B} b"), format!("{B} b")]);

    // Its address is the file's, so it follows the file. A shell's key for the old address does not.
    shells.file = file(Some(B), "");
    shells.hand_over(shell("", "for b"));
    assert_eq!(uses(&shells, &agent), format!("{B} for b"));
    shells.file = file(Some("http://c.test/v1"), "c");
    assert_eq!(uses(&shells, &agent), "http://c.test/v1 c");
}

#[test]
fn an_agent_of_a_server_that_a_person_runs_follows_that_server_and_no_shell() {
    let agent = server(Providers::default(), &shell(A, "a"), false).for_new_agent(None);
    assert!(agent.keys.is_empty());
    assert_eq!(uses(&server(Providers::default(), &shell(B, "b"), false), &agent), format!("{B} b"));
    assert_eq!(uses(&server(Providers::default(), &shell(B, "b"), true), &agent), format!("{A} -"));
    assert_eq!(uses(&server(Providers::default(), &shell(A, "a"), true), &agent), format!("{A} a"));
}

#[test]
fn a_format_stays_with_the_address_that_it_was_given_with() {
    let format = |shells: &Shells, agent: &AgentVariables| shells.providers(agent).openai_api;
    let mut shells = server(Providers { openai_api: Some("chat".into()), ..file(None, "real") }, &Values::new(), true);
    let at_a = start(&mut shells, &values(&[("OPENAI_BASE_URL", A), (OPENAI_API, "responses")]));
    let at_b = start(&mut shells, &shell(B, "b"));
    assert_eq!(format(&shells, &shells.for_new_agent(None)), None);
    let at_the_files = start(&mut shells, &Values::new());
    let formats = [&at_a, &at_b, &at_the_files].map(|agent| format(&shells, agent));
    assert_eq!(formats, [Some("responses".into()), None, Some("chat".into())]);

    let by_hand = server(Providers::default(), &values(&[("OPENAI_BASE_URL", A), (OPENAI_API, "responses")]), false);
    assert_eq!(format(&by_hand, &by_hand.for_new_agent(None)).as_deref(), Some("responses"));
    assert_eq!(format(&by_hand, &at_b), None);
}

#[test]
fn a_bearer_token_is_bound_as_a_key_is_and_a_subscriptions_is_not_kept() {
    for in_background in [true, false] {
        let gateway = values(&[("ANTHROPIC_BASE_URL", A), (AUTH_TOKEN, " token ")]);
        let mut shells = server(Providers::default(), &gateway, in_background);
        let agent = shells.for_new_agent(None);
        assert!(!agent.own.contains_key(AUTH_TOKEN) && !agent.inherited.contains_key(AUTH_TOKEN));
        assert_eq!(shells.providers(&agent).key(Api::Anthropic), Some("Bearer token"));
        let elsewhere = start(&mut shells, &values(&[("ANTHROPIC_BASE_URL", B)]));
        assert_eq!(shells.providers(&elsewhere).key(Api::Anthropic), None);

        let subscriber = start(&mut shells, &values(&[(AUTH_TOKEN, "sk-ant-oat01-secret")]));
        assert_eq!(subscriber.keys[0].secret, "Bearer sk-ant-oat");
    }
}
