//! Talking to an agent from other commands.

use crate::world::World;

#[tokio::test]
async fn steers_overtake_queued_messages_and_withdrawn_ones_never_arrive() {
    let world = World::new().await;
    let (id, gate) = world.busy_agent().await;
    world.run(&["send", "--queue", &id[..4], "the", "queued", "one"]).await.ok();
    let regretted = world.run(&["send", &id, "regret"]).await.ok().out;
    world.pipe("\u{feff}the\r\nsteer\r\n", &["send", &id]).await.ok();
    world.run(&["send", &id, "a slip"]).await.ok();
    world.run(&["withdraw", &id]).await.ok().notes(&["a slip"]);
    world.run(&["withdraw", &id, &regretted[..8].to_uppercase()]).await.ok().notes(&["regret"]);
    world.run(&["log", &id]).await.ok().prints(&["Working", "waiting", "the queued one", "waiting", "the steer"]);

    gate.open();
    let log = world.run(&["log", "--follow", &id]).await.ok();
    assert_eq!(log.out, "› the task\n\nWorking\nFinished\n\n› the\n  steer\n\nok\n\n› the queued one\n\nok\n");
    assert_eq!(world.model.request(1).await.last_user_text(), "the\nsteer");
    world.run(&["withdraw", &id]).await.exits(1).notes(&["no message is waiting"]);
}

#[tokio::test]
async fn resume_sends_what_a_stop_missed() {
    let world = World::new().await;
    let (id, _gate) = world.busy_agent().await;
    world.run(&["send", "--queue", &id, "later"]).await.ok();
    world.run(&["stop", &id]).await.ok();
    world.run(&["attach", &id]).await.exits(130).prints(&["Stopped", "Not delivered: later"]);
    world.run(&["resume", &id]).await.ok().notes(&["Resumed"]);
    world.run(&["attach", &id]).await.ok().prints(&["Stopped", "› later", "ok"]);
    world.run(&["resume", &id]).await.ok().notes(&["nothing to resume"]);
}

#[tokio::test]
async fn a_view_outlives_a_restart_of_the_server_with_no_gap_and_no_double() {
    let world = World::new().await;
    world.model.script(towline_testkit::Reply::new().text("Before").bash("echo once"));
    let (id, _gate) = world.busy_agent().await;
    let mut view = world.spawn(&["attach", &id]);
    view.until("Working").await;
    world.run(&["serve", "--stop"]).await.ok();
    let ran = view.end().await.ok().prints(&["Before", "  once", "Working", "interrupted", "ok"]);
    assert_eq!([ran.out.matches("Before").count(), ran.out.matches("Working").count()], [1, 1]);
}

#[tokio::test]
async fn erasing_an_agent_ends_its_view() {
    let world = World::new().await;
    let (id, _gate) = world.busy_agent().await;
    let mut view = world.spawn(&["attach", &id]);
    view.until("Working").await;
    world.run(&["rm", &id, "00000000"]).await.exits(1).notes(&["no agent"]);
    world.run(&["rm", &id]).await.ok();
    view.end().await.exits(1).notes(&["erased"]);
}
