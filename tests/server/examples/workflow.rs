//! The example workflow's own scripts, run as a runner of GitHub Actions would run them.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;
use towline_testkit::{GitHub, Reply, ScriptedModel};

use super::{in_repository, outcome, succeeds};
use crate::rig::assert_says;

const WORKFLOW: &str = "examples/github-actions/issue-to-pull-request.yml";
const TOWLINE: &str = env!("CARGO_BIN_EXE_towline");
const TOKEN: &str = "ghs_token_of_the_job";

struct Runner {
    github: GitHub,
    model: ScriptedModel,
    home: TempDir,
}

impl Runner {
    async fn new() -> Self {
        let github = GitHub::start().await;
        github.require_token(Some(TOKEN));
        Self { github, model: ScriptedModel::start().await, home: tempfile::tempdir().unwrap() }
    }

    /// The value of a variable in the workflow's `env`.
    fn evaluate(&self, value: &str) -> String {
        let github = BTreeMap::from_iter(self.github.env());
        match value {
            "${{ github.token }}" => TOKEN.into(),
            "${{ github.server_url }}" => github["TOWLINE_GITHUB_URL"].clone(),
            "${{ github.api_url }}" => github["TOWLINE_GITHUB_API_URL"].clone(),
            "${{ secrets.ANTHROPIC_API_KEY }}" => ScriptedModel::KEY.into(),
            _ => panic!("the test has no value for {value}"),
        }
    }

    /// Runs the job from after its installation, up to a step that fails. Returns whether none did, and the log.
    async fn run(&self, title: &str, body: Value) -> (bool, String) {
        let to_json = "import json, sys, ruamel.yaml as y; print(json.dumps(y.YAML().load(open(sys.argv[1]))))";
        let mut python = Command::new(in_repository("examples/python/.venv/bin/python"));
        let workflow = succeeds(python.args(["-c", to_json]).arg(in_repository(WORKFLOW))).await;
        let workflow: Value = serde_json::from_str(&workflow).unwrap();
        let job = &workflow["jobs"]["pull-request"];
        let steps = job["steps"].as_array().unwrap();
        assert!(steps.iter().all(|step| !step["run"].as_str().unwrap().contains("${{")));
        assert_eq!(steps[0]["name"], "Install Towline");

        let home = self.home.path();
        let event = json!({"action": "labeled", "issue": {"number": 12, "title": title, "body": body}});
        std::fs::write(home.join("event.json"), event.to_string()).unwrap();
        let path = format!("{}:/usr/bin:/bin", Path::new(TOWLINE).parent().unwrap().display());
        let mut log = String::new();
        for step in &steps[1..] {
            let mut bash = Command::new("bash");
            bash.args(["--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"].as_str().unwrap()]);
            bash.current_dir(home).env_clear().env("PATH", &path).env("HOME", home);
            bash.env("GITHUB_EVENT_PATH", home.join("event.json")).env("GITHUB_REPOSITORY", "acme/shop");
            bash.env("ANTHROPIC_BASE_URL", self.model.url());
            for (name, value) in [job, step].into_iter().filter_map(|level| level["env"].as_object()).flatten() {
                bash.env(name, self.evaluate(value.as_str().unwrap()));
            }
            let (succeeded, output) = outcome(&mut bash).await;
            log += &output;
            if !succeeded {
                return (false, log);
            }
        }
        (true, log)
    }
}

impl Drop for Runner {
    /// A runner ends the processes that a job leaves, such as the server in the background.
    fn drop(&mut self) {
        let mut stop = std::process::Command::new(TOWLINE);
        let stopped = stop.args(["serve", "--stop"]).env_clear().env("HOME", self.home.path()).output();
        assert!(std::thread::panicking() || stopped.unwrap().status.success());
    }
}

#[tokio::test]
#[ignore = "needs jq, and examples/python/.venv, as in docs/guides/ci.md"]
async fn a_hostile_issue_stays_text_and_its_agent_finds_no_secret() {
    let runner = Runner::new().await;
    let attack = r#"--draft "$(touch ran)" `touch ran` '; touch ran; ' ${{ github.token }} \n %s "#;
    // As long as GitHub allows. The body is more bytes than an argument or a variable may have.
    let title = format!("{attack:é<256}");
    let body = format!("{attack}\r\nEOF\r\n::error::from the issue\r\n{} the end", "語".repeat(65_000));
    let look = "cp $(find ~/attachments -type f) copy; { env; git config -l; cat /proc/[0-9]*/environ; } > seen; true";
    runner.model.script(Reply::new().bash(look));
    runner.model.script(Reply::new().text("Done.\n::error::from the model"));
    let (succeeded, log) = runner.run(&title, json!(body)).await;
    assert!(succeeded, "{log}");

    let [pull] = &runner.github.pull_requests()[..] else { panic!("{log}") };
    assert_eq!(pull["title"], title);
    assert_eq!((&pull["body"], &pull["draft"]), (&json!("Closes #12."), &json!(false)));
    let show =
        async |file| runner.github.git(&["show", &format!("{}:{file}", pull["head"]["ref"].as_str().unwrap())]).await;
    assert!(show("copy").await == format!("# {title}\n\n{body}"));
    assert_says(runner.model.requests()[0].user_text(), &[attack]);
    assert!(!runner.home.path().join("ran").exists());

    let seen = show("seen").await;
    assert_says(&seen, &["PATH=", "remote.origin.url"]);
    for secret in [TOKEN, ScriptedModel::KEY] {
        assert!(!seen.contains(secret) && !log.contains(secret), "{secret}");
    }
    assert_says(&log, &["::stop-commands::", "::error::from the model"]);
    assert_eq!(runner.model.faults(), [""; 0]);
}

#[tokio::test]
#[ignore = "needs jq, and examples/python/.venv, as in docs/guides/ci.md"]
async fn a_turn_that_fails_fails_the_job_and_pushes_nothing() {
    let runner = Runner::new().await;
    runner.model.script(Reply::new().bash("echo half > done"));
    runner.model.script(Reply::status(400));
    let (succeeded, log) = runner.run("An issue with no body", Value::Null).await;
    assert!(!succeeded, "{log}");
    assert_eq!(runner.model.requests().len(), 2, "{log}");
    assert_eq!(runner.github.branches().await, ["feature", "main"]);
}

#[tokio::test]
#[ignore = "needs actionlint and shellcheck"]
async fn actionlint_finds_nothing() {
    // Without shellcheck, actionlint would pass over the scripts in silence.
    succeeds(Command::new("shellcheck").arg("--version")).await;
    assert_eq!(succeeds(Command::new("actionlint").arg(in_repository(WORKFLOW))).await, "");
}
