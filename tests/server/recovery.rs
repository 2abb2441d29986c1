//! The server is killed or stopped, and its agents go on with no help from a client.

use serde_json::json;
use towline_client::wire::api::{Delivery, FailureReason, Message};
use towline_testkit::{Gate, GitHub, Reply, Sleeper, until};

use crate::rig::{Inside, Rig, assert_says};

#[tokio::test]
async fn a_command_that_a_restart_cut_is_not_run_again_and_the_queue_goes_on() {
    for (killed, outcome) in [(true, "outcome is unknown"), (false, "so far\n[interrupted")] {
        let mut rig = Rig::new().await;
        let sleeper = Sleeper::unique();
        let long = format!("echo so far | tee -a ran; {}", sleeper.command());
        rig.model.script(Reply::new().bash(long).bash("echo second >> ran"));
        rig.model.script(Reply::new().bash("cat ran"));
        let id = rig.begin(json!({"task": "task"})).await;
        sleeper.started().await;
        let message = Message::new("queued", Delivery::Queue).with_key("key");
        let sent = rig.send(id, &message).await.unwrap().message_id;
        if killed {
            rig.server.kill();
        } else {
            assert!(rig.server.stop());
        }
        sleeper.ended().await;
        rig.restart().await;

        let heard = rig.model.request(3).await;
        assert_says(heard.user_text(), &["task", "restarted", "\nqueued"]);
        assert_says(heard.tool_results()[..2].concat(), &[outcome, "never started"]);
        assert_eq!(heard.tool_results()[2], "so far\n");
        assert_eq!(rig.send(id, &message).await.unwrap().message_id, sent);
        rig.completes(id).await;
        assert_eq!(rig.conversation(id).await, ["1> task", "1< ok", "2> queued", "2< ok"]);
    }
}

#[tokio::test]
async fn reasoning_and_signatures_go_back_after_a_restart_as_they_came() {
    let mut rig = Rig::new().await;
    for model in ["anthropic/scripted", "openai/scripted"] {
        rig.model.script(Reply::new().reasoning(" I\0 think\n😀 ", "sig/+=").bash("true"));
        let gate = rig.stall_after(Reply::new());
        let id = rig.begin(json!({"task": "task", "model": model})).await;
        gate.reached().await;
        rig.server.kill();
        rig.restart().await;
        rig.completes(id).await;
        let requests = rig.model.requests();
        let [before, after] = requests.last_chunk().unwrap().each_ref().map(|request| {
            request.body["messages"].as_array().unwrap().iter().find(|message| message["role"] == "assistant").unwrap()
        });
        assert_eq!(before, after);
        assert_says(after, &[r#"" I\u0000 think\n😀 ""#, r#""sig/+=""#]);
    }
}

#[tokio::test]
async fn a_first_start_that_a_kill_cut_is_begun_again_and_run_containers_are_cleaned_up() {
    let github = GitHub::start().await;
    let gate = Gate::new();
    let mut rig = Rig::with(github.env()).await;
    let container = rig.container(json!({})).await.unwrap();
    container.put("/workspace/marker", "").await.unwrap();
    assert!(rig.keeps_file("marker"));
    // With a token, only the clone asks git.
    rig.set_github_token("token").await.unwrap();
    github.hold_clones(&gate);
    let id = rig.begin(json!({"task": "cat README", "model": "shell", "repository": "acme/shop"})).await;
    gate.reached().await;
    rig.server.kill();
    gate.open();
    rig.restart().await;
    rig.completes(id).await;
    assert_eq!(rig.results(id).await, ["hello\n"]);
    until("the container's files to go", async || (!rig.keeps_file("marker")).then_some(())).await;
}

#[tokio::test]
async fn a_turn_that_is_interrupted_ten_times_at_one_step_fails() {
    let mut rig = Rig::new().await;
    let never = Gate::new();
    rig.model.otherwise(move |_| Reply::new().pause(&never));
    let id = rig.begin(json!({"task": "task"})).await;
    for call in 0..10 {
        rig.model.request(call).await;
        rig.server.kill();
        rig.restart().await;
    }
    assert_says(rig.fails(id, FailureReason::Other).await, &["10 times", "resume"]);
}
