//! That all which `scenario` stored is there, and can be used.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;
use towline_client::wire::api::{AgentId, Delivery, FailureReason, Message, NewPullRequest, Status};
use towline_testkit::{Heard, Reply};

use crate::installation::{CHECKOUT, CURRENT, Installation, succeed};
use crate::manifest::{Manifest, View, assert_keeps, get, history, requests_of};
use crate::rig::{Inside, User, assert_says, refusal};
use crate::scenario::{ANNS_GITHUB_TOKEN, CLIENT_KEY, IDEMPOTENCY_KEY, OWNERS_GITHUB_TOKEN, VOLUME_BYTES, with_volume};

/// Counts the accounts whose token is not encrypted.
pub const PLAIN_GITHUB_TOKENS: &str = "SELECT count(*) FROM accounts WHERE github_token LIKE 'ghp%'";

const SECONDS_PER_DAY: u64 = 24 * 60 * 60;

struct Checks<'a> {
    installation: &'a Installation,
    manifest: Manifest,
    owner: User,
}

/// Starts this build on a restored archive.
pub async fn assert_whole(mut installation: Installation) {
    installation.start(CURRENT).await;
    assert_turns_go_on(&installation).await;
    assert_idle_things_whole(&installation).await;
    assert_github_tokens_encrypted(&installation).await;
}

/// The release kept them as plain text. SQLite's free pages and its log count too.
async fn assert_github_tokens_encrypted(installation: &Installation) {
    assert_eq!(installation.database.run(PLAIN_GITHUB_TOKENS).await, Some(0));
    for file in std::fs::read_dir(installation.path("data")).unwrap() {
        let path = file.unwrap().path();
        let bytes = std::fs::read(&path).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains("ghp_of_"), "{} has a plain token", path.display());
    }
}

/// The agents that were at work finish with no help from a client.
pub async fn assert_turns_go_on(installation: &Installation) {
    let checks = Checks::new(installation);
    checks.interrupted_command().await;
    checks.interrupted_reply().await;
    checks.interrupted_guest().await;
    let id = checks.manifest.id("starting");
    checks.owner.completes(id).await;
    assert_eq!(checks.owner.results(id).await, ["hello\n"]);
}

pub async fn assert_idle_things_whole(installation: &Installation) {
    let checks = Checks::new(installation);
    checks.views().await;
    checks.conversations().await;
    checks.inbox().await;
    checks.guests().await;
    checks.upload().await;
    checks.github().await;
    checks.images().await;
    checks.accounts().await;
    checks.volumes().await;
    checks.things_that_are_gone().await;
    checks.container().await;
    assert_eq!(installation.model.faults(), [""; 0]);
}

impl<'a> Checks<'a> {
    fn new(installation: &'a Installation) -> Self {
        Self { installation, manifest: installation.manifest(), owner: installation.owner() }
    }

    fn account(&self, name: &str) -> User {
        self.installation.user(&self.manifest.tokens[name])
    }

    async fn file(&self, id: AgentId, path: &str) -> String {
        String::from_utf8(self.owner.attach(id).await.unwrap().get(path).await.unwrap().into()).unwrap()
    }

    /// Waits for the agent to complete, and returns its requests, of which the first must have the stored history.
    async fn goes_on(&self, name: &str) -> Vec<Heard> {
        self.owner.completes(self.manifest.id(name)).await;
        let requests = requests_of(&self.installation.model, name);
        assert_eq!(json!(history(&requests[0])), json!(self.manifest.agents[name].history), "{name}");
        requests
    }

    async fn interrupted_command(&self) {
        let id = self.manifest.id("in a command");
        let requests = self.goes_on("in a command").await;
        assert_eq!(requests.len(), 2);
        assert_says(requests[0].tool_results().concat(), &["outcome is unknown", "never started"]);
        assert_eq!(requests[1].last_user_text(), "queued");
        self.owner.send(id, &Message::new("queued", Delivery::Queue).with_key(CLIENT_KEY)).await.unwrap();
        self.owner.completes(id).await;
        assert_eq!(self.owner.conversation(id).await, ["1> [in a command] Work", "1< ok", "2> queued", "2< ok"]);
        assert_eq!(self.file(id, "/workspace/ran").await, "once\n");
    }

    async fn interrupted_reply(&self) {
        let requests = self.goes_on("in a reply").await;
        assert_eq!(requests.len(), 1);
        assert_eq!(requests[0].tool_results(), ["step\n"]);
        let conversation = self.owner.conversation(self.manifest.id("in a reply")).await;
        assert_eq!(conversation, ["1> [in a reply] Work", "1< ", "1> steered", "1< ok"]);
        assert!(requests[0].last_user_text().ends_with("steered"));
    }

    async fn interrupted_guest(&self) {
        let id = self.manifest.id("guest in a call");
        self.owner.completes(id).await;
        assert_eq!(self.owner.conversation(id).await, ["1> first", "1< done", "2> queued", "2< done"]);
        assert_says(self.owner.results(id).await.concat(), &["unknown", "shipped", "shipped"]);
        let heard = self.file(id, "/workspace/heard").await;
        assert_says(&heard, &["session/new", "\"first\"", "session/resume", "queued"]);
        assert_eq!(["session/new", "\"first\"", "queued"].map(|text| heard.matches(text).count()), [1; 3], "{heard}");
    }

    /// Statuses, transcripts, cursors, diffs and lists read as they did.
    async fn views(&self) {
        for (name, agent) in &self.manifest.agents {
            let Some(then) = &agent.view else { continue };
            let now = View::read(&self.installation.user(&agent.token), agent.id).await;
            assert_keeps(&now.agent, &then.agent, name);
            assert_keeps(&now.page, &then.page, name);
            assert_eq!(now.diff, then.diff, "{name}");
        }
        for (path, then) in &self.manifest.lists {
            assert_keeps(&get(&self.owner, path).await, then, path);
        }
        let mut stored = Vec::from_iter(self.manifest.agents.iter());
        stored.retain(|(name, agent)| agent.token == self.owner.token && *name != "erased");
        let listed = self.owner.agents(&Default::default()).await.unwrap().agents;
        assert_eq!(listed.len(), stored.len());
        assert!(stored.iter().all(|(_, agent)| listed.iter().any(|listed| listed.id == agent.id)));
    }

    async fn conversations(&self) {
        for provider in ["anthropic", "openai"] {
            let id = self.manifest.id(provider);
            let again = json!({"task": "another", "idempotencyKey": format!("{IDEMPOTENCY_KEY}-{provider}")});
            assert_eq!(self.owner.http("POST /api/agents", again).await.1["agent"]["id"], json!(id));
            self.installation.model.script(Reply::new().bash("echo $GREETING; cat said set-up"));
            self.owner.queue(id, "next").await;
            let requests = self.goes_on(provider).await;
            assert_says(requests[0].system(), &["Mind the gap."]);
            assert_says(&requests[0].body, &[r#"" I\u0000 think\n😀 ""#, "sig/+="]);
            assert_eq!(requests[1].tool_results().pop().unwrap(), "hello\nhello\nonce\n");
        }

        self.owner.queue(self.manifest.id("summarised"), "next").await;
        let requests = self.goes_on("summarised").await;
        assert_eq!(requests.len(), 1);
        assert_eq!(requests[0].tool_results(), ["NEW STEP\n"]);

        self.owner.resume(self.manifest.id("failed")).await.unwrap();
        assert_eq!(self.goes_on("failed").await[0].tool_results(), ["tried\n"]);
    }

    async fn inbox(&self) {
        let id = self.manifest.id("inbox");
        let keyed = self.owner.rows(id).await.unwrap().into_iter().find(|row| row.text() == "keyed").unwrap();
        let sent = self.owner.send(id, &Message::new("keyed", Delivery::Queue).with_key(CLIENT_KEY)).await.unwrap();
        assert_eq!((sent.message_id, sent.agent.status), (keyed.id, Status::Cancelled));
        self.owner.resume(id).await.unwrap();
        self.goes_on("inbox").await;
        let conversation = self.owner.conversation(id).await;
        assert_eq!(conversation, ["1> [inbox] Work", "1< Working", "2> keyed", "2< ok", "3> edited", "3< ok"]);
    }

    async fn guests(&self) {
        let id = self.manifest.id("guest");
        self.owner.queue(id, "second").await;
        self.owner.completes(id).await;
        assert_eq!(self.owner.conversation(id).await, ["1> first", "1< done", "2> second", "2< done"]);
        let heard = self.file(id, "/workspace/heard").await;
        assert_says(&heard, &["session/new", "first", "session/resume", "kept", "second"]);
        assert_eq!(heard.matches("first").count(), 1, "{heard}");

        let id = self.manifest.id("program");
        self.owner.resume(id).await.unwrap();
        assert_says(self.owner.fails(id, FailureReason::Other).await, &["status 3", "start 2"]);
    }

    /// The released `apply` left a record in the checkout, without which the second change to a line would conflict.
    async fn upload(&self) {
        let id = self.manifest.id("upload");
        let seen = self.owner.sh(id, "git log --format=%s; ls; cat link draft").await;
        let files = "binary\ndraft\nlink\nnotes\nnumbers\n";
        assert_eq!(seen, format!("second\nfirst\n{files}committed\nuncommitted\nlater\nuntracked\n"));

        let checkout = self.installation.path(CHECKOUT);
        succeed(self.installation.command(CURRENT).args(["apply", &id.to_string()]).current_dir(&checkout)).await;
        let read = |name| std::fs::read_to_string(checkout.join(name)).unwrap();
        assert_eq!(read("numbers"), "1\n2\n3\n4\nFIVE\n6\n7\n8\n9\n");
        assert_eq!(read("notes"), "committed\nuncommitted\nlater\n");
        assert_eq!(read("binary"), "\0\u{1}");
        assert!(!checkout.join("doomed").exists());
    }

    async fn github(&self) {
        let github = &self.installation.github;
        github.require_token(Some(OWNERS_GITHUB_TOKEN));
        let id = self.manifest.id("github");
        let branch = format!("towline/{:.8}", id.to_string());
        // An agent may still rewrite what it pushed before the upgrade.
        self.owner.sh(id, "git commit -qam amended --amend && git push -qf").await;
        assert_eq!(github.git(&["log", "--format=%s", &branch]).await, "amended\nsecond\nfirst");
        assert_eq!(github.git(&["show", &format!("{branch}:NEW")]).await, "work\nmore");
        let (opened, _) = self.owner.open_pull_request(id, &NewPullRequest::default()).await.unwrap();
        assert_eq!((opened.branch, opened.base), (branch, "feature".into()));
        assert_eq!(github.tokens_seen().pop().unwrap(), OWNERS_GITHUB_TOKEN);

        // Ann has a token of her own, and Bob a grant of the App.
        github.require_token(Some(ANNS_GITHUB_TOKEN));
        for name in ["ann", "bob"] {
            let user = self.account(name);
            let id = user.finish(json!({"task": "cat README", "model": "shell", "repository": "acme/shop"})).await;
            assert_eq!(user.results(id).await, ["hello\n"]);
        }
    }

    async fn images(&self) {
        let look = "echo $EDITION; cd /srv; echo * */*; cat changed";
        for name in ["imported", "pulled"] {
            let seen = self.owner.sh(self.manifest.id(name), look).await;
            assert_eq!(seen, "first\nagents changed kept layers agents/new layers/new\nimage\nagent\n", "{name}");
        }
        let image = json!({"server": {"name": "tiny", "digest": ""}});
        let start = json!({"task": look, "model": "shell", "image": image, "mounts": [{"source": "/usr"}]});
        let seen = self.owner.results(self.owner.finish(start).await).await;
        assert_eq!(seen, ["first\nagents by-agent changed kept layers agents/old layers/new\nimage\n"]);
        assert_says(refusal(self.owner.remove_image("tiny").await), &["invalid-request", "use"]);
    }

    async fn accounts(&self) {
        let ann = self.account("ann");
        for (member, value) in [("model", json!("anthropic/large-1")), ("memory", json!(1 << 30))] {
            let mut start = json!({"task": "task", "model": "anthropic/small-1"});
            start[member] = value;
            assert_says(ann.refused("POST /api/agents", start).await, &["403 forbidden"]);
        }
        ann.finish(json!({"task": "task", "model": "anthropic/small-1"})).await;
        assert_says(refusal(ann.agent(self.manifest.id("spender")).await), &["not-found"]);
        assert_says(refusal(self.account("eve").agents(&Default::default()).await), &["invalid-token"]);

        // Bob's tokens were spent on the day of the recording, so that day is made today.
        let today = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() / SECONDS_PER_DAY;
        let day = today();
        self.installation.database.run(&format!("UPDATE daily_tokens SET day = {day}")).await;
        let bob = self.account("bob");
        let id = self.manifest.id("spender");
        bob.queue(id, "more").await;
        let agent = bob.idle(id).await;
        let is_refused = agent.failure.as_ref().is_some_and(|failure| failure.reason == FailureReason::Budget);
        assert!(is_refused || today() != day, "{agent:?}");
    }

    async fn volumes(&self) {
        for (user, text) in [(&self.owner, "the owner's"), (&self.account("ann"), "Ann's")] {
            let volumes = user.connect().await.unwrap().volumes().await.unwrap();
            let sizes = Vec::from_iter(volumes.iter().map(|volume| (&*volume.name, volume.bytes)));
            assert_eq!(sizes, [("data", VOLUME_BYTES)]);
            let container = user.container(with_volume()).await.unwrap();
            assert_eq!(container.sh("echo ! >> /data/file; cat /data/file").await, format!("{text}!\n"));
        }
    }

    async fn things_that_are_gone(&self) {
        assert_says(refusal(self.owner.agent(self.manifest.id("erased")).await), &["not-found"]);
        let message = Message::new("true", Delivery::Queue);
        assert_says(refusal(self.owner.send(self.manifest.id("retired"), &message).await), &["agent-retired"]);
    }

    /// The release named a container's files as it named an agent's, so those of a killed server cannot be swept.
    async fn container(&self) {
        let orphans = self.owner.orphans().await.unwrap();
        assert_eq!(orphans.len(), 1, "{orphans:?}");
        let root = self.installation.path(&format!("data/sandboxes/roots/{}", orphans[0].id));
        assert!(root.join("workspace/of-a-container").exists());
        self.owner.remove_orphan(orphans[0].id).await.unwrap();
        assert!(!root.exists());
    }
}
