//! Lists, searches, the account's event stream and notifications, on PostgreSQL and from the other replica.

use std::time::Duration;

use futures_util::StreamExt;
use towline_client::wire::api::{ExecRequest, Status};
use towline_client::{AccountEvent, Listing};
use towline_testkit::until;

use crate::Pair;
use crate::rig::soon;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn either_replica_lists_searches_and_follows_the_others_agents() {
    let pair = Pair::on(None).await;
    let told = pair.servers[0].data().join("told");
    for server in &pair.servers {
        std::fs::write(server.data().join("settings.toml"), format!("notify = 'cat >> {}'", told.display())).unwrap();
    }
    let (owner, other) = (pair.user(0), pair.user(1));
    let id = owner.shell("echo Haystack needle > a").await;
    let mut events = other.account_events().await.unwrap();
    let renamed = other.rename(id, "Renamed").await.unwrap();
    while soon(events.next()).await.unwrap().unwrap() != AccountEvent::Agent(renamed.clone()) {}

    let listing = Listing::default().search("renamed NEED").status(Status::Completed).needing_attention();
    assert_eq!(other.agents(&listing.prefix(&id.to_string()[..10])).await.unwrap().agents, [renamed]);
    assert_eq!(other.agents(&Listing::default().repository("/none")).await.unwrap().agents, []);
    assert_eq!(other.exec(id, &ExecRequest::script("cat a")).await.unwrap().stdout, "Haystack needle\n");
    owner.queue(id, "rm a").await;
    assert_eq!(other.result(id, Duration::from_secs(60)).await.unwrap().agent.changes.unwrap().files, 0);
    until("both turns to be told", async || (std::fs::read_to_string(&told).ok()?.lines().count() == 2).then_some(()))
        .await;
    owner.erase(id).await.unwrap();
    while soon(events.next()).await.unwrap().unwrap() != AccountEvent::Erased(id) {}
}
