//! Where an agent's files come from, and the check that its account still reaches them.

use std::path::Path;

use futures_util::stream;
use serde_json::json;
use towline_client::Listing;
use towline_client::wire::api::{Delivery, Edit, FailureReason, Message, Status};
use towline_testkit::{GitHub, Reply};

use crate::rig::{Inside, Rig, assert_says, failure, refusal};

const TOKEN: &str = "ghp_first_secret";

fn in_folder(folder: &Path, script: &str) -> Vec<u8> {
    let mut shell = std::process::Command::new("sh");
    shell.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("GIT_CONFIG_NOSYSTEM", "1");
    let output = shell.args(["-ec", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

fn repository() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let commit = "git -c user.name=Test -c user.email=test@example.com commit -qm first";
    in_folder(folder.path(), &format!("git init -q; echo hello > README; git add .; {commit}; echo x > uncommitted"));
    folder
}

#[tokio::test]
async fn a_private_repository_is_cloned_on_a_branch_of_its_own_and_the_token_stays_outside() {
    let github = GitHub::start().await;
    github.require_token(Some(TOKEN));
    let rig = Rig::with(github.env()).await;
    let task = "git branch --show-current; git log --format=%s; ls";
    let start = json!({"task": task, "model": "shell", "repository": "acme/shop", "ref": "feature"});
    assert_says(rig.refused("POST /api/agents", &start).await, &["403 github-sign-in-required", "token"]);
    rig.set_github_token(TOKEN).await.unwrap();
    let id = rig.finish(start.clone()).await;
    assert_eq!(rig.results(id).await, [format!("towline/{:.8}\nsecond\nfirst\nFEATURE\nREADME\n", id.to_string())]);
    let inside =
        rig.sh(id, "env; cat /proc/*/environ /proc/*/cmdline; git config -l; grep -rs ghp_ . /tmp ~/.git*").await;
    assert!(
        inside.contains("core.bare") && !inside.contains(TOKEN) && !inside.to_lowercase().contains("authorization")
    );
    assert!(!rig.server.log().contains(TOKEN));

    let other = rig.account("other", json!({"host": true})).await;
    assert_says(other.refused("POST /api/agents", start).await, &["403 github-sign-in-required"]);
}

#[tokio::test]
async fn each_send_checks_the_repository_and_a_stop_an_edit_or_a_withdrawal_never_does() {
    let github = GitHub::start().await;
    let rig = Rig::with(github.env()).await;
    rig.set_github_token(TOKEN).await.unwrap();
    let _gate = rig.stall_after(Reply::new().text("Working"));
    let id = rig.begin(json!({"task": "task", "repository": "acme/shop"})).await;
    rig.says(id, "Working").await;
    let waiting = rig.queue(id, "waiting").await;
    let message = Message::new("x", Delivery::Steer);
    let rows = rig.rows(id).await.unwrap();
    for (status, headers, slug) in [
        (401, vec![], "github-sign-in-required"),
        (403, vec![], "repository-not-reachable"),
        (404, vec![], "repository-not-reachable"),
        (502, vec![], "unavailable"),
        (429, vec![], "unavailable"),
    ] {
        github.answer_api_with(Some((status, headers)));
        assert_says(refusal(rig.send(id, &message).await), &[&format!("{slug}: ")]);
        assert_says(failure(rig.attach(id).await.unwrap().enqueue("x").await), &[&format!("{slug}: ")]);
    }
    assert_eq!(rig.rows(id).await.unwrap(), rows);
    rig.edit(id, waiting, &Edit::default().text("edited")).await.unwrap();
    rig.withdraw(id, waiting).await.unwrap();
    rig.stop(id).await.unwrap();

    github.answer_api_with(None);
    github.require_token(Some("ghp_renewed"));
    // The first token is still under the rate limit.
    rig.set_github_token("ghp_lapsed").await.unwrap();
    assert_says(refusal(rig.send(id, &message).await), &["github-sign-in-required"]);
    rig.set_github_token("ghp_renewed").await.unwrap();
    rig.send(id, &message).await.unwrap();
    rig.completes(id).await;
}

#[tokio::test]
async fn a_repository_that_cannot_be_had_is_explained() {
    let github = GitHub::start().await;
    let rig = Rig::with(github.env()).await;
    let empty = tempfile::tempdir().unwrap();
    let private = format!("https://{}/acme/shop.git", github.address());
    for (repository, words) in [(json!(empty.path()), "cannot reach"), (json!(private), "TOWLINE_EGRESS_ALLOW")] {
        let said = rig.refused("POST /api/agents", json!({"task": "x", "repository": repository})).await;
        assert_says(said, &["403 repository-not-reachable", words]);
    }
    assert_eq!(rig.agents(&Listing::default()).await.unwrap().agents, []);
    let id = rig.begin(json!({"task": "x", "repository": "acme/shop", "ref": "absent"})).await;
    assert_says(rig.fails(id, FailureReason::Repository).await, &["absent"]);
    assert_says(crate::rig::failure(rig.attach(id).await), &["invalid-request", "resume"]);
}

#[tokio::test]
async fn a_clone_that_failed_is_made_again_by_a_resume() {
    let rig = Rig::new().await;
    let folder = repository();
    let id = rig.begin(json!({"task": "ls", "model": "shell", "repository": folder.path(), "ref": "later"})).await;
    rig.fails(id, FailureReason::Repository).await;
    let branched = std::process::Command::new("git").args(["branch", "later"]).current_dir(&folder).status();
    assert!(branched.unwrap().success());
    rig.resume(id).await.unwrap();
    rig.completes(id).await;
    assert_says(rig.results(id).await.concat(), &["README"]);
}

#[tokio::test]
async fn a_path_is_cloned_and_the_diff_applies_to_it() {
    let rig = Rig::new().await;
    let folder = repository();
    let task = r"ls; echo more >> README; printf '\0\1' > binary";
    let id = rig.finish(json!({"task": task, "model": "shell", "repository": folder.path()})).await;
    assert_eq!(rig.results(id).await, ["README\n"]);
    std::fs::write(folder.path().join("patch"), rig.patch(id).await).unwrap();
    assert_eq!(in_folder(folder.path(), "git apply patch; cat README binary"), b"hello\nmore\n\0\x01");

    folder.close().unwrap();
    assert_says(refusal(rig.send(id, &Message::new("x", Delivery::Queue)).await), &["repository-not-reachable"]);
}

#[tokio::test]
async fn an_agent_waits_for_its_upload_also_after_a_bad_one_and_a_restart() {
    let mut rig = Rig::new().await;
    let folder = repository();
    let id = rig.begin(json!({"task": "cat README", "model": "shell", "upload": true})).await;
    let archive = |bytes: &[u8]| stream::iter([Ok(bytes.to_vec().into())]);
    let tar = in_folder(folder.path(), "git archive --format=tar.gz HEAD");
    for bad in [&b"no archive".repeat(100), &tar[..tar.len() / 2]] {
        assert_says(refusal(rig.upload(id, archive(bad)).await), &["invalid-request"]);
    }
    rig.server.kill();
    rig.restart().await;
    assert_eq!(rig.agent(id).await.unwrap().status, Status::Starting);
    rig.upload(id, archive(&tar)).await.unwrap();
    rig.completes(id).await;
    assert_eq!((rig.results(id).await.concat(), rig.patch(id).await), ("hello\n".into(), String::new()));
    assert_says(refusal(rig.upload(id, archive(&tar)).await), &["invalid-request", "has its files"]);
    assert_eq!(rig.attach(id).await.unwrap().get("/workspace/README").await.unwrap(), "hello\n");
}

#[tokio::test]
async fn an_agent_whose_upload_never_begins_or_breaks_off_is_erased() {
    let rig = Rig::new().await;
    let folder = repository();
    let tar = in_folder(folder.path(), "git archive --format=tar HEAD");
    let start = json!({"task": "true", "model": "shell", "upload": true, "uploadWithin": 2});
    let erased = async |id| {
        while rig.agent(id).await.is_ok() {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    };
    // These two uploads are under way, and silent, until the time of a later agent has run out.
    let begin_slowly = async || {
        let id = rig.begin(start.clone()).await;
        let (end, ended) = tokio::sync::oneshot::channel::<std::io::Result<bytes::Bytes>>();
        let pieces = stream::iter([Ok(tar[..600].to_vec().into())]);
        let pieces = futures_util::StreamExt::chain(pieces, stream::once(async { ended.await.unwrap() }));
        let client = towline_client::Client::clone(&rig);
        (id, end, tokio::spawn(async move { client.upload(id, pieces).await }))
    };
    let (slow, end_slow, slow_upload) = begin_slowly().await;
    let (cut, end_cut, _) = begin_slowly().await;
    crate::rig::soon(erased(rig.begin(start.clone()).await)).await;

    end_slow.send(Ok(tar[600..].to_vec().into())).unwrap();
    slow_upload.await.unwrap().unwrap();
    assert_eq!(rig.agent(cut).await.unwrap().status, Status::Starting);
    end_cut.send(Err(std::io::ErrorKind::BrokenPipe.into())).unwrap();
    crate::rig::soon(erased(cut)).await;
    rig.completes(slow).await;

    for bad in [json!({"task": "x", "uploadWithin": 5}), json!({"task": "x", "upload": true, "uploadWithin": 601})] {
        assert_says(rig.refused("POST /api/agents", bad).await, &["uploadWithin"]);
    }
}
