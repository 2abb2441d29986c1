//! What a turn shows its user while it runs: questions, a command's output, and the end of a job.

use serde_json::json;
use towline_client::wire::api::{Part, Row, Status};
use towline_testkit::Reply;

use crate::rig::{HOLD, Rig, assert_says};

fn ask() -> Reply {
    Reply::new().tool("ask", json!({"question": "Which port?", "choices": ["80", "8080"]}))
}

#[tokio::test]
async fn a_question_ends_the_turn_without_its_check_and_waits_across_a_restart() {
    let mut rig = Rig::new().await;
    rig.model.script(ask());
    let id = rig.finish(json!({"task": "task", "check": "touch checked"})).await;
    rig.server.kill();
    rig.restart().await;
    let agent = rig.agent(id).await.unwrap();
    assert_eq!(json!(agent.question), json!({"text": "Which port?", "choices": ["80", "8080"]}));
    assert_eq!((agent.status, rig.model.requests().len(), rig.patch(id).await), (Status::Completed, 1, String::new()));

    rig.queue(id, "8080").await;
    let agent = rig.idle(id).await;
    assert_eq!((agent.question, agent.check.unwrap().passed), (None, Some(true)));
    assert!(rig.model.request(1).await.last_user_text().ends_with("8080"));
}

#[tokio::test]
async fn a_message_from_before_the_question_is_not_taken_for_its_answer() {
    let rig = Rig::new().await;
    let gate = rig.stall_after(ask());
    let id = rig.begin(json!({"task": "task"})).await;
    gate.reached().await;
    rig.queue(id, "next task").await;
    gate.open();
    assert_eq!(rig.idle(id).await.question, None);
    assert_says(rig.model.request(1).await.last_user_text(), &["before you asked", "next task"]);
}

#[tokio::test]
async fn with_nobody_to_answer_the_model_goes_on() {
    let rig = Rig::new().await;
    rig.model.script(ask());
    let id = rig.finish(json!({"task": "task", "agent": {"unattended": true}})).await;
    assert_eq!((rig.agent(id).await.unwrap().question, rig.model.requests().len()), (None, 2));
}

fn progress(rows: &[Row]) -> Option<String> {
    let mut parts = rows.iter().flat_map(|row| &row.parts);
    parts.find_map(|part| if let Part::Tool(call) = part { call.progress.clone() } else { None })
}

#[tokio::test]
async fn a_commands_output_shows_while_it_runs() {
    let rig = Rig::new().await;
    let id = rig.begin(json!({"task": format!("echo compiling; {HOLD}; echo built"), "model": "shell"})).await;
    assert_eq!(rig.follow(id, |seen| progress(seen.rows())).await, "compiling\n");
    rig.release(id).await;
    rig.completes(id).await;
    assert_eq!(progress(&rig.rows(id).await.unwrap()), None);
    assert_eq!(rig.results(id).await, ["compiling\nbuilt\n"]);
}

#[tokio::test]
async fn a_jobs_result_is_shown_when_it_ends_after_the_turn() {
    let rig = Rig::new().await;
    let job = json!({"command": format!("{HOLD}; seq 100; exit 3"), "background": true});
    rig.model.script(Reply::new().tool("bash", job));
    let id = rig.finish(json!({"task": "task"})).await;
    rig.release(id).await;
    rig.says(id, "exit code 3").await;
    let rows = rig.rows(id).await.unwrap();
    assert_says(json!(rows.last().unwrap().parts), &["job", "Job 1 has ended", r"[…]\n81\n", "100"]);
    assert_eq!((rig.agent(id).await.unwrap().status, rig.model.requests().len()), (Status::Completed, 2));
    for text in ["next", "last"] {
        rig.queue(id, text).await;
        rig.completes(id).await;
    }
    assert_says(rig.model.request(2).await.last_user_text(), &["Job 1", "exit code 3", "next"]);
    assert_eq!(rig.model.request(3).await.last_user_text(), "last");
}
