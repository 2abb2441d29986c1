//! Runs the JavaScript beside this file. `npm ci` here installs what it needs.

use std::path::Path;

use tokio::process::Command;
use towline_testkit::GitHub;

use crate::TOWLINE;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/console");

/// Each file has a browser, which takes some hundreds of megabytes.
const FILES_AT_ONCE_MAX: usize = 4;

async fn succeeds(command: &mut Command) {
    assert!(Path::new(FOLDER).join("node_modules").is_dir(), "run `npm ci` in tests/console");
    assert!(command.current_dir(FOLDER).kill_on_drop(true).status().await.expect("Node is installed").success());
}

#[tokio::test]
#[ignore = "needs Node"]
async fn the_javascript_is_well_typed() {
    succeeds(Command::new("node").arg("node_modules/.bin/tsc")).await;
}

/// `CONSOLE_TESTS` is a pattern that chooses tests by name.
#[tokio::test]
#[ignore = "needs Node, Chromium and Firefox"]
async fn the_page_works_in_browsers() {
    let github = GitHub::start().await;
    let mut node = Command::new("node");
    // Each test has a server and a browser context of its own, and spends much of its time waiting.
    let files_at_once = std::thread::available_parallelism().map_or(1, usize::from).min(FILES_AT_ONCE_MAX);
    node.args(["--test", &format!("--test-concurrency={files_at_once}"), "--test-reporter=spec"]);
    node.args(std::env::var("CONSOLE_TESTS").map(|pattern| format!("--test-name-pattern={pattern}")));
    succeeds(node.env("TOWLINE_BIN", TOWLINE).envs(github.env())).await;
}
