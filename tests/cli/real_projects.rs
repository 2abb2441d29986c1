//! With no network, flag or file, a project's tests pass in the sandbox, and fail once the agent breaks the code.
//!
//! `tests/projects/install FOLDER` makes the projects, and `TOWLINE_TEST_PROJECTS` names that folder.

use std::env;
use std::path::PathBuf;

use futures_util::StreamExt;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

use crate::world::{PATIENCE, World};

fn top() -> String {
    env::var("TOWLINE_TEST_PROJECTS").expect("run tests/projects/install, and set TOWLINE_TEST_PROJECTS")
}

fn on_path(program: &str) -> String {
    let folder = env::split_paths(&env::var_os("PATH").unwrap()).find(|folder| folder.join(program).is_file());
    folder.unwrap_or_else(|| panic!("{program} is not on PATH")).display().to_string()
}

/// A user whose `PATH` has `path` and the system's, and an idle agent on their project.
async fn agent_on(project: &str, path: &str, variables: &[(&str, String)]) -> (World, String) {
    let mut world = World::new().await;
    world.variables = variables.iter().map(|(name, value)| (name.to_string(), value.clone())).collect();
    world.variables.push(("PATH".into(), format!("{path}:/usr/bin:/bin")));
    let start = ["start", "--model", "shell", "--network", "none", "true"];
    let id = world.run_in(&format!("{}/{project}", top()), &start).await.ok().out.trim().to_owned();
    world.run(&["attach", &id]).await.ok();
    (world, id)
}

async fn check(project: &str, world: &World, id: &str, command: &str) {
    let at_home = format!("cd {}/{project}; {command}", top());
    world.sh(&at_home);
    world.in_sandbox(id, command).await.ok();
    assert_eq!(world.run(&["diff", id]).await.ok().out, "");
    // Longer, since Python goes by a file's size and its time in seconds.
    world.in_sandbox(id, "sed -i 's/a + b/a  -  b/' src/add.*").await.ok();
    for script in [command, &at_home] {
        let broken = world.in_sandbox(id, script).await;
        assert!(broken.code != Some(0) && format!("{broken:?}").to_lowercase().contains("fail"), "{broken:#?}");
    }
    world.run(&["diff", id, "--stat"]).await.ok().prints(&["src/add.", "1 file"]);
}

#[tokio::test]
#[ignore = "needs tests/projects/install"]
async fn pip_with_an_editable_install() {
    let (world, id) = agent_on("pip", "/usr/bin", &[]).await;
    world.in_sandbox(&id, "pytest -q; pip uninstall --yes iniconfig; ! python -c 'import iniconfig'").await.ok();
    world.run(&["rewind", &id, "0"]).await.ok();
    check("pip", &world, &id, ". venv/bin/activate; pytest -q").await;
}

#[tokio::test]
#[ignore = "needs tests/projects/install"]
async fn uv() {
    let (world, id) = agent_on("uv", &format!("{}/tools/bin", top()), &[]).await;
    check("uv", &world, &id, "uv run pytest -q").await;
}

fn nvm() -> (String, [(&'static str, String); 1]) {
    (format!("{}/nvm/versions/node/v26/bin", top()), [("NVM_DIR", format!("{}/nvm", top()))])
}

#[tokio::test]
#[ignore = "needs tests/projects/install"]
async fn npm_with_node_from_nvm() {
    let (path, variables) = nvm();
    let (world, id) = agent_on("npm", &path, &variables).await;
    check("npm", &world, &id, "npm test").await;
    world
        .in_sandbox(&id, "npm uninstall --offline --no-audit uvu; test ! -e node_modules/uvu; rm -r node_modules")
        .await
        .ok();
}

#[tokio::test]
#[ignore = "needs tests/projects/install"]
async fn pnpm_workspaces_with_node_from_mise() {
    let variables = [("MISE_DATA_DIR", format!("{}/mise", top())), ("MISE_TRUSTED_CONFIG_PATHS", top())];
    let (world, id) = agent_on("pnpm", &format!("{0}/mise/shims:{0}/tools/bin", top()), &variables).await;
    check("pnpm", &world, &id, "pnpm test").await;
    world.in_sandbox(&id, "git mv app renamed").await.ok();
}

#[tokio::test]
#[ignore = "needs tests/projects/install"]
async fn cargo() {
    let home =
        |variable, name| env::var_os(variable).map_or_else(|| env::home_dir().unwrap().join(name), PathBuf::from);
    let variables = [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")];
    let variables = variables.map(|(variable, name)| (variable, home(variable, name).display().to_string()));
    let (world, id) = agent_on("cargo", &on_path("cargo"), &variables).await;
    check("cargo", &world, &id, "cargo test --offline --target-dir target").await;
}

#[tokio::test]
#[ignore = "needs tests/projects/install"]
async fn go_with_a_vendor_folder() {
    let (world, id) = agent_on("go", &on_path("go"), &[]).await;
    check("go", &world, &id, "CGO_ENABLED=0 go test -vet=off ./...").await;
}

#[tokio::test]
#[ignore = "needs tests/projects/install"]
async fn vite_starts_and_reloads_through_forward() {
    let (path, variables) = nvm();
    let (world, id) = agent_on("npm", &path, &variables).await;
    let mut vite = world.spawn(&["exec", &id, "--", "npx", "vite", "--port", "5173"]);
    vite.until("Local").await;
    let mut forward = world.spawn(&["forward", &id, "5173"]);
    let url = forward.until("http://").await;
    let url = url.trim().trim_end_matches('/');
    let page = world.sh(&format!("curl --silent --fail --noproxy '*' {url}/ {url}/src/add.js"));
    assert!(page.contains("/@vite/client") && page.contains("a + b"), "{page}");

    let mut request = url.replace("http://", "ws://").into_client_request().unwrap();
    request.headers_mut().insert("sec-websocket-protocol", "vite-hmr".parse().unwrap());
    let (mut socket, _) = tokio_tungstenite::connect_async(request).await.unwrap();
    let mut next = async || tokio::time::timeout(PATIENCE, socket.next()).await.unwrap().unwrap().unwrap().to_string();
    assert!(next().await.contains("connected"));
    world.in_sandbox(&id, "echo '// more' >>src/add.js").await.ok();
    assert!(next().await.contains("full-reload"));
}
