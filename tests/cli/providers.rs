//! Providers that are named in the settings, and `login`.

use std::fs;

use towline_testkit::{ChatGpt, Reply, ScriptedModel};

use crate::world::{Running, World};

/// With no key, and no default model.
async fn world_without_keys() -> World {
    let mut world = World::new().await;
    let unset = world.model.env().into_iter().map(|(name, _)| name).chain(["TOWLINE_MODEL".into()]);
    world.variables.extend(unset.map(|name| (name, String::new())));
    world
}

#[tokio::test]
async fn named_providers_serve_at_once_each_with_its_own_format_and_secrets() {
    let mut world = World::new().await;
    let gateway = ScriptedModel::start().await;
    let url = gateway.url();
    // This address is not the file's, so the file's key for that provider stays behind.
    world.variables.push(("TOWLINE_PROVIDER_MOVED_BASE_URL".into(), format!("{url}/v1")));
    world.variables.push(("TOWLINE_PROVIDER_MOVED_API".into(), "chat".into()));
    let settings = |token: &str| {
        let text = format!(
            "[providers.work]\napi = 'messages'\nbase_url = '{url}'\nauth_token = '{token}'\nheaders.X-Team = 'team-secret'\n\
             [models.'work/a']\noutput_tokens = 4096\n\
             [providers.lab]\napi = 'responses'\nbase_url = '{url}/v1'\n\
             [providers.moved]\napi = 'chat'\nbase_url = '{}/v1'\napi_key = 'left-behind'\n",
            world.model.url()
        );
        fs::write(world.outside("data/settings.toml"), text).unwrap();
    };
    let run = async |model| world.run(&["run", "--empty", "--model", model, "go"]).await;
    run("work/a").await.exits(1).notes(&["[providers.work]"]);
    settings("first-token");
    for model in ["Work/a", "lab/b/c", "moved/d"] {
        run(model).await.ok();
    }
    let heard = gateway.requests();
    let routes: Vec<_> = heard.iter().map(|heard| format!("{} {}", heard.path, heard.body["model"])).collect();
    assert_eq!(routes, [r#"/v1/messages "a""#, r#"/v1/responses "b/c""#, r#"/v1/chat/completions "d""#]);
    assert_eq!(heard[0].headers["authorization"], "Bearer first-token");
    assert_eq!(heard[0].body["max_tokens"], 4096);
    assert_eq!(heard[0].headers["x-team"], "team-secret");
    assert!(heard.iter().all(|heard| !heard.headers.contains_key("x-api-key")));
    assert!(heard[1..].iter().all(|heard| !heard.headers.contains_key("authorization")));

    settings("the-second-token");
    gateway.script(Reply::status(401).body("the-second-token is not of team-secret"));
    let failed = run("work/a").await.exits(1);
    let said = failed.out + &failed.err;
    assert!(said.contains("[key] is not of [key]; check the key of providers.work"), "{said}");
    assert_eq!(world.model.answered(), 0);
}

#[tokio::test]
async fn a_shells_bearer_token_and_format_serve_its_agents_and_a_claude_subscription_does_not() {
    let world = world_without_keys().await;
    let url = world.model.url();
    let run = async |variables: &[(&str, &str)], model: &str| {
        let mut command = world.command(&["run", "--empty", "--model", model, "go"]);
        Running::new(command.envs(variables.iter().copied())).end().await
    };
    let at_gateway = |token| [("ANTHROPIC_BASE_URL", &*url), ("ANTHROPIC_AUTH_TOKEN", token)];
    run(&at_gateway("of-the-gateway"), "anthropic/a").await.ok();
    assert_eq!(world.model.request(0).await.headers["authorization"], "Bearer of-the-gateway");
    run(&[("OPENAI_BASE_URL", &format!("{url}/v1")), ("TOWLINE_OPENAI_API", "Responses")], "openai/b").await.ok();
    assert_eq!(world.model.request(1).await.path, "/v1/responses");

    run(&at_gateway("sk-ant-oat01-secret"), "anthropic/a").await.exits(1).notes(&["Claude subscription"]);
    world.run(&["login", "Anthropic"]).await.exits(1).notes(&["ANTHROPIC_API_KEY"]);
    assert_eq!(world.model.answered(), 2);
}

#[tokio::test]
async fn a_chatgpt_plan_serves_the_owner_alone_from_login_to_logout() {
    let mut world = world_without_keys().await;
    let openai = ChatGpt::start(&world.model).await;
    world.variables.push(openai.env());
    world.run(&["login", "openai", "--status"]).await.exits(1).notes(&["no one is signed in"]);
    world.run(&["run", "--empty", "go"]).await.exits(1).notes(&["towline login openai"]);

    let mut login = world.spawn(&["login", "OpenAI", "--no-open"]);
    let back = openai.approve(login.until("http").await.trim()).await;
    assert_eq!(openai.visit(&back.replace("state=", "state=other")).await, 400);
    assert_eq!(openai.visit(&back).await, 200);
    login.end().await.ok().prints(&["chatgpt/scripted\n"]).notes(&["ada@example.com", "Manage usage"]);

    // After a restart, and with a token that OpenAI has stopped taking.
    world.run(&["serve", "--stop"]).await.ok();
    openai.expire_access_tokens();
    world.model.script(Reply::new().bash("env"));
    let ran = world.run(&["run", "--empty", "go"]).await.ok();
    assert_eq!((world.model.answered(), openai.renewals()), (2, 1));
    let mut seen = ran.out + &ran.err + &world.model.request(1).await.body.to_string();
    for file in ["store.sqlite", "store.sqlite-wal", "server.log"] {
        seen += &String::from_utf8_lossy(&fs::read(world.outside("data").join(file)).unwrap());
    }
    assert!(seen.contains("PATH=") && !seen.contains(ChatGpt::TOKEN_MARK));

    let token = world.run(&["account", "add", "Bob", "--host", "--model", "*"]).await.ok().out;
    for args in [&["run", "--empty", "--model", "chatgpt/scripted", "go"][..], &["logout", "openai"]] {
        Running::new(world.command(args).env("TOWLINE_TOKEN", &token)).end().await.exits(1).notes(&["owner"]);
    }
    let as_guest = ["run", "--empty", "--agent", "codex", "--model", "chatgpt/scripted", "go"];
    world.run(&as_guest).await.exits(1).notes(&["only the built-in agent"]);

    let limit = r#"{"error": {"code": "subscription_sharing_usage_limit_exceeded", "message": "Limit"}}"#;
    world.model.script(Reply::status(429).body(limit));
    let failed = world.run(&["run", "--empty", "go"]).await.exits(1);
    assert!((failed.out + &failed.err).contains("https://chatgpt.com/settings/usage"));
    assert_eq!(world.model.answered(), 3);

    world.run(&["logout", "openai"]).await.ok().notes(&["Signed out of ChatGPT"]);
    assert_eq!(openai.live_sessions(), 0);
    world.run(&["run", "--empty", "--model", "chatgpt/scripted", "go"]).await.exits(1).notes(&["towline login"]);
}
