//! What a rewind does to the files, the transcript and the model's history.

use serde_json::{Value, json};
use towline_client::wire::api::{Cursor, Fate};
use towline_client::{Event, Transcript};
use towline_testkit::{Reply, Sleeper};

use super::{Checkpoints, assert_extends};
use crate::rig::{HOLD, MODEL, Rig, assert_says};

const MODELS: [&str; 2] = [MODEL, "anthropic/scripted"];

/// Every name, type, mode, owner, link count, target, time and content.
const WALK: &str = r"for top in /workspace ~/kept /tmp/kept /kept; do [ ! -e $top ] ||
    find $top -printf '%p %y %m %U %n %l %T@\n' -type f -exec cksum {} + | LC_ALL=C sort | cat -v; done";

#[tokio::test]
async fn every_kind_of_file_goes_back_and_forward() {
    let rig = Rig::new().await;
    let id = rig.shell("true").await;
    let mut states = vec![(rig.newest(id).await, rig.exec(id, WALK).await)];
    for change in [
        "git init -q; echo out > .gitignore; mkdir -p out/deep empty ~/kept /tmp/kept /kept; \
         seq 9999 | tee out/deep/a ~/kept/a /tmp/kept/a /kept/a a > $'odd\\xff'; ln a hard; ln -s a soft; chmod 751 a",
        "git add -A; mv out/deep out/moved; echo more >> hard; rm -r empty soft /kept; mkdir soft; chmod 600 ~/kept/a",
        "rm -rf .git out odd* hard /tmp/kept; touch -r a stamp; tr 1 2 < ~/kept/a 1<> a; touch -r stamp a; touch out",
    ] {
        assert_eq!(rig.sh(id, change).await, "");
        states.push((rig.newest(id).await, rig.exec(id, WALK).await));
    }
    for state in [1, 3, 0, 2, 1] {
        let (checkpoint, files) = &states[state];
        rig.rewind_to(id, *checkpoint).await;
        assert_eq!(&rig.exec(id, WALK).await, files, "state {state}");
        assert_eq!(rig.results(id).await.len(), 4, "a rewind deletes no row");
        assert_eq!(rig.conversation(id).await.len(), 2 * (state + 1));
    }
}

#[tokio::test]
async fn rows_leave_and_return_and_a_reader_of_the_cursor_ends_with_a_fresh_read() {
    let rig = Rig::new().await;
    let id = rig.shell("echo one\necho two\necho three").await;
    rig.sh(id, "echo four").await;
    let end = rig.newest(id).await;
    let whole = rig.conversation(id).await;
    let mut copy = Transcript::default();
    let mut cursor = Cursor::default();
    // The outputs in the conversation, once the follower has caught up.
    let mut outputs = async || {
        let page = rig.page(id, cursor).await.unwrap();
        cursor = page.cursor;
        page.messages.into_iter().for_each(|row| copy.apply(Event::Row(row)));
        assert_eq!(copy.rows(), rig.rows(id).await.unwrap());
        for row in copy.rows() {
            assert_eq!(row.metadata.position.is_none(), json!(row.metadata.fate) == "rewound", "{row:?}");
        }
        let parts = copy.conversation(0).flat_map(|row| &row.parts);
        parts.filter_map(|part| Some(json!(part)["output"]["text"].as_str()?.to_owned())).collect::<String>()
    };
    assert_eq!(outputs().await, "one\ntwo\nthree\nfour\n");
    // In the middle of an assistant row.
    rig.rewind_to(id, 1).await;
    assert_eq!(outputs().await, "one\n");
    let in_conversation = |checkpoint: &Value| checkpoint["inConversation"] == true;
    assert_eq!(rig.list(id).await[..4].iter().map(in_conversation).collect::<Vec<_>>(), [true, true, false, false]);

    rig.sh(id, "echo other").await;
    assert_eq!(outputs().await, "one\nother\n");
    let branch = rig.newest(id).await;
    rig.rewind_to(id, end).await;
    assert_eq!(outputs().await, "one\ntwo\nthree\nfour\n");
    // The row that the first rewind split stays two.
    let mut conversation = rig.conversation(id).await;
    conversation.dedup();
    assert_eq!(conversation, whole);
    rig.rewind_to(id, branch).await;
    assert_eq!(outputs().await, "one\nother\n");
    rig.rewind_to(id, 0).await;
    assert_eq!(outputs().await, "");
    rig.sh(id, "echo anew").await;
    assert_eq!(outputs().await, "anew\n");
}

#[tokio::test]
async fn a_rewind_stops_the_turn_ends_its_processes_and_misses_what_waits() {
    let rig = Rig::new().await;
    let sleeper = Sleeper::unique();
    let task = format!("touch one\ntouch two; {} & {HOLD}\ntouch never", sleeper.command());
    let id = rig.begin(json!({"task": task, "model": "shell"})).await;
    sleeper.started().await;
    let waiting = rig.queue(id, "touch waited").await;
    let agent = rig.post_rewind(id, json!({"checkpoint": 1})).await;
    assert_eq!(agent["status"], "cancelled");
    assert!(!sleeper.is_running());
    assert_eq!(rig.row(id, waiting).await.metadata.fate, Some(Fate::Missed));
    assert_eq!(rig.sh(id, "ls").await, "one\n");

    // What the stopped command had written is kept.
    rig.rewind_to(id, rig.numbers(id, "before-rewind").await[0]).await;
    assert_eq!(rig.sh(id, "ls").await, "one\ntwo\n");
}

#[tokio::test]
async fn a_resume_goes_on_from_the_step_that_a_running_turn_was_rewound_to() {
    let rig = Rig::new().await;
    rig.model.script(Reply::new().bash("echo KEPT"));
    rig.model.script(Reply::new().bash("echo UNDONE"));
    let (id, _gate) = rig.busy_agent().await;
    rig.rewind_to(id, 1).await;
    rig.resume(id).await.unwrap();
    rig.completes(id).await;
    let request = rig.model.request(3).await.body.to_string();
    assert!(request.contains("KEPT") && !request.contains("UNDONE"), "{request}");
}

#[tokio::test]
async fn the_model_sees_byte_for_byte_what_it_saw_then_on_both_sides_of_a_summary() {
    for model in MODELS {
        let mut rig = Rig::new().await;
        rig.model.script(Reply::new().reasoning("hm", "signed").bash("echo FIRST").usage(3_000, 10));
        rig.model.script(Reply::new().bash("echo SECOND").usage(9_000, 10));
        rig.model.script(Reply::new().text("THE SUMMARY"));
        rig.model.script(Reply::new().bash("echo THIRD"));
        rig.model.script(Reply::new().bash("echo FOURTH"));
        let id = rig.finish(json!({"task": "task", "model": model, "agent": {"context_tokens": 10_000}})).await;
        let then = rig.model.requests();
        assert_says(then[3].user_text(), &["THE SUMMARY"]);
        let steps = rig.numbers(id, "step").await;
        for (step, request, later) in [(0, 1, "SECOND"), (2, 4, "FOURTH"), (0, 1, "THE SUMMARY")] {
            let fork = rig.post_fork(id, json!({"checkpoint": steps[step]})).await;
            rig.rewind_to(id, steps[step]).await;
            for agent in [id, fork] {
                rig.queue(agent, "go another way").await;
                rig.completes(agent).await;
                let now = rig.model.requests().pop().unwrap();
                assert_extends(&now.body, &then[request].body);
                assert_eq!(now.user_text().matches("another way").count(), 1);
                assert!(!now.body.to_string().contains(later), "{}", now.body);
            }
            rig.server.kill();
            rig.restart().await;
        }
    }
}

#[tokio::test]
async fn a_rewind_to_an_unanswered_message_goes_on_from_it() {
    for model in MODELS {
        let rig = Rig::new().await;
        let gate = rig.stall_after(Reply::new());
        let id = rig.begin(json!({"task": "the-task", "model": model})).await;
        gate.reached().await;
        rig.rewind_to(id, 0).await;
        rig.rewind_to(id, rig.numbers(id, "before-rewind").await[0]).await;
        rig.queue(id, "the-next").await;
        rig.completes(id).await;
        assert_says(rig.model.request(1).await.user_text(), &["the-task", "the-next"]);
    }
}

#[tokio::test]
async fn after_only_the_files_or_only_the_conversation_the_model_is_told_what_differs() {
    for (only, files, remembers) in [("files", "first.txt\n", true), ("conversation", "first.txt\nsecond.txt\n", false)]
    {
        let rig = Rig::new().await;
        rig.model.script(Reply::new().bash("touch first.txt"));
        let id = rig.finish(json!({"task": "the-task"})).await;
        let first = rig.newest(id).await;
        rig.model.script(Reply::new().bash("touch second.txt"));
        rig.queue(id, "the-second").await;
        rig.completes(id).await;
        rig.post_rewind(id, json!({"checkpoint": first, "only": only})).await;
        assert_eq!(rig.exec(id, "ls").await, files);
        assert_eq!(rig.conversation(id).await.concat().contains("the-second"), remembers);

        rig.queue(id, "the-third").await;
        rig.completes(id).await;
        let request = rig.model.request(4).await;
        assert_eq!(request.user_text().contains("the-second"), remembers);
        assert_says(request.last_user_text(), &["<towline>", "second.txt", "</towline>", "the-third"]);
    }
}

#[tokio::test]
#[ignore = "needs make"]
async fn a_build_after_a_rewind_is_never_stale() {
    let rig = Rig::new().await;
    // Files that are written within one tick of the kernel's clock have the same time, which misleads make by itself.
    let edit = |text: &str| format!("until echo {text} > source; [ source -nt out ] || [ ! -e out ]; do :; done");
    let setup = r"echo out > .gitignore; printf 'out: source\n\t@cp source out\n' > Makefile";
    let task = [&*edit("1"), "make", &edit("2"), "make"].join("\n");
    let id = rig.finish(json!({"task": task, "model": "shell", "setup": setup})).await;
    for (checkpoint, built) in [(2, "1\n"), (3, "2\n"), (1, "1\n"), (4, "2\n"), (2, "1\n")] {
        rig.rewind_to(id, checkpoint).await;
        assert_eq!(rig.exec(id, "make -s; cat out").await, built, "at {checkpoint}");
    }
    assert_eq!(rig.exec(id, "echo 3 > source; make -s; cat out").await, "3\n");
}
