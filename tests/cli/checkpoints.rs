//! `steps`, `rewind`, `undo`, `fork`, `diff --from`, `exec --at` and `bisect`.

use serde_json::Value;
use towline_testkit::Reply;

use crate::pty::Pty;
use crate::world::World;

impl World {
    async fn steps(&self, id: &str) -> Vec<Value> {
        let out = self.run(&["steps", id, "--json"]).await.ok().out;
        out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The number of the step whose label holds `text`.
    async fn step(&self, id: &str, text: &str) -> String {
        let steps = self.steps(id).await;
        let step = steps.iter().find(|step| step["kind"] == "step" && step["label"].as_str().unwrap().contains(text));
        step.unwrap_or_else(|| panic!("no {text:?} in {steps:#?}"))["number"].to_string()
    }

    async fn inside(&self, id: &str, script: &str) -> String {
        self.run(&["exec", id, "--", "sh", "-c", script]).await.ok().out
    }

    async fn turn(&self, id: &str, text: &str) {
        self.run(&["send", id, text]).await.ok();
        self.run(&["attach", id]).await.ok();
    }

    /// Runs the suggested command whose comment is `purpose`.
    async fn follow_advice(&self, advice: &str, purpose: &str) -> String {
        let line = advice.lines().find(|line| line.ends_with(purpose)).unwrap_or_else(|| panic!("{advice}"));
        let words: Vec<_> = line.split('#').next().unwrap().split_whitespace().skip(1).collect();
        self.run(&words).await.ok().out
    }
}

#[tokio::test]
async fn a_rewind_takes_back_files_and_conversation_and_says_how_to_return() {
    let world = World::new().await;
    let id = world.agent_after("echo two >> a.txt; echo kept > ~/note\nrm a.txt ~/note; echo late > /tmp/late").await;
    let first = world.step(&id, "echo two").await;
    let state = "cat a.txt ~/note /tmp/late 2>/dev/null; true";

    let rewound = world.run(&["rewind", &id, &format!(" {first}\r\n")]).await.ok().notes(&["back at checkpoint"]);
    assert_eq!(world.inside(&id, state).await, "one\ntwo\nkept\n");
    assert!(!world.run(&["log", &id]).await.ok().prints(&["$ echo two"]).out.contains("$ rm a.txt"));
    world.run(&["steps", &id]).await.ok().prints(&["WHAT", "echo two", "(rewound) ", "rm a.txt"]);

    world.follow_advice(&rewound.err, "take this back").await;
    assert_eq!(world.inside(&id, state).await, "late\n");
    world.run(&["log", &id]).await.ok().prints(&["$ echo two", "$ rm a.txt"]);

    world.run(&["rewind", &id, &first, "--files"]).await.ok().notes(&["Only the files"]);
    world.run(&["log", &id]).await.ok().prints(&["$ rm a.txt"]);
    world.run(&["rewind", &id, "0", "--conversation"]).await.ok().notes(&["Only the conversation"]);
    assert_eq!(world.inside(&id, state).await, "one\ntwo\nkept\n");
    assert!(!world.run(&["log", &id]).await.ok().out.contains("echo two"));

    let before = world.steps(&id).await;
    world.run(&["rewind", &id, "999"]).await.exits(1).notes(&["999"]);
    world.run(&["rewind", &id, "-1"]).await.exits(2).notes(&["towline steps"]);
    world.run(&["rewind", &id, "0", "--files", "--conversation"]).await.exits(2);
    assert_eq!(world.steps(&id).await, before);
}

#[tokio::test]
async fn each_undo_goes_back_one_turn_and_prints_its_message() {
    let world = World::new().await;
    let id = world.agent_after("echo two >> a.txt").await;
    world.inside(&id, "echo mine >> a.txt").await;
    world.turn(&id, "echo three >> a.txt\necho four >> a.txt").await;

    assert_eq!(world.run(&["undo", &id]).await.ok().out, "echo three >> a.txt\necho four >> a.txt\n");
    assert_eq!(world.inside(&id, "cat a.txt").await, "one\ntwo\nmine\n");
    let undone = world.run(&["undo", &id]).await.ok();
    assert_eq!(undone.out, "echo two >> a.txt\n");
    assert_eq!(world.run(&["diff", &id]).await.ok().out, "");
    world.run(&["undo", &id]).await.exits(1).notes(&["nothing to undo"]);

    world.follow_advice(&undone.err, "take this back").await;
    world.turn(&id, "echo five >> a.txt").await;
    assert_eq!(world.inside(&id, "cat a.txt").await, "one\ntwo\nmine\nfive\n");
}

#[tokio::test]
async fn a_fork_goes_its_own_way_and_outlives_its_parent() {
    let world = World::new().await;
    let parent = world.agent_after("echo two >> a.txt\necho three >> a.txt").await;
    let at = world.step(&parent, "echo two").await;
    let fork = world.run(&["fork", &parent, "--at", &at, "echo other >> a.txt"]).await.ok().out.trim().to_owned();
    let idle = world.run(&["fork", &parent, "--model", "openai/scripted"]).await.ok().out.trim().to_owned();
    world.run(&["attach", &fork]).await.ok().prints(&["$ echo two", "$ echo other"]);
    world.run(&["fork", &parent, "--at", "999"]).await.exits(1).notes(&["999"]);
    assert_eq!(world.inside(&parent, "cat a.txt").await, "one\ntwo\nthree\n");

    world.run(&["rm", &parent]).await.ok();
    assert_eq!(world.inside(&fork, "cat a.txt").await, "one\ntwo\nother\n");
    assert_eq!(world.inside(&idle, "cat a.txt").await, "one\ntwo\nthree\n");
    world.turn(&idle, "carry on").await;
    assert_eq!(world.model.request(0).await.last_user_text(), "carry on");
    assert_eq!(world.run(&["ls", "--quiet"]).await.ok().out.lines().count(), 2);
}

#[tokio::test]
async fn diff_and_exec_look_at_any_checkpoint() {
    let world = World::new().await;
    let id = world.agent_after("mkdir src; seq 20 > 'src/a b&c'\nmv 'src/a b&c' src/moved; echo two >> a.txt").await;
    let first = world.step(&id, "seq 20").await;
    let diff = async |args: &[&str]| world.run(&[&["diff", &id], args].concat()).await.ok();

    diff(&["--from", &first]).await.prints(&["+two", "rename from src/a b&c", "rename to src/moved"]);
    let bar = "+".repeat(20);
    let stat = format!(" src/a b&c | 20 {bar}\n 1 file changed, 20 insertions(+), 0 deletions(-)\n");
    assert_eq!(diff(&["--to", &first, "--stat", "--", "src/a b&c"]).await.out, stat);
    assert!(!diff(&["--", "./src/"]).await.prints(&["src/moved"]).out.contains("a.txt"));
    assert_eq!(diff(&["--", "."]).await.out, diff(&[]).await.out);
    diff(&["--from", &first, "--to", "0"]).await.prints(&["deleted file"]);
    world.run(&["diff", &id, "--to", "999"]).await.exits(1).notes(&["999"]);
    world.run(&["diff", &id, "--", "/etc"]).await.exits(1).notes(&["only the workspace"]);

    let script = "ls src; echo scribble > a.txt; exit 3";
    assert_eq!(world.run(&["exec", &id, "--at", &first, "--", "sh", "-c", script]).await.exits(3).out, "a b&c\n");
    assert_eq!(world.run(&["exec", &id, "--at", &first, "--", "cat", "a.txt"]).await.ok().out, "one\n");
    assert_eq!(world.inside(&id, "cat a.txt").await, "one\ntwo\n");
    world.run(&["exec", &id, "--at", "999", "--", "true"]).await.exits(125).notes(&["999"]);
}

#[tokio::test]
async fn bisect_finds_the_break_in_the_present_conversation() {
    let world = World::new().await;
    let id = world.agent_after("touch b\ntouch c").await;
    world.turn(&id, "rm a.txt").await;
    world.run(&["undo", &id]).await.ok();
    world.turn(&id, "touch d\necho broken > a.txt\ntouch e\ntouch f").await;
    let steps = world.steps(&id).await;

    let found = world.run(&["bisect", &id, "--", "sh", "-c", "cat; cat a.txt; grep -q one a.txt"]).await.ok();
    assert_eq!(found.out, world.step(&id, "echo broken").await + "\n");
    let found = found.notes(&["fails with 1", "0 passes", "  broken\n", "It passes at checkpoint"]);
    assert!(world.follow_advice(&found.err, "see what changed").await.ends_with("-one\n+broken\n"));

    assert_eq!(world.run(&["bisect", &id, "--", "true"]).await.exits(1).notes(&["passes at the newest"]).out, "");
    let never = world.run(&["bisect", &id, "--", "test -e never"]).await.exits(1);
    assert_eq!(never.notes(&["test -e never", "-- sh -c"]).out, "");
    let never = world.run(&["bisect", &id, "--", "sh", "-c", "test -e never"]).await.ok();
    assert_eq!(never.notes(&["already fails at the first"]).out, "0\n");
    assert_eq!(world.steps(&id).await, steps);
}

#[tokio::test]
async fn bisect_searches_up_to_the_files_as_they_are_now() {
    let world = World::new().await;
    let id = world.agent_after("rm a.txt\necho one > a.txt").await;
    let breaks_at_newest = async || {
        let found = world.run(&["bisect", &id, "--", "test", "-e", "a.txt"]).await.ok().out;
        assert_eq!(found.trim(), world.steps(&id).await.last().unwrap()["number"].to_string());
    };
    world.inside(&id, "rm a.txt").await;
    breaks_at_newest().await;
    world.run(&["undo", &id]).await.ok();
    world.turn(&id, "touch b").await;
    world.run(&["rewind", &id, &world.step(&id, "rm a.txt").await, "--files"]).await.ok();
    breaks_at_newest().await;
}

#[tokio::test]
async fn what_a_rewind_restores_is_no_change_and_has_its_checks_result() {
    let world = World::new().await;
    let start = ["start", "--model", "shell", "--check", "test -e 50", "seq 50 | xargs touch"];
    let id = world.run(&start).await.ok().out.trim().to_owned();
    world.run(&["attach", &id]).await.ok();
    let passed = async || {
        let agent: Value = serde_json::from_str(&world.run(&["ls", "--json"]).await.ok().out).unwrap();
        agent["check"]["passed"].as_bool()
    };
    let undone = world.run(&["undo", &id]).await.ok();
    assert_eq!(passed().await, None);
    world.follow_advice(&undone.err, "take this back").await;
    assert_eq!(passed().await, Some(true));
    world.turn(&id, "true").await;
    let counts: Vec<_> = world.steps(&id).await.iter().map(|step| step["changedFiles"].as_u64().unwrap()).collect();
    assert_eq!(counts, [0, 50, 0, 0, 0, 0, 0]);
}

#[tokio::test]
async fn slips_are_refused_with_the_right_form() {
    let world = World::new().await;
    let id = world.agent_after("git checkout -qb feature; touch 1").await;
    world.run(&["diff", &id, "0", "1"]).await.exits(2).notes(&["--from N and --to N", "./"]);
    world.run(&["diff", &id, "./1"]).await.ok().prints(&["b/1"]);
    world.run(&["fork", &id, "1"]).await.exits(1).notes(&["--at 1"]);
    let fork = world.run(&["fork", &id, "--at", "1"]).await.ok().out.trim().to_owned();
    let branches = world.inside(&fork, "git branch").await;
    assert!(branches.contains("* feature") && branches.contains(&format!("towline/{}", &fork[..8])), "{branches}");
    world.run(&["start", "--model", "shell", "--check", " ", "true"]).await.exits(1).notes(&["--check is empty"]);
}

#[tokio::test]
async fn an_agent_whose_set_up_failed_has_checkpoints_once_it_is_resumed() {
    let world = World::new().await;
    let start = ["start", "--model", "shell", "--setup", "test -e ~/mended", "true"];
    let id = world.run(&start).await.ok().out.trim().to_owned();
    world.run(&["attach", &id]).await.exits(1);
    for command in [&["fork", &id][..], &["rewind", &id, "0"], &["bisect", &id, "--", "true"]] {
        world.run(command).await.exits(1).notes(&["did not succeed", "resume it"]);
    }
    world.inside(&id, "touch ~/mended").await;
    world.run(&["resume", &id]).await.ok();
    world.run(&["fork", &id]).await.ok();
}

#[tokio::test]
async fn the_terminal_view_has_commands_and_follows_rewinds() {
    let world = World::new().await;
    world.model.script(Reply::new().bash("echo two >> a.txt"));
    let id = world.run(&["start", "add a line"]).await.ok().out.trim().to_owned();
    world.run(&["attach", &id]).await.ok();
    let step = world.step(&id, "echo two").await;
    let mut pty = Pty::spawn(world.command(&["attach", &id]));
    pty.shows(&["$ echo two", &format!("checkpoint {step}"), "/undo"]).await;

    pty.press("/etc/hosts is a path\r");
    pty.shows(&["› /etc/hosts is a path", "ok", "enter sends"]).await;
    pty.press("/undo\r");
    pty.shows(&["takes this back", "› /etc/hosts is a path", "enter sends"]).await;
    pty.shows(&["Rewound to before: /etc/hosts is a path"]).await;
    pty.press("\x15/rewind one\r");
    pty.shows(&["Write /rewind N", "› /rewind one"]).await;
    pty.press("\x15/rewind 0\r");
    pty.shows(&["back at checkpoint 0"]).await;
    pty.shows(&["Rewound to before: add a line"]).await;
    assert_eq!(world.inside(&id, "cat a.txt").await, "one\n");

    world.run(&["rewind", &id, &step]).await.ok();
    pty.shows(&["Rewound to before: add a line", "› add a line", "$ echo two"]).await;
    pty.press("/steps\r");
    pty.shows(&["FILES", "(rewound)", "/rewind N goes back"]).await;
    pty.press("/fork\r");
    pty.shows(&["Forked as"]).await;
    pty.press("\x04");
    pty.exits(0).await;
    assert_eq!(world.model.requests().len(), 3);
}

#[tokio::test]
async fn a_follower_sees_a_running_turn_rewound() {
    let world = World::new().await;
    let id = world.run(&["start", "--model", "shell", "touch b\nsleep 600"]).await.ok().out.trim().to_owned();
    let mut pty = Pty::spawn(world.command(&["attach", &id]));
    let mut log = world.spawn(&["log", "--follow", &id]);
    log.until("$ sleep 600").await;
    pty.shows(&["$ sleep 600"]).await;
    world.run(&["rewind", &id, "0"]).await.ok();
    log.end().await.ok();
    pty.shows(&["$ sleep 600", "Rewound to before: touch b", "enter sends"]).await;
    pty.press("ls\r");
    pty.shows(&["Rewound", "$ ls\n  a.txt\n  ✓ done"]).await;
}
