//! Several shells, with different providers and toolchains, share one background server.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use towline_testkit::{Gate, Reply, ScriptedModel, until};

use crate::world::{Ran, Running, World};

/// Runs a command in a shell that has `variables` besides the world's.
async fn from_shell(world: &World, variables: &[(&str, &str)], args: &[&str]) -> Ran {
    Running::new(world.command(args).envs(variables.iter().copied())).end().await
}

async fn kill_server(world: &World) {
    let posted: serde_json::Value =
        serde_json::from_slice(&fs::read(world.outside("data/server.json")).unwrap()).unwrap();
    kill_process(Pid::from_raw(posted["pid"].as_i64().unwrap() as i32).unwrap(), Signal::KILL).unwrap();
    let lock = fs::File::open(world.outside("data/lock")).unwrap();
    until("the server to be gone", async || lock.try_lock_shared().ok()).await;
}

fn keys(model: &ScriptedModel) -> Vec<String> {
    let key = |heard: &towline_testkit::Heard| heard.headers["authorization"].to_str().unwrap().replace("Bearer ", "");
    model.requests().iter().map(key).collect()
}

#[tokio::test]
async fn another_shell_takes_no_running_agent_to_its_address_and_a_renewed_key_serves_the_next_step() {
    let world = World::new().await;
    let other = ScriptedModel::start().await;
    let other_url = format!("{}/v1", other.url());
    let other_shell = [("OPENAI_BASE_URL", &*other_url), ("OPENAI_API_KEY", "key-of-the-other-shell")];
    let gates = [Gate::new(), Gate::new()];
    world.model.script(Reply::new().text("One").pause(&gates[0]).bash("true"));
    world.model.script(Reply::new().text("Two").pause(&gates[1]).bash("true"));
    let first_key = [("OPENAI_API_KEY", "the-first-key")];
    let id = from_shell(&world, &first_key, &["start", "--empty", "the secret"]).await.ok().out.trim().to_owned();
    gates[0].reached().await;

    from_shell(&world, &[("OPENAI_API_KEY", "the-renewed-key")], &["resume", &id]).await.ok();
    from_shell(&world, &other_shell, &["run", "--empty", "unrelated"]).await.ok();
    gates[0].open();
    gates[1].reached().await;
    kill_server(&world).await;
    from_shell(&world, &other_shell, &["attach", &id]).await.ok();

    assert_eq!(keys(&world.model), ["the-first-key", "the-renewed-key", "the-renewed-key"]);
    assert_eq!(keys(&other), ["key-of-the-other-shell"]);
    assert_eq!(other.request(0).await.user_text(), "unrelated");
    for file in ["store.sqlite", "store.sqlite-wal"] {
        let stored = fs::read(world.outside("data").join(file)).unwrap();
        assert!(!String::from_utf8_lossy(&stored).contains("the-renewed-key"));
    }
}

#[tokio::test]
async fn an_agent_that_was_started_with_a_wrong_address_is_moved_by_following_the_advice() {
    let world = World::new().await;
    let wrong = ScriptedModel::start().await;
    wrong.otherwise(|_| Reply::status(404));
    let wrong_url = format!("{}/v1", wrong.url());
    let failed = from_shell(&world, &[("OPENAI_BASE_URL", &wrong_url)], &["run", "--empty", "the task"]).await.exits(1);
    let said = failed.out + &failed.err;
    let advice = said.split('`').find(|command| command.starts_with("towline resume --this-shell")).expect(&said);
    let words: Vec<_> = advice.split(' ').skip(1).collect();
    world.run(&words).await.ok();
    world.run(&["attach", words[2]]).await.ok();
    assert!(world.model.request(0).await.user_text().contains("the task"));
}

#[tokio::test]
async fn an_agent_keeps_the_toolchains_of_the_shell_that_started_it() {
    let mut world = World::new().await;
    let tools = ["one", "two"].map(|name| world.outside(name));
    tools.iter().for_each(|folder| fs::create_dir(folder).unwrap());
    world.variables.push(("TOWLINE_LEND".into(), std::env::join_paths(&tools).unwrap().into_string().unwrap()));
    let [one, two] = tools.each_ref().map(|folder| folder.to_str().unwrap());
    let path = |folder| format!("{folder}:{}", std::env::var("PATH").unwrap());

    let started = from_shell(&world, &[("PATH", &path(one))], &["start", "--empty", "--model", "shell", "true"]).await;
    let id = started.ok().out.trim().to_owned();
    world.run(&["attach", &id]).await.ok();
    kill_server(&world).await;
    from_shell(&world, &[("PATH", &path(two))], &["send", &id, "true"]).await.ok();
    let inside = world.run(&["exec", &id, "--", "printenv", "PATH"]).await.ok().out;
    assert!(inside.contains(one) && !inside.contains(two), "{inside}");
}
