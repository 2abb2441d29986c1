//! Makes a released server store one of every kind of thing, and then kills it.

use std::path::Path;

use futures_util::stream;
use serde_json::{Value, json};
use tokio::process::Command;
use towline_client::wire::api::{AgentId, Delivery, Edit, FailureReason, Message, NewPullRequest};
use towline_testkit::{Gate, Registry, Reply, Sleeper, Tar, sha256};

use crate::installation::{CHECKOUT, Installation, succeed};
use crate::manifest::{Manifest, StoredAgent, View, get};
use crate::rig::{Inside, User};

pub const OWNERS_GITHUB_TOKEN: &str = "ghp_of_the_owner";
pub const ANNS_GITHUB_TOKEN: &str = "ghp_of_ann";
pub const VOLUME_BYTES: u64 = 8 << 20;
pub const CLIENT_KEY: &str = "client-key";
pub const IDEMPOTENCY_KEY: &str = "idempotency-key";

/// An ACP agent that can resume its session. It keeps what it is sent in `/workspace/heard`.
const ACP_AGENT: &str = r#"
    answer() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$1"; }
    update() { printf '{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"kept","update":%s}}\n' "$1"; }
    while read -r line; do
        printf '%s\n' "$line" >> heard
        id=${line#*'"id":'}; id=${id%%,*}
        case $line in
            *'"initialize"'*) answer '{"protocolVersion":1,"agentCapabilities":{"sessionCapabilities":{"resume":{}}}}' ;;
            *session/new*) answer '{"sessionId":"kept"}' ;;
            *session/resume*) answer '{}' ;;
            *session/prompt*)
                update '{"sessionUpdate":"tool_call","toolCallId":"c'$id'","name":"deploy","title":"Deploy","status":"in_progress"}'
                if [ -n "$STALL" ] && [ ! -e stalled ]; then : > stalled; sleep 600; fi
                update '{"sessionUpdate":"tool_call_update","toolCallId":"c'$id'","status":"completed","rawOutput":"shipped"}'
                update '{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"done"}}'
                answer '{"stopReason":"end_turn","usage":{"inputTokens":7,"outputTokens":2}}' ;;
        esac
    done"#;

const MAKE_CHECKOUT: &str = r"
    git init -q --template= -b main .
    git config user.name Test; git config user.email test@example.com
    seq 9 > numbers; echo committed > notes; echo old > doomed; echo ignored > .gitignore
    git add .; git commit -qm first
    echo uncommitted >> notes; echo untracked > draft; echo private > ignored";

/// Mounts the whole of the account's volume at `/data`.
pub fn with_volume() -> Value {
    let mount = json!({"host_name": "data", "host_relative_path": [], "container_path": ["data"]});
    json!({"volume_mounts": [mount], "memory": 1 << 28, "disk": 1 << 28})
}

struct Scenario<'a> {
    installation: &'a Installation,
    released: &'a Path,
    owner: User,
    manifest: Manifest,
}

/// The manifest still lacks the histories.
pub async fn play(installation: &mut Installation, released: &Path) -> Manifest {
    let registry = Registry::start().await;
    // A first command in the background makes the token that is kept in the folder.
    for arguments in [&["ls"][..], &["serve", "--stop"]] {
        succeed(installation.command(released).env_remove("TOWLINE_TOKEN").args(arguments)).await;
    }
    let settings = installation.path("data/settings.toml");
    let lasting = "model = \"openai/scripted\"\nidle_park = \"10min\"\n";
    std::fs::write(&settings, format!("{lasting}egress_allow = [\"{}\"]\n", registry.host())).unwrap();
    installation.start(released).await;

    let mut scenario = Scenario { installation, released, owner: installation.owner(), manifest: Manifest::default() };
    scenario.accounts().await;
    scenario.conversations().await;
    scenario.inbox().await;
    scenario.endings().await;
    scenario.upload().await;
    scenario.github().await;
    scenario.images(&registry).await;
    scenario.volume().await;
    for path in ["/api/accounts", "/api/images"] {
        scenario.manifest.lists.insert(path.into(), get(&scenario.owner, path).await);
    }
    let clones = Gate::new();
    scenario.unfinished_work(&clones).await;
    let container = scenario.owner.container(json!({})).await.unwrap();
    container.put("/workspace/of-a-container", "").await.unwrap();

    let manifest = scenario.manifest;
    installation.server().kill();
    clones.open();
    std::fs::write(settings, lasting).unwrap();
    manifest
}

impl Scenario<'_> {
    fn note(&mut self, name: &str, user: &User, id: AgentId, view: Option<View>) {
        self.manifest.agents.insert(name.into(), StoredAgent { id, token: user.token.clone(), view, history: None });
    }

    /// Notes one of the owner's agents as it is once it is idle.
    async fn note_idle(&mut self, name: &str, id: AgentId) {
        self.note_idle_of(&self.owner.clone(), name, id).await;
    }

    async fn note_idle_of(&mut self, user: &User, name: &str, id: AgentId) {
        user.idle(id).await;
        self.note(name, user, id, Some(View::read(user, id).await));
    }

    async fn account(&mut self, name: &str, grants: Value) -> User {
        let (status, made) = self.owner.http("POST /api/accounts", json!({"name": name, "grants": grants})).await;
        assert_eq!(status, 201, "{made}");
        let token = made["token"].as_str().unwrap();
        self.manifest.tokens.insert(name.into(), token.into());
        self.installation.user(token)
    }

    fn script(&self, replies: impl IntoIterator<Item = Reply>) {
        replies.into_iter().for_each(|reply| self.installation.model.script(reply));
    }

    async fn accounts(&mut self) {
        let grants =
            json!({"host": true, "models": ["anthropic/small-*", "shell"], "memory": 1 << 29, "disk": 1 << 29});
        self.account("ann", grants).await.set_github_token(ANNS_GITHUB_TOKEN).await.unwrap();
        self.owner.set_github_token(OWNERS_GITHUB_TOKEN).await.unwrap();

        let bob = self.account("bob", json!({"host": true, "tokensPerDay": 100, "repositories": ["acme/*"]})).await;
        self.script([Reply::new().text("Spent.").usage(90, 10)]);
        let id = bob.finish(json!({"task": "Spend the day's tokens"})).await;
        self.note_idle_of(&bob, "spender", id).await;

        let eve = self.account("eve", json!({"host": true})).await;
        eve.set_github_token("ghp_of_eve").await.unwrap();
        eve.shell("true").await;
        let accounts = self.owner.accounts().await.unwrap();
        self.owner.delete_account(accounts.iter().find(|account| account.name == "eve").unwrap().id).await.unwrap();
    }

    async fn conversations(&mut self) {
        for provider in ["anthropic", "openai"] {
            let thought = Reply::new().reasoning(" I\0 think\n😀 ", "sig/+=").text("Looking.");
            let calls =
                thought.bash("echo $GREETING > said; cat said set-up").tool("read_file", json!({"path": "none"}));
            self.script([calls.usage(100, 20), Reply::new().text("Done\0 ✓").usage(150, 5)]);
            let start = json!({
                "task": format!("[{provider}] Say \"é\0\""), "title": "A title", "model": format!("{provider}/scripted"),
                "idempotencyKey": format!("{IDEMPOTENCY_KEY}-{provider}"), "env": {"GREETING": "hello"},
                "setup": "echo once >> set-up", "network": "none", "postgres": true,
                "agent": {"instructions": "Mind the gap.", "max_steps": 50},
            });
            self.note_idle(provider, self.owner.finish(start).await).await;
        }

        self.script([
            Reply::new().bash("echo OLD STEP").usage(9_000, 10),
            Reply::new().text("[summarised] THE SUMMARY").usage(500, 10),
            Reply::new().bash("echo NEW STEP").usage(600, 10),
            Reply::new().text("Done.").usage(700, 10),
        ]);
        let id = self.owner.finish(json!({"task": "Work long", "agent": {"context_tokens": 10_000}})).await;
        assert_eq!(self.owner.notices(id).await, ["summary"]);
        self.note_idle("summarised", id).await;

        let id =
            self.owner.finish(json!({"task": "first", "harness": "acp", "command": ["sh", "-c", ACP_AGENT]})).await;
        self.note_idle("guest", id).await;
    }

    /// A stopped turn, with messages that were edited, withdrawn and missed.
    async fn inbox(&mut self) {
        let owner = &self.owner;
        let sleeper = Sleeper::unique();
        self.script([Reply::new().text("Working").bash(sleeper.command())]);
        let id = owner.begin(json!({"task": "[inbox] Work"})).await;
        sleeper.started().await;
        owner.send(id, &Message::new("keyed", Delivery::Queue).with_key(CLIENT_KEY)).await.unwrap();
        owner.withdraw(id, owner.queue(id, "withdrawn").await).await.unwrap();
        owner.edit(id, owner.queue(id, "draft").await, &Edit::default().text("edited")).await.unwrap();
        owner.stop(id).await.unwrap();
        self.note_idle("inbox", id).await;
    }

    async fn endings(&mut self) {
        self.script([Reply::new().bash("echo tried"), Reply::status(401)]);
        let id = self.owner.begin(json!({"task": "[failed] Try"})).await;
        self.owner.fails(id, FailureReason::Model).await;
        self.note_idle("failed", id).await;

        let command = ["sh", "-c", "echo x >> starts; echo start $(wc -l < starts); exit 3"];
        let start = json!({"task": "Run", "harness": "program", "command": command, "agent": {"any": [1, null]}});
        self.note_idle("program", self.owner.begin(start).await).await;

        let id = self.owner.shell("echo kept > left-behind").await;
        self.owner.retire(id).await.unwrap();
        self.note_idle("retired", id).await;

        let id = self.owner.shell("true").await;
        self.owner.erase(id).await.unwrap();
        self.note("erased", &self.owner.clone(), id, None);
    }

    /// The user has applied the agent's first turn to their checkout, and not its second.
    async fn upload(&mut self) {
        let checkout = self.installation.path(CHECKOUT);
        std::fs::create_dir(&checkout).unwrap();
        let mut make = Command::new("sh");
        succeed(make.args(["-ec", MAKE_CHECKOUT]).env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(&checkout)).await;
        let towline = async |arguments: &[&str]| {
            succeed(self.installation.command(self.released).args(arguments).current_dir(&checkout)).await
        };
        let first = r"sed -i s/5/five/ numbers; rm doomed; printf '\0\1' > binary; chmod +x draft; ln -s notes link";
        let prefix = towline(&["start", "--model", "shell", first]).await;
        let listed = self.owner.agents(&towline_client::Listing::default().prefix(prefix.trim())).await.unwrap();
        let id = listed.agents[0].id;
        self.owner.completes(id).await;
        towline(&["apply", prefix.trim()]).await;
        self.owner.sh(id, "sed -i s/five/FIVE/ numbers; git commit -qm second numbers; echo later >> notes").await;
        self.note_idle("upload", id).await;
    }

    async fn github(&mut self) {
        self.installation.github.require_token(Some(OWNERS_GITHUB_TOKEN));
        let start = json!({"task": "echo work > NEW", "model": "shell", "repository": "acme/shop", "ref": "feature"});
        let id = self.owner.finish(start).await;
        self.owner.open_pull_request(id, &NewPullRequest::default()).await.unwrap();
        self.owner.sh(id, "echo more >> NEW").await;
        self.note_idle("github", id).await;
    }

    /// The images hold no programs, which would be large and for one processor. Their agents mount the host's `/usr`.
    async fn images(&mut self, registry: &Registry) {
        let links =
            ["bin", "lib", "lib64"].iter().fold(Tar::default(), |tar, name| tar.symlink(name, &format!("usr/{name}")));
        let files = ["kept", "changed", "by-layer", "by-agent", "layers/old", "agents/old"];
        let lower = files.iter().fold(links, |tar, name| tar.file(&format!("srv/{name}"), "image\n")).finish();
        let upper = Tar::default().file("srv/.wh.by-layer", "").file("srv/layers/.wh..wh..opq", "");
        let upper = upper.file("srv/layers/new", "layer\n").finish();
        let config = json!({"Env": ["PATH=/bin", "EDITION=first"]});

        let rootfs = json!({"diff_ids": [sha256(&lower), sha256(&upper)]});
        let saved = Tar::default()
            .file("lower.tar", &lower)
            .file("upper.tar", &upper)
            .file("config.json", json!({"os": "linux", "config": config, "rootfs": rootfs}).to_string())
            .file(
                "manifest.json",
                json!([{"Config": "config.json", "Layers": ["lower.tar", "upper.tar"]}]).to_string(),
            );
        self.owner.import_image("tiny", stream::iter([Ok(saved.finish().into())])).await.unwrap();
        let reference = registry.push("team/app:1", &[&lower, &upper], config);

        let task =
            "echo work > NEW; cd /srv; echo agent >> changed; rm -r by-agent agents; mkdir agents; : > agents/new";
        for (name, image) in [
            ("imported", json!({"server": {"name": "tiny", "digest": ""}})),
            ("pulled", json!({"registry": {"reference": reference}})),
        ] {
            let start = json!({"task": task, "model": "shell", "image": image, "mounts": [{"source": "/usr"}]});
            self.note_idle(name, self.owner.finish(start).await).await;
        }
    }

    async fn volume(&self) {
        let ann = self.installation.user(&self.manifest.tokens["ann"]);
        for (user, text) in [(&self.owner, "the owner's"), (&ann, "Ann's")] {
            assert!(user.connect().await.unwrap().create_volume("data", VOLUME_BYTES).await.unwrap());
            let container = user.container(with_volume()).await.unwrap();
            container.put("/data/file", text).await.unwrap();
            container.stop().await;
        }
    }

    /// Agents that are in a command, in a reply, in a guest's tool call and in their first start.
    async fn unfinished_work(&mut self, clones: &Gate) {
        let owner = self.owner.clone();
        let sleeper = Sleeper::unique();
        self.script([Reply::new().bash(format!("echo once >> ran; {}", sleeper.command())).bash("echo second >> ran")]);
        let id = owner.begin(json!({"task": "[in a command] Work"})).await;
        sleeper.started().await;
        owner.send(id, &Message::new("queued", Delivery::Queue).with_key(CLIENT_KEY)).await.unwrap();
        self.note("in a command", &owner, id, None);

        self.script([Reply::new().bash("echo step"), Reply::new().text("Half a thought").pause(&Gate::new())]);
        let id = owner.begin(json!({"task": "[in a reply] Work", "model": "anthropic/scripted"})).await;
        owner.says(id, "Half a thought").await;
        owner.steer(id, "steered").await;
        self.note("in a reply", &owner, id, None);

        let start =
            json!({"task": "first", "harness": "acp", "command": ["sh", "-c", ACP_AGENT], "env": {"STALL": "1"}});
        let id = owner.begin(start).await;
        owner.says(id, "Deploy").await;
        owner.queue(id, "queued").await;
        self.note("guest in a call", &owner, id, None);

        self.installation.github.hold_clones(clones);
        let id = owner.begin(json!({"task": "cat README", "model": "shell", "repository": "acme/shop"})).await;
        clones.reached().await;
        self.note("starting", &owner, id, None);
    }
}
