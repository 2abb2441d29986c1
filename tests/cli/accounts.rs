//! `account`, and commands that need no agent.

use crate::world::{Running, World};

#[tokio::test]
async fn an_account_has_its_own_agents_and_grants_until_it_is_revoked() {
    let world = World::new().await;
    world.agent_after("true").await;
    let token = world.run(&["account", "add", "Ada", "--host", "--model", "shell"]).await.ok().out;
    let as_ada = async |args: &[&str]| Running::new(world.command(args).env("TOWLINE_TOKEN", &token)).end().await;

    assert_eq!(as_ada(&["ls", "--quiet"]).await.ok().out, "");
    as_ada(&["run", "--model", "shell", "cat a.txt"]).await.ok().prints(&["  one"]);
    as_ada(&["run", "--model", "openai/scripted", "go"]).await.exits(1);
    // Not even on a server that the account's own command has started.
    world.run(&["serve", "--stop"]).await.ok();
    as_ada(&["account", "ls"]).await.exits(1).notes(&["owner"]);
    assert_eq!(world.model.answered(), 0);

    world.run(&["account", "ls"]).await.ok().prints(&["Ada"]);
    world.run(&["account", "rm", " ada "]).await.ok();
    as_ada(&["ls"]).await.exits(1).notes(&["token"]);

    world.pipe("\u{feff}ghp_example\r\n", &["account", "github"]).await.ok().notes(&["Saved"]);
    world.pipe("\n", &["account", "github"]).await.exits(1).notes(&["gh auth token"]);
}

#[tokio::test]
async fn completions_need_no_server() {
    let world = World::new().await;
    world.run(&["completions", "Bash"]).await.ok().prints(&["withdraw", "--queue"]);
    assert!(!world.outside("data").exists());
}
