//! Keeping to GitHub's rate limit.

use std::time::Duration;

use towline_client::wire::api::{AgentId, Delivery, Message};
use towline_testkit::{GitFault, GitHub, until};

use super::{TOKEN, agent, private};
use crate::rig::{Rig, assert_says, soon};

/// What a `towline send` that is refused prints.
async fn refused_send(rig: &Rig, id: AgentId) -> String {
    let mut send = tokio::process::Command::from(rig.server.command());
    let output = soon(send.args(["send", &id.to_string(), "true"]).output()).await.unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[tokio::test]
async fn each_send_asks_conditionally_and_none_asks_until_the_limit_is_reset() {
    let (github, rig) = private().await;
    rig.set_github_token(TOKEN).await.unwrap();
    let (id, _) = agent(&rig, None).await;
    let message = Message::new("true", Delivery::Queue);
    github.limit_rate(1, Duration::from_secs(600));
    for _ in 0..3 {
        rig.send(id, &message).await.unwrap();
    }
    assert_eq!(github.take_api_statuses(), [200, 304, 304, 304]);

    github.answer_api_with(Some((429, vec![("retry-after", "1")])));
    github.limit_rate(100, Duration::from_secs(600));
    rig.send(id, &message).await.unwrap_err();
    github.answer_api_with(None);
    until("the pause to end", async || rig.send(id, &message).await.ok()).await;
    assert_eq!(github.take_api_statuses(), [429, 304]);

    github.limit_rate(0, Duration::from_secs(600));
    assert_says(refused_send(&rig, id).await, &["rate limit", "try again in"]);
    let answer = rig.request(&format!("POST /api/agents/{id}/messages")).json(&message).send().await.unwrap();
    let wait: u64 = answer.headers()["retry-after"].to_str().unwrap().parse().unwrap();
    assert!(answer.status() == 503 && (1..=600).contains(&wait), "{answer:?}");
    assert_eq!(github.take_api_statuses(), [403]);
}

#[tokio::test]
async fn a_limit_that_git_meets_with_no_token_is_kept_to() {
    let github = GitHub::start().await;
    let rig = Rig::with(github.env()).await;
    let (id, _) = agent(&rig, None).await;
    // Only once, so another try would succeed.
    github.fail_git(&[GitFault::Status(429)]);
    for _ in 0..2 {
        assert_says(refused_send(&rig, id).await, &["rate limit", "try again in"]);
    }
}
