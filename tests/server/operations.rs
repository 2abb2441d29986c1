//! What an operator's tools read: readiness, metrics and the log.

use serde_json::Value;

use crate::rig::{Rig, User, assert_says};

#[tokio::test]
async fn readiness_and_metrics_need_no_token_and_a_json_log_names_each_turn() {
    let rig = Rig::with([("TOWLINE_LOG_FORMAT", " JSON "), ("TOWLINE_LOG", "debug")]).await;
    let id = rig.shell("echo private-words").await;
    let stranger = User::new(rig.url(), "");
    assert_eq!(stranger.http("GET /readyz", "").await.0, 200);
    let metrics = stranger.request("GET /metrics").send().await.unwrap().text().await.unwrap();
    for line in [
        "towline_live_sandboxes 1\n",
        "towline_turns_total{status=\"completed\"} 1\n",
        "towline_request_seconds_count{operation=\"startAgent\",status=\"201\"} 1\n",
        "towline_commit_seconds_count",
    ] {
        assert_says(&metrics, &[line]);
    }
    let log = rig.server.log();
    let events: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(events.iter().any(|event| event["agent"] == id.to_string() && event["status"] == "completed"), "{log}");
    assert!(!log.contains("private-words") && !metrics.contains(&id.to_string()));
}

#[tokio::test]
async fn bad_settings_for_replicas_stop_the_start_and_keep_the_password_to_themselves() {
    let mut rig = Rig::new().await;
    rig.server.stop();
    for (name, value, words) in [
        ("TOWLINE_DATABASE_URL", "mysql://user:secret@127.0.0.1/db", "postgres"),
        ("TOWLINE_DATABASE_URL", &rig.model.url().replace("http://", "postgres://user:secret@"), "database"),
        ("TOWLINE_LEASE", "1ms", "from a second"),
        ("TOWLINE_REPLICA_URL", "10.0.0.5:7477", "such as http://"),
        ("TOWLINE_LOG_FORMAT", "xml", "text or json"),
    ] {
        let mut command = tokio::process::Command::from(rig.server.command());
        let output = command.args(["serve", "--listen", "127.0.0.1:0"]).env(name, value).output().await.unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        let words =
            if cfg!(feature = "postgres") || name != "TOWLINE_DATABASE_URL" { words } else { "--features postgres" };
        assert!(!output.status.success() && said.contains(words) && !said.contains("secret"), "{said}");
    }
}

#[tokio::test]
async fn broken_settings_are_refused_by_their_line_however_the_file_begins() {
    let mut rig = Rig::new().await;
    rig.server.stop();
    std::fs::write(rig.server.data().join("settings.toml"), "\u{feff}\r\n\r\nmodel = \r\n").unwrap();
    let output = rig.server.command().args(["serve", "--listen", "127.0.0.1:0"]).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(said.contains("settings.toml, line 3"), "{said}");
}
