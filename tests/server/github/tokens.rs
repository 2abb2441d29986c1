//! Where an account's GitHub token is kept, and where it is sent.

use serde_json::json;
use towline_testkit::GitHub;

use super::{TOKEN, agent, private};
use crate::rig::{Rig, assert_says};

/// The files of the store that have `text` in them.
fn holding(rig: &Rig, text: &str) -> Vec<&'static str> {
    let holds = |name: &&str| {
        let bytes = std::fs::read(rig.server.data().join(name)).unwrap_or_default();
        bytes.windows(text.len()).any(|window| window == text.as_bytes())
    };
    ["store.sqlite", "store.sqlite-wal"].into_iter().filter(holds).collect()
}

async fn refused_start(rig: &Rig) -> String {
    rig.refused("POST /api/agents", json!({"task": "x", "repository": "acme/shop"})).await
}

#[tokio::test]
async fn a_token_is_stored_encrypted_and_a_lost_key_is_explained() {
    let (_github, mut rig) = private().await;
    rig.set_github_token(TOKEN).await.unwrap();
    assert_eq!(holding(&rig, TOKEN), [""; 0]);
    let path = rig.server.data().join("keys");
    let keys = std::fs::read(&path).unwrap();
    let lose_key = async |rig: &mut Rig| {
        rig.server.stop();
        std::fs::remove_file(&path).unwrap();
        rig.restart().await;
        let advice = ["403 github-sign-in-required", "restore the file `keys`", "towline account github"];
        assert_says(refused_start(rig).await, &advice);
        assert_says(rig.server.log(), &["ERROR", "cannot be read"]);
    };

    lose_key(&mut rig).await;
    rig.server.stop();
    std::fs::write(&path, keys).unwrap();
    rig.restart().await;
    agent(&rig, None).await;

    lose_key(&mut rig).await;
    rig.set_github_token(TOKEN).await.unwrap();
    agent(&rig, None).await;
}

#[tokio::test]
async fn either_address_is_enough_and_a_token_stays_with_its_github() {
    let (github, elsewhere) = tokio::join!(GitHub::start(), GitHub::start());
    github.require_token(Some(TOKEN));
    // Should an address ever default to github.com again, this keeps the request on this machine.
    let proxy = format!("http://{}", elsewhere.address());
    let mut rig =
        Rig::with([("TOWLINE_GITHUB_URL", ""), ("TOWLINE_GITHUB_API_URL", ""), ("https_proxy", &proxy)]).await;
    let set = |rig: &Rig, line: String| std::fs::write(rig.server.data().join("settings.toml"), line).unwrap();
    set(&rig, format!("github_url = 'http://{}'", github.address()));
    rig.set_github_token(TOKEN).await.unwrap();
    agent(&rig, None).await;

    set(&rig, format!("github_url = 'http://{}/'", elsewhere.address()));
    rig.server.stop();
    rig.restart().await;
    assert_says(refused_start(&rig).await, &["403 github-sign-in-required", &github.address().to_string()]);
    assert_eq!(elsewhere.tokens_seen(), [""; 0]);

    set(&rig, format!("github_api_url = 'http://{}/api/v3'", github.address()));
    agent(&rig, None).await;
}

#[cfg(feature = "postgres")]
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn replicas_with_a_new_owners_token_and_new_folders_get_the_key_from_the_previous_token() {
    let github = GitHub::start().await;
    github.require_token(Some(TOKEN));
    let postgres = towline_testkit::Postgres::start();
    let variables = [github.env(), vec![("TOWLINE_DATABASE_URL".into(), postgres.url().to_string())]].concat();
    let folder = tempfile::tempdir().unwrap();
    let mut earlier = std::process::Command::new("/bin/sh");
    earlier.args(["-c", r#"echo "$1" | "$0" account github; "$0" serve --stop"#, env!("CARGO_BIN_EXE_towline"), TOKEN]);
    earlier.env_clear().envs(variables.clone()).env("TOWLINE_DATA", folder.path()).env("TOWLINE_TOKEN", "earlier");
    assert_says(String::from_utf8_lossy(&earlier.output().unwrap().stderr), &["Saved", "stopped"]);

    let rig = Rig::with(variables.clone()).await;
    assert_says(refused_start(&rig).await, &["403 github-sign-in-required", "TOWLINE_PREVIOUS_TOKEN"]);
    assert_says(rig.server.log(), &["ERROR", "TOWLINE_PREVIOUS_TOKEN"]);
    drop(rig);
    drop(Rig::with(variables.iter().cloned().chain([("TOWLINE_PREVIOUS_TOKEN".into(), "earlier".into())])).await);

    let rig = Rig::with(variables).await;
    let (id, _) = agent(&rig, None).await;
    let rewrite = "git add . && git commit -qm a && git push -q && git commit -q --amend -m b && git push -f";
    assert_says(rig.sh(id, rewrite).await, &["forced update"]);
}
