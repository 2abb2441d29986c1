//! Pull requests, checked against the branches that have really been pushed.

use std::collections::HashMap;

use axum::Json;
use axum::extract::Query;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::{GitHub, Shared, refusal, repository_json};

impl GitHub {
    /// Oldest first, as the API gives them: `number`, `title`, `body`, `state`, `draft`, `head.ref`, `base.ref`.
    pub fn pull_requests(&self) -> Vec<Value> {
        self.shared.script().pulls.clone()
    }

    /// Its branch stays.
    pub fn close_pull_request(&self, number: usize) {
        self.shared.script().pulls[number - 1]["state"] = "closed".into();
    }

    /// Makes a merge commit on its base. Panics if it has conflicts.
    pub async fn merge_pull_request(&self, number: usize) {
        let pull = self.pull_requests().swap_remove(number - 1);
        let [head, base] = ["head", "base"].map(|end| pull[end]["ref"].as_str().expect("it has both branches"));
        self.maintain(&format!(
            "git fetch -q ../acme/shop.git {base}; git checkout -qB {base} FETCH_HEAD; git fetch -q ../acme/shop.git {head}
             git merge -q --no-ff -m 'Merge pull request #{number}' FETCH_HEAD; git push -q ../acme/shop.git {base}
             git checkout -q main"
        ))
        .await;
        self.close_pull_request(number);
        self.shared.script().pulls[number - 1]["merged_at"] = "2025-01-01T00:00:00Z".into();
    }
}

pub(super) fn list(shared: &Shared, uri: &Uri) -> Response {
    let Query(query) = Query::<HashMap<String, String>>::try_from_uri(uri).expect("any query is a map");
    let state = query.get("state").map_or("open", String::as_str);
    let head = query.get("head").and_then(|head| head.split_once(':'));
    let mut pulls = shared.script().pulls.clone();
    pulls.retain(|pull| state == "all" || pull["state"] == state);
    pulls.retain(|pull| {
        head.is_none_or(|(user, name)| user.eq_ignore_ascii_case("acme") && pull["head"]["ref"] == name)
    });
    if query.get("direction").is_none_or(|direction| direction == "desc") {
        pulls.reverse();
    }
    pulls.truncate(query.get("per_page").and_then(|count| count.parse().ok()).unwrap_or(30));
    Json(pulls).into_response()
}

pub(super) async fn create(shared: &Shared, asked: &Value) -> Response {
    let [head, base] = ["head", "base"].map(|field| asked[field].as_str().unwrap_or_default());
    let head = head.strip_prefix("acme:").unwrap_or(head);
    if asked["title"].as_str().is_none_or(str::is_empty) {
        return invalid(json!({"field": "title", "code": "missing_field"}));
    }
    if let Some(error) = compare(shared, base, head).await {
        return invalid(error);
    }
    let repo = repository_json(shared);
    let pulls = &mut shared.script().pulls;
    if pulls.iter().any(|pull| pull["state"] == "open" && pull["head"]["ref"] == head && pull["base"]["ref"] == base) {
        return invalid(
            json!({"code": "custom", "message": format!("A pull request already exists for acme:{head}.")}),
        );
    }
    let number = pulls.len() + 1;
    let end = |branch| json!({"label": format!("acme:{branch}"), "ref": branch, "repo": repo});
    let pull = json!({
        "number": number,
        "html_url": shared.url(&format!("/acme/shop/pull/{number}")),
        "state": "open",
        "title": asked["title"],
        "body": asked["body"],
        "draft": asked["draft"] == true,
        "merged_at": null,
        "head": end(head),
        "base": end(base),
    });
    pulls.push(pull.clone());
    (StatusCode::CREATED, Json(pull)).into_response()
}

pub(super) async fn update(shared: &Shared, number: &str, asked: &Value) -> Response {
    let index = number.parse().unwrap_or(0_usize).wrapping_sub(1);
    let Some(mut pull) = shared.script().pulls.get(index).cloned() else { return refusal(404) };
    if let Some(base) = asked["base"].as_str() {
        if let Some(error) = compare(shared, base, pull["head"]["ref"].as_str().expect("it has a head")).await {
            return invalid(error);
        }
        pull["base"]["ref"] = base.into();
        pull["base"]["label"] = format!("acme:{base}").into();
    }
    for field in ["title", "body", "state"] {
        pull[field] = asked.get(field).unwrap_or(&pull[field]).clone();
    }
    shared.script().pulls[index] = pull.clone();
    Json(pull).into_response()
}

/// What is wrong with merging `head` into `base`.
async fn compare(shared: &Shared, base: &str, head: &str) -> Option<Value> {
    for (field, branch) in [("base", base), ("head", head)] {
        if shared.git(&["show-ref", "--verify", &format!("refs/heads/{branch}")]).await.is_err() {
            return Some(json!({"field": field, "code": "invalid"}));
        }
    }
    if shared.git(&["merge-base", &format!("refs/heads/{base}"), &format!("refs/heads/{head}")]).await.is_err() {
        return Some(
            json!({"code": "custom", "message": format!("The {head} branch has no history in common with {base}")}),
        );
    }
    let ahead = shared.git(&["rev-list", &format!("refs/heads/{base}..refs/heads/{head}")]).await.expect("both exist");
    ahead.is_empty().then(|| json!({"code": "custom", "message": format!("No commits between {base} and {head}")}))
}

fn invalid(mut error: Value) -> Response {
    error["resource"] = "PullRequest".into();
    (StatusCode::UNPROCESSABLE_ENTITY, Json(json!({"message": "Validation Failed", "errors": [error]}))).into_response()
}
