//! Knowing which agent needs you: attention, the size of the work, filters, search, and the account's event stream.

use futures_util::{StreamExt, TryStreamExt};
use serde_json::json;
use towline_client::wire::api::{AgentId, Attention, Changes, Delivered, FailureReason, Fork, Rewind, Status};
use towline_client::{AccountEvent, Listing};
use towline_testkit::{GitHub, Reply};

use crate::rig::{Rig, User, assert_says, refusal, soon};

async fn listed(user: &User, listing: Listing) -> Vec<AgentId> {
    user.agents(&listing).await.unwrap().agents.iter().map(|agent| agent.id).collect()
}

async fn found(user: &User, words: &str) -> Vec<AgentId> {
    listed(user, Listing::default().search(words)).await
}

#[tokio::test]
async fn an_agent_wants_attention_until_its_latest_turn_is_seen_and_a_question_until_it_is_answered() {
    let mut rig = Rig::new().await;
    let done = rig.shell("true").await;
    rig.model.script(Reply::status(400));
    let failed = rig.begin(json!({"task": "task"})).await;
    rig.fails(failed, FailureReason::Model).await;
    rig.model.script(Reply::new().tool("ask", json!({"question": "Which port?"})));
    let asking = rig.finish(json!({"task": "task"})).await;
    let (stopped, _gate) = rig.busy_agent().await;
    assert_eq!(rig.stop(stopped).await.unwrap().attention, None);
    rig.server.kill();
    rig.restart().await;

    let needy = rig.agents(&Listing::default().needing_attention()).await.unwrap().agents;
    let reasons: Vec<_> = needy.iter().map(|agent| (agent.id, agent.attention.unwrap())).collect();
    assert_eq!(reasons, [(asking, Attention::Question), (failed, Attention::Failure), (done, Attention::Unseen)]);
    rig.sh(done, "true").await;
    for agent in &needy {
        rig.mark_seen(agent).await.unwrap();
    }
    assert_eq!(listed(&rig, Listing::default().needing_attention()).await, [asking, done]);
    let later = rig.agent(done).await.unwrap();
    assert!(later.updated_at > needy[2].updated_at);
    let seen = rig.mark_seen(&later).await.unwrap();
    assert_eq!((seen.attention, seen.updated_at), (None, later.updated_at));
}

#[tokio::test]
async fn the_size_of_the_work_and_whether_it_is_applied_follow_turns_rewinds_and_forks() {
    let rig = Rig::new().await;
    let id = rig.shell("seq 3 > a; seq 2 > b").await;
    let first = rig.agent(id).await.unwrap();
    assert_eq!((first.changes, first.delivered), (Some(Changes { files: 2, added: 5, removed: 0 }), None));
    let versions = rig.versions(id).await.unwrap().try_collect::<Vec<_>>().await.unwrap().concat();
    let versions = String::from_utf8(versions).unwrap();
    rig.mark_applied(id, versions.trim_end_matches('\0').rsplit(' ').next().unwrap()).await.unwrap();
    let applied = rig.agent(id).await.unwrap();
    assert_eq!((applied.delivered, applied.attention), (Some(Delivered::Applied), None));

    rig.sh(id, "touch /tmp/no-work").await;
    assert_eq!(rig.agent(id).await.unwrap().delivered, Some(Delivered::Applied));
    rig.sh(id, "rm b").await;
    let more = rig.agent(id).await.unwrap();
    assert_eq!((more.changes, more.delivered), (Some(Changes { files: 1, added: 3, removed: 0 }), None));
    let fork = rig.fork(id, &Fork::default().at(first.checkpoint.unwrap())).await.unwrap();
    assert_eq!((fork.changes, fork.delivered, fork.attention), (first.changes, None, None));
    let back = rig.rewind(id, &Rewind::to(first.checkpoint.unwrap())).await.unwrap();
    assert_eq!((back.changes, back.delivered), (first.changes, Some(Delivered::Applied)));
    assert_eq!(rig.rewind(id, &Rewind::to(0)).await.unwrap().changes, Some(Changes::default()));
    // That of the last step, which was not counted when it was made.
    assert_eq!(rig.rewind(id, &Rewind::to(more.checkpoint.unwrap() - 1)).await.unwrap().changes, more.changes);
}

#[tokio::test]
async fn work_is_pushed_by_a_pull_request_or_by_the_agents_own_git() {
    let github = GitHub::start().await;
    github.require_token(Some("ghp_secret"));
    let rig = Rig::with(github.env()).await;
    rig.set_github_token("ghp_secret").await.unwrap();
    let id = rig.finish(json!({"task": "echo work > NEW", "model": "shell", "repository": "acme/shop"})).await;
    let delivered = async || rig.agent(id).await.unwrap().delivered;
    rig.rename(id, "A better title").await.unwrap();
    assert_eq!(rig.open_pull_request(id, &Default::default()).await.unwrap().0.title, "A better title");
    assert_eq!(delivered().await, Some(Delivered::Pushed));
    rig.sh(id, "echo more >> NEW; git commit -qam more").await;
    assert_eq!(delivered().await, None);
    rig.sh(id, "git push").await;
    assert_eq!(delivered().await, Some(Delivered::Pushed));
    for name in ["acme/shop", " Acme/Shop.git", "https://github.com/acme/shop/"] {
        assert_eq!(listed(&rig, Listing::default().repository(name)).await, [id]);
    }
}

#[tokio::test]
async fn filters_combine_and_page_and_archived_agents_return_with_work() {
    let rig = Rig::new().await;
    let upload = async |from| rig.begin(json!({"task": "task", "upload": true, "uploadedFrom": from})).await;
    let (one, two, three) = (upload("/src/One").await, upload("/src/two").await, upload("/src/One/").await);
    let idle = rig.shell("true").await;
    assert_eq!(listed(&rig, Listing::default().repository("/src/One")).await, [three, one]);
    assert_eq!(listed(&rig, Listing::default().repository("/src/one")).await, []);
    assert_eq!(listed(&rig, Listing::default().repository("/src/two").status(Status::Completed)).await, []);
    let both = Listing::default().status(Status::Completed).status(Status::Starting).limit(3);
    let next = rig.agents(&both).await.unwrap().next.unwrap();
    assert_eq!(listed(&rig, both.clone()).await, [idle, three, two]);
    assert_eq!(listed(&rig, both.after(next)).await, [one]);

    let (_, refused) = rig.http(&format!("PATCH /api/agents/{one}"), json!({"archived": true, "title": "new"})).await;
    assert_says(refused, &["at work"]);
    assert_eq!(rig.agent(one).await.unwrap().title, "task");
    assert_eq!(rig.set_archived(idle, true).await.unwrap().attention, None);
    assert_eq!(listed(&rig, Listing::default()).await, [three, two, one]);
    assert_eq!(listed(&rig, Listing::default().only_archived()).await, [idle]);
    assert_eq!(listed(&rig, Listing::default().prefix(&idle.to_string()[..11])).await, [idle]);
    rig.sh(idle, "true").await;
    assert_eq!(listed(&rig, Listing::default().only_archived()).await, []);

    for (query, cause) in
        [("status=done", "cancelled"), ("q=%3F", "letters"), ("archived=2", "any"), ("state=1", "status")]
    {
        assert_says(rig.refused(&format!("GET /api/agents?{query}"), "").await, &["400", cause]);
    }
    assert_says(refusal(rig.rename(idle, " ").await), &["title"]);
}

#[tokio::test]
async fn idle_forks_leave_no_indexing_to_the_next_search() {
    let mut rig = Rig::new().await;
    let fork = rig.fork(rig.shell("true").await, &Fork::default()).await.unwrap().id;
    rig.server.kill();
    let url = format!("sqlite://{}", rig.server.data().join("store.sqlite").display());
    let mut store = <sqlx::SqliteConnection as sqlx::Connection>::connect(&url).await.unwrap();
    let unindexed = sqlx::query_scalar::<_, i64>("SELECT unindexed FROM agents WHERE id = $1").bind(fork.to_string());
    assert_eq!(unindexed.fetch_one(&mut store).await.unwrap(), 0);
}

#[tokio::test]
async fn a_search_finds_titles_and_messages_as_they_now_are_and_only_the_accounts_own() {
    let rig = Rig::new().await;
    rig.model.script(Reply::new().text("The Tokenizer drops ÄÖ."));
    let parser = rig.finish(json!({"task": "Fix parse_csv\nfor \u{0} 100% of rows", "title": "Old name"})).await;
    let (busy, _gate) = rig.busy_agent().await;
    let message = rig.queue(busy, "then the parser").await;
    assert_eq!(found(&rig, "PARS").await, [busy, parser]);
    assert_eq!(found(&rig, " token äö, old 100%").await, [parser]);
    assert_eq!(found(&rig, "working").await, [busy]);
    assert_eq!(found(&rig, "working csv").await, []);

    rig.stop(busy).await.unwrap();
    assert_eq!(found(&rig, "parser").await, [busy]);
    rig.withdraw(busy, message).await.unwrap();
    rig.rename(parser, "Fresh name").await.unwrap();
    assert_eq!(found(&rig, "pars fresh").await, [parser]);
    assert_eq!([found(&rig, "old").await, found(&rig, "parser").await], [[], []]);
    let fork = rig.fork(parser, &Fork::default()).await.unwrap().id;
    rig.erase(parser).await.unwrap();
    assert_eq!(found(&rig, "tokenizer fresh").await, [fork]);
    assert_eq!(found(&rig.account("other", json!({})).await, "tokenizer").await, []);

    // So many words begin alike that the search goes by the agents, and not by the words.
    let many: String = (0..400).map(|number| format!("common{number} ")).collect();
    let common = rig.finish(json!({"task": format!("echo {many}"), "model": "shell"})).await;
    assert_eq!([found(&rig, "common").await, found(&rig, "common common399").await], [[common], [common]]);
}

#[tokio::test]
async fn one_stream_follows_all_of_an_accounts_agents_and_no_others() {
    let rig = Rig::new().await;
    let other = rig.account("other", json!({})).await;
    let mut others = other.account_events().await.unwrap();
    let mut events = rig.account_events().await.unwrap();
    let mut until =
        async |is_it: &dyn Fn(&AccountEvent) -> bool| while !is_it(&soon(events.next()).await.unwrap().unwrap()) {};
    let id = rig.shell("touch a").await;
    let done = AccountEvent::Agent(rig.agent(id).await.unwrap());
    until(&|event| *event == done).await;
    let renamed = AccountEvent::Agent(rig.rename(id, "new").await.unwrap());
    until(&|event| *event == renamed).await;
    let fork = AccountEvent::Agent(rig.fork(id, &Fork::default()).await.unwrap());
    until(&|event| *event == fork).await;
    rig.erase(id).await.unwrap();
    until(&|event| *event == AccountEvent::Erased(id)).await;

    let (_, accounts) = rig.http("GET /api/accounts", "").await;
    let account = accounts["accounts"].as_array().unwrap().iter().find(|account| account["name"] == "other").unwrap();
    rig.http(&format!("DELETE /api/accounts/{}", account["id"].as_str().unwrap()), "").await;
    assert!(soon(others.next()).await.is_none());
}
