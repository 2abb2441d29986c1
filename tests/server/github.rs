//! An agent's `origin` and its pull request, with a personal token and with an App.

mod limits;
mod tokens;

use std::time::Duration;

use serde_json::json;
use towline_client::wire::api::{AgentId, NewPullRequest};
use towline_testkit::{GitHub, Reply};

use crate::rig::{Rig, User, assert_says, refusal};

const TOKEN: &str = "ghp_personal_secret";
const PERMISSIONS: [(&str, &str); 3] = [("contents", "write"), ("pull_requests", "write"), ("metadata", "read")];

/// A private repository, and a server that can be its App.
async fn private() -> (GitHub, Rig) {
    let github = GitHub::start().await;
    github.require_token(Some(TOKEN));
    let rig = Rig::with(github.env().into_iter().chain(github.app_env())).await;
    (github, rig)
}

/// An idle `shell` agent with an uncommitted file, and its branch.
async fn agent(user: &User, reference: Option<&str>) -> (AgentId, String) {
    let mut start = json!({"task": "echo work > NEW", "model": "shell", "repository": "acme/shop", "network": "none"});
    start["title"] = json!("Don't $(panic)");
    if let Some(reference) = reference {
        start["ref"] = json!(reference);
    }
    let id = user.finish(start).await;
    (id, format!("towline/{:.8}", id.to_string()))
}

/// Git shows every header that it sends and gets.
async fn assert_no_token_inside(user: &User, id: AgentId, github: &GitHub) {
    let look = "GIT_TRACE_CURL=1 GIT_TRACE_REDACT=0 git fetch origin; env; git config -l; cat /proc/*/environ .git/*";
    let seen = user.sh(id, look).await;
    assert_says(&seen, &["200 OK", "remote.origin.url"]);
    assert!(!seen.to_lowercase().contains("authorization"), "{seen}");
    assert!(github.tokens_seen().iter().all(|token| !seen.contains(token)), "{seen}");
}

#[tokio::test]
async fn origin_fetches_any_branch_and_takes_only_the_agents_own_with_the_current_token() {
    let (github, rig) = private().await;
    rig.set_github_token(TOKEN).await.unwrap();
    let (id, branch) = agent(&rig, None).await;
    assert_eq!(rig.sh(id, "git fetch -q origin feature && git show FETCH_HEAD:FEATURE").await, "more\n");
    rig.sh(id, "git add . && git commit -qm work && git tag v2").await;
    let before = github.git(&["show-ref"]).await;
    for refs in ["HEAD:main", "HEAD:refs/heads/towline/other", ":feature", "v2", "HEAD HEAD:main"] {
        assert_says(rig.sh(id, &format!("git push origin {refs}")).await, &["rejected", &format!("only {branch}")]);
    }
    assert_eq!(github.git(&["show-ref"]).await, before);

    github.require_token(Some("ghp_renewed"));
    rig.set_github_token("ghp_renewed").await.unwrap();
    rig.sh(id, "git push").await;
    assert_eq!(github.git(&["show", &format!("{branch}:NEW")]).await, "work");
    assert_no_token_inside(&rig, id, &github).await;
}

#[tokio::test]
async fn a_pull_request_is_opened_updated_and_followed_by_another_also_from_a_parked_agent() {
    let (github, mut rig) = private().await;
    rig.set_github_token(TOKEN).await.unwrap();
    let (id, branch) = agent(&rig, Some("feature")).await;
    assert_says(refusal(rig.pull_request(id).await), &["not-found"]);
    rig.server.stop();
    rig.restart().await;
    let route = format!("POST /api/agents/{id}/pull-request");
    let (status, opened) = rig.http(&route, json!({"draft": true})).await;
    let expected = json!({
        "number": 1, "url": github.pull_requests()[0]["html_url"], "title": "Don't $(panic)",
        "state": "open", "draft": true, "branch": branch, "base": "feature",
    });
    assert_eq!((status, &opened["pullRequest"]), (201, &expected));
    assert_eq!(github.git(&["log", "--format=%s", &branch]).await, "Don't $(panic)\nsecond\nfirst");

    rig.sh(id, "echo more >> NEW").await;
    let (status, updated) = rig.http(&route, json!({"body": "Why"})).await;
    assert_eq!((status, &updated["pullRequest"]), (200, &expected));
    let commit = github.git(&["rev-parse", &branch]).await;
    assert_eq!(updated["pushed"], json!({"commit": commit, "commits": 1, "mergedCommits": 0, "forced": false}));
    assert_eq!(rig.http(&route, json!({})).await, (200, json!({"pullRequest": expected})));
    assert_eq!(github.pull_requests()[0]["body"], "Why");
    assert_eq!(github.git(&["show", &format!("{branch}:NEW")]).await, "work\nmore");
    assert_says(rig.patch(id).await, &["+work\n+more"]);

    github.merge_pull_request(1).await;
    assert_eq!(rig.pull_request(id).await.unwrap().state, "merged");
    assert_says(refusal(rig.open_pull_request(id, &NewPullRequest::default()).await), &["No commits between"]);
    rig.sh(id, "echo again >> NEW").await;
    let (next, is_new) = rig.open_pull_request(id, &NewPullRequest::default()).await.unwrap();
    assert_eq!((next.number, is_new), (2, true));
}

#[tokio::test]
async fn a_pull_request_that_cannot_be_opened_is_explained() {
    let github = GitHub::start().await;
    let rig = Rig::with(github.env()).await;
    let open = async |id: AgentId, body| rig.refused(&format!("POST /api/agents/{id}/pull-request"), body).await;
    assert_says(open(rig.shell("true").await, json!({})).await, &["400 invalid-request", "diff"]);
    let (id, _) = agent(&rig, None).await;
    assert_says(open(id, json!({})).await, &["403 github-sign-in-required"]);
    rig.set_github_token(TOKEN).await.unwrap();
    assert_says(open(id, json!({"title": "x".repeat(257)})).await, &["400 invalid-request", "256"]);
    github.answer_api_with(Some((502, Vec::new())));
    assert_says(open(id, json!({})).await, &["503 unavailable"]);
    assert_eq!(github.branches().await, ["feature", "main"]);
    github.answer_api_with(None);
    assert_says(open(id, json!({"base": "mian"})).await, &["400 invalid-request", "no branch mian"]);
    for undo in ["git add NEW; git commit -qm add; rm NEW", "git reset -q --hard origin/main"] {
        rig.sh(id, undo).await;
        assert_says(open(id, json!({})).await, &["400 invalid-request", "nothing to push"]);
    }
    assert_eq!(github.branches().await, ["feature", "main"]);
    rig.retire(id).await.unwrap();
    assert_says(open(id, json!({})).await, &["409 agent-retired"]);
    assert!(github.pull_requests().is_empty());
}

#[tokio::test]
async fn the_model_has_a_pull_request_tool_only_on_a_github_repository() {
    let (github, rig) = private().await;
    rig.set_github_token(TOKEN).await.unwrap();
    let call = || Reply::new().bash("echo work > NEW").tool("pull_request", json!({"title": "Add it", "body": "Why"}));
    rig.model.script(call());
    let id = rig.finish(json!({"task": "task", "repository": "acme/shop"})).await;
    let opened = rig.pull_request(id).await.unwrap();
    assert_eq!((opened.title.as_str(), opened.base.as_str()), ("Add it", "main"));
    assert_eq!(rig.model.request(1).await.tool_results()[1], format!("Opened {}", opened.url));

    rig.model.script(call());
    rig.finish(json!({"task": "task"})).await;
    let offered =
        rig.model.requests().into_iter().map(|heard| heard.body["tools"].to_string().contains("pull_request"));
    assert_eq!(offered.collect::<Vec<_>>(), [true, true, false, false]);
    assert_eq!(github.pull_requests().len(), 1);
}

#[tokio::test]
async fn the_app_serves_only_those_who_are_granted_it_and_its_tokens_are_renewed() {
    let (github, rig) = private().await;
    github.install_app(&PERMISSIONS);
    // So near its end that each use needs a new one.
    github.set_app_token_life(Duration::from_secs(600));
    let outsider = rig.account("outsider", json!({"host": true, "repositories": ["acme/other"]})).await;
    let start = json!({"task": "x", "repository": "acme/shop"});
    assert_says(outsider.refused("POST /api/agents", start).await, &["403 github-sign-in-required"]);
    assert!(github.app_tokens().is_empty());

    let member = rig.account("member", json!({"host": true, "repositories": ["acme/*"]})).await;
    let (id, branch) = agent(&member, None).await;
    github.revoke_app_tokens();
    github.set_app_token_life(Duration::from_secs(3600));
    assert_eq!(member.open_pull_request(id, &NewPullRequest::default()).await.unwrap().0.branch, branch);
    let issued = github.app_tokens().len();
    assert_no_token_inside(&member, id, &github).await;
    assert_eq!(github.app_tokens().len(), issued);
}

#[tokio::test]
async fn a_revoked_token_of_the_app_is_replaced_and_nobody_is_told_to_sign_in() {
    let (github, rig) = private().await;
    github.install_app(&PERMISSIONS);
    let (id, _) = agent(&rig, None).await;
    github.revoke_app_tokens();
    assert_eq!(rig.sh(id, "git fetch -q origin && echo fetched").await, "fetched\n");
}

#[tokio::test]
async fn a_reviewers_commit_outlives_forced_pushes_and_restarts() {
    let (github, mut rig) = private().await;
    rig.set_github_token(TOKEN).await.unwrap();
    let (id, branch) = agent(&rig, None).await;
    let new = NewPullRequest::default();
    rig.open_pull_request(id, &new).await.unwrap();
    github.push_as_reviewer(&branch, "REVIEW").await;
    rig.sh(id, "echo more > MORE; echo mine > REVIEW").await;
    let refused = refusal(rig.open_pull_request(id, &new).await);
    assert_says(&refused, &["conflict in REVIEW"]);
    assert_says(rig.sh(id, "git push -f").await, &["rejected", "someone else pushed"]);
    assert_says(rig.sh(id, refused.split_once("try again: ").expect(&refused).1).await, &["CONFLICT"]);
    assert_says(refusal(rig.open_pull_request(id, &new).await), &["REVIEW is in conflict"]);
    rig.sh(id, "echo review > REVIEW; git add REVIEW").await;
    rig.open_pull_request(id, &new).await.unwrap();

    rig.server.kill();
    rig.restart().await;
    assert_says(rig.sh(id, "git commit -q --amend -m merged && git push -f").await, &["forced update"]);
    assert_says(rig.sh(id, "git reset -q --hard HEAD~ && git push -f").await, &["rejected", "someone else pushed"]);
    assert_eq!(github.git(&["show", &format!("{branch}:REVIEW"), &format!("{branch}:MORE")]).await, "review\nmore");
}
