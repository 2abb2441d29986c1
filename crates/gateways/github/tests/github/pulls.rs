//! The repository check, and pull requests.

use std::sync::Arc;

use serde_json::{Value, json};
use towline_github::Error;
use towline_wire::api::{NewPullRequest, PullRequest};

use crate::rig::{BRANCH, Rig, SHOP, TOKEN};

async fn open(rig: &Rig, fields: Value) -> Result<(PullRequest, bool), Error> {
    let new: NewPullRequest = serde_json::from_value(fields).unwrap();
    let base = new.base.as_deref().unwrap_or("main");
    let title = new.title.as_deref().unwrap_or("Untitled");
    rig.github.open_pull_request(&rig.site, TOKEN, SHOP, BRANCH, base, title, &new).await
}

async fn newest(rig: &Rig) -> Option<(u64, String)> {
    let found = rig.github.pull_request(&rig.site, Some(TOKEN), SHOP, BRANCH).await.unwrap();
    found.map(|pull| (pull.number, pull.state))
}

async fn pushed() -> Rig {
    let rig = Rig::with_work().await;
    rig.sh("git push origin HEAD").await.unwrap();
    rig
}

#[tokio::test]
async fn the_check_tells_refusals_from_outages() {
    let rig = Rig::new().await;
    let check = async |token, name| rig.github.repository(&rig.site, token, name).await;
    assert_eq!(check(TOKEN, "Acme/Shop").await.unwrap().default_branch, "main");
    assert!(matches!(check("lapsed", SHOP).await, Err(Error::SignInRequired(_))));
    assert!(
        matches!(check(TOKEN, "acme/other").await, Err(Error::NotReachable(words)) if words.contains("acme/other"))
    );
    for status in [403, 451] {
        rig.stand_in.answer_api_with(Some((status, vec![("x-ratelimit-remaining", "9")])));
        assert!(matches!(check(TOKEN, SHOP).await, Err(Error::NotReachable(_))), "{status}");
    }
    rig.stand_in.answer_api_with(Some((500, Vec::new())));
    assert!(matches!(check(TOKEN, SHOP).await, Err(Error::Unavailable(_))));
    let spent = vec![("x-ratelimit-remaining", "0")];
    let wait = vec![("retry-after", "60")];
    for (token, answer) in [("a", (403, spent)), ("b", (403, wait)), ("c", (429, vec![]))] {
        rig.stand_in.answer_api_with(Some(answer.clone()));
        rig.stand_in.take_api_statuses();
        for _ in 0..2 {
            assert!(matches!(check(token, SHOP).await, Err(Error::Paused { .. })), "{answer:?}");
        }
        assert_eq!(rig.stand_in.take_api_statuses(), [answer.0]);
    }
}

#[tokio::test]
async fn only_a_redirect_within_the_api_is_followed() {
    let rig = Rig::new().await;
    let elsewhere = Rig::new().await;
    let target = format!("{}/repos/{SHOP}", elsewhere.site.api_url);
    rig.stand_in.answer_api_with(Some((301, vec![("location", &target)])));
    assert!(matches!(rig.github.repository(&rig.site, TOKEN, SHOP).await, Err(Error::Unavailable(_))));
    assert!(elsewhere.stand_in.tokens_seen().is_empty());
    rig.stand_in.answer_api_with(None);
    let renamed = rig.github.repository(&rig.site, TOKEN, "acme/store").await;
    assert_eq!(renamed.unwrap().default_branch, "main");
}

#[tokio::test]
async fn the_open_one_changes_only_in_what_is_given() {
    let rig = pushed().await;
    let (first, is_new) = open(&rig, json!({"title": "Add \"work\"", "body": "Why", "draft": true})).await.unwrap();
    assert!(is_new && first.draft && first.url == format!("{}/acme/shop/pull/1", rig.site.url));
    assert_eq!([&first.title, &first.branch, &first.base], ["Add \"work\"", BRANCH, "main"]);
    assert_eq!(open(&rig, json!({})).await.unwrap(), (first.clone(), false));
    let moved = PullRequest { base: "feature".into(), ..first };
    assert_eq!(open(&rig, json!({"base": "feature"})).await.unwrap(), (moved.clone(), false));
    assert_eq!(open(&rig, json!({"title": "New"})).await.unwrap().0, PullRequest { title: "New".into(), ..moved });
    assert_eq!(rig.stand_in.pull_requests().iter().map(|pull| &pull["body"]).collect::<Vec<_>>(), ["Why"]);
}

#[tokio::test]
async fn the_newest_is_found_and_a_closed_one_is_followed_by_another() {
    let rig = pushed().await;
    let other = NewPullRequest::default();
    rig.github.open_pull_request(&rig.site, TOKEN, SHOP, "feature", "main", "Another's", &other).await.unwrap();
    assert_eq!(newest(&rig).await, None);
    for (number, state) in [(2, "closed"), (3, "merged")] {
        assert!(open(&rig, json!({})).await.unwrap().1);
        assert_eq!(newest(&rig).await, Some((number, "open".into())));
        match state {
            "merged" => rig.stand_in.merge_pull_request(number as usize).await,
            _ => rig.stand_in.close_pull_request(number as usize),
        }
        assert_eq!(newest(&rig).await, Some((number, state.into())));
    }
    let anonymous = rig.github.pull_request(&rig.site, None, SHOP, BRANCH).await;
    assert!(matches!(anonymous, Err(Error::SignInRequired(_))));
}

#[tokio::test]
async fn two_calls_at_once_open_one() {
    let rig = Arc::new(pushed().await);
    let [one, other] = [rig.clone(), rig].map(|rig| tokio::spawn(async move { open(&rig, json!({})).await.unwrap() }));
    let (one, other) = tokio::try_join!(one, other).unwrap();
    assert!(one.0 == other.0 && one.1 != other.1);
}

#[tokio::test]
async fn githubs_reason_is_passed_on() {
    let rig = Rig::with_work().await;
    rig.sh("git push origin main:refs/heads/$BRANCH").await.unwrap();
    let refused = |words: &str| Err(Error::Invalid(format!("GitHub refuses: {words}")));
    assert_eq!(open(&rig, json!({})).await, refused(&format!("No commits between main and {BRANCH}")));
    assert_eq!(open(&rig, json!({"base": "absent"})).await, refused("base: invalid"));
}
