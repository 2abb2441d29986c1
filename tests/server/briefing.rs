//! What the built-in agent is told besides the conversation, and that its requests keep their beginning.

use serde_json::{Value, json};
use towline_testkit::{Heard, Reply};

use crate::rig::{Inside, Rig, assert_says};

fn read(path: &str) -> Reply {
    Reply::new().tool("read_file", json!({"path": path}))
}

/// Its tools and messages, but the last message, to which later ones may be joined.
fn beginning(request: &Heard) -> (&Value, &[Value]) {
    (&request.body["tools"], request.body["messages"].as_array().unwrap().split_last().unwrap().1)
}

#[tokio::test]
async fn what_changes_comes_as_a_message_and_each_request_begins_with_the_one_before() {
    let mut rig = Rig::new().await;
    let setup = "echo Use tabs. >AGENTS.md; mkdir -p web/ui; echo Use signals. >web/CLAUDE.md; touch web/ui/a web/b";
    rig.model.script(read("web/ui/a"));
    rig.model.script(read("web/b"));
    let id = rig.finish(json!({"task": "first", "setup": setup, "check": "true"})).await;
    rig.attach(id).await.unwrap().put("/workspace/AGENTS.md", "\u{feff}Use spaces.\r\n").await.unwrap();
    rig.server.stop();
    rig.restart().await;
    for text in ["second", "third"] {
        rig.queue(id, text).await;
        rig.completes(id).await;
    }

    let requests = rig.model.requests();
    let facts =
        ["PATH: git", "have been run already", "must pass", "as a diff", "Today is 2", "AGENTS.md", "Use tabs."];
    assert_says(requests[0].system(), &facts);
    assert!(!requests[0].body.to_string().contains("Use signals."));
    assert_says(requests[1].last_user_text(), &["/workspace/web/CLAUDE.md", "Use signals."]);
    assert_says(requests[3].last_user_text(), &["Use spaces.\n", "second"]);
    let last = requests[4].user_text();
    assert_eq!([last.matches("Use signals.").count(), last.matches("Use spaces.").count()], [1, 1], "{last}");
    for pair in requests.windows(2) {
        let (tools, messages) = beginning(&pair[0]);
        assert_eq!((tools, messages), (beginning(&pair[1]).0, &beginning(&pair[1]).1[..messages.len()]));
    }
}

#[tokio::test]
async fn imports_resolve_in_the_sandbox_skills_are_only_listed_and_each_cut_is_marked() {
    let rig = Rig::new().await;
    let outside = rig.server.data().join("outside.md");
    std::fs::write(&outside, "Of the server.").unwrap();
    let setup = format!(
        r"printf 'Root. @docs/a.md @{} @long `@docs/code.md`' >CLAUDE.md; mkdir -p docs .claude/skills/release
          echo 'Imported. @../CLAUDE.md' >docs/a.md; echo In code. >docs/code.md; yes Long. | head -n 9000 >long
          printf -- '---\nname: release\ndescription: Cuts one.\n---\nIts body.' >.claude/skills/release/SKILL.md",
        outside.display()
    );
    let personal = json!({
        "AGENTS.md": "My own.",
        "skills/mine/SKILL.md": "---\ndescription: Greets.\n---\n",
        "skills/mine/greet": "#!/bin/sh\necho hello",
    });
    rig.model.script(Reply::new().bash("~/.config/towline/skills/mine/greet"));
    let id = rig.finish(json!({"task": "t", "setup": setup, "personalFiles": personal})).await;

    let system = rig.model.request(0).await.system();
    assert_says(
        &system,
        &["- release (", "Cuts one.", "- mine (", "Greets.", "My own.", "Root.", "Imported.", "cut here"],
    );
    assert!(["Of the server.", "In code.", "Its body."].iter().all(|text| !system.contains(text)), "{system}");
    assert_eq!(system.matches("Root.").count(), 1);
    assert_eq!(rig.results(id).await, ["hello\n"]);
    assert_eq!(rig.patch(id).await, "");

    let escaping = json!({"task": "t", "personalFiles": {"skills/../../.bashrc": "x"}});
    assert_says(rig.refused("POST /api/agents", escaping).await, &["400", "personalFiles", ".bashrc"]);
}

#[tokio::test]
async fn a_summary_keeps_the_plan_and_the_instructions() {
    let rig = Rig::new().await;
    let plan = json!({"steps": [{"text": "Mend the parser", "status": "in_progress"}]});
    rig.model.script(Reply::new().tool("plan", plan));
    for _ in 0..2 {
        rig.model.script(Reply::new().bash("seq 2500").usage(19_000, 10));
        rig.model.script(Reply::new().bash("seq 2500").usage(30_000, 10));
        rig.model.script(Reply::new().text("A summary."));
    }
    rig.finish(json!({"task": "t", "setup": "echo Use tabs. >AGENTS.md", "agent": {"context_tokens": 32_000}})).await;

    let requests = rig.model.requests();
    assert_eq!(requests.iter().filter(|request| !request.has_tools()).count(), 2);
    let last = requests.last().unwrap();
    assert_says(last.user_text(), &["A summary.", "Your plan", "Mend the parser"]);
    assert_eq!(last.system().matches("Use tabs.").count(), 1);
}
