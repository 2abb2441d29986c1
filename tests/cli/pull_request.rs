//! `pr`, and the agent's own tool.

use serde_json::{Value, json};
use towline_testkit::{GitHub, Reply};

use crate::world::{Running, World};

#[tokio::test]
async fn a_pull_request_is_opened_updated_and_shown() {
    let mut world = World::new().await;
    let github = GitHub::start().await;
    world.variables = github.env();
    let ran = world.run(&["run", "--repository", "acme/shop", "--model", "shell", "echo more >> README"]).await;
    ran.ok().notes(&["towline pr "]);
    let id = world.only_agent().await["id"].as_str().unwrap().to_owned();
    world.run(&["pr", &id]).await.exits(1).notes(&["towline account github"]);
    world.pipe("ghp_example", &["account", "github"]).await.ok();
    world.run(&["pr", &id, "--show"]).await.exits(1).notes(&["no pull request"]);

    let opened =
        world.pipe("- one\r\n", &["pr", &id, "--title", " More ", "--body", "-", "--draft", "--base", "feature"]).await;
    let url =
        opened.ok().notes(&["Opened #1 More · draft · towline/", "→ feature"]).prints(&["/acme/shop/pull/1\n"]).out;
    assert_eq!(github.pull_requests()[0]["body"], "- one\n");
    assert!(github.git(&["show", &format!("towline/{}:README", &id[..8])]).await.contains("more"));

    assert_eq!(world.run(&["pr", &id, "--body", "- two"]).await.ok().notes(&["Updated #1 More"]).out, url);
    assert_eq!(github.pull_requests()[0]["body"], "- two");
    github.merge_pull_request(1).await;
    let shown: Value = serde_json::from_str(&world.run(&["pr", &id, "--show", "--json"]).await.ok().out).unwrap();
    assert_eq!((&shown["state"], github.pull_requests().len()), (&json!("merged"), 1));

    let local = world.agent_after("true").await;
    world.run(&["pr", &local]).await.exits(1).notes(&["GitHub"]);
}

#[tokio::test]
async fn an_account_that_is_granted_the_repository_publishes_through_the_app() {
    let mut world = World::new().await;
    let github = GitHub::start().await;
    world.variables = [github.env(), github.app_env()].concat();
    github.require_token(Some("nobody-has-it"));
    github.install_app(&[("contents", "write"), ("pull_requests", "write")]);
    // Only the owner's work hands a background server its key.
    world.agent_after("true").await;
    let run_granted = async |pattern: &str| {
        let token = world
            .run(&["account", "add", pattern, "--host", "--model", "openai/*", "--repository", pattern])
            .await
            .ok()
            .out;
        Running::new(world.command(&["run", "--repository", "acme/shop", "go"]).env("TOWLINE_TOKEN", token)).end().await
    };
    run_granted("acme/other").await.exits(1).notes(&["GitHub"]);
    world
        .model
        .script(Reply::new().bash("echo more >> README").tool("pull_request", json!({"title": "More", "body": "Why"})));
    run_granted("acme/*").await.ok().prints(&["✓ pull request: More", "\n  Opened http"]);
    assert_eq!(github.pull_requests()[0]["title"], "More");
}
