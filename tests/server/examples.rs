//! The programs in `examples/`, on clients that are generated afresh from the OpenAPI document.

mod workflow;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;
use towline_client::wire::api::FailureReason;
use towline_testkit::{Reply, Server};

use crate::rig::{Rig, assert_says};

/// Generators and type checkers are slow on a busy machine.
const COMMAND_TIME_MAX: Duration = Duration::from_secs(300);

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Whether it succeeded, and its stdout followed by its stderr.
async fn outcome(command: &mut Command) -> (bool, String) {
    let output = tokio::time::timeout(COMMAND_TIME_MAX, command.kill_on_drop(true).output()).await;
    let output = output.expect("the command ends").unwrap_or_else(|error| panic!("{command:?}: {error}"));
    (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

async fn succeeds(command: &mut Command) -> String {
    let (succeeded, output) = outcome(command).await;
    assert!(succeeded, "{command:?}: {output}");
    output
}

/// A scratch copy of an example, and a server for it.
struct Example {
    folder: TempDir,
    rig: Rig,
}

impl Example {
    async fn new(files: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for file in files.iter().map(|file| in_repository(file)) {
            std::fs::copy(&file, folder.path().join(file.file_name().unwrap())).unwrap();
        }
        std::fs::write(folder.path().join("openapi.json"), towline_server::openapi()).unwrap();
        Self { folder, rig: Rig::new().await }
    }

    fn sh(&self, line: &str) -> Command {
        let programs = ["examples/python/.venv/bin", "examples/typescript/node_modules/.bin"].map(in_repository);
        let inherited = std::env::var_os("PATH").unwrap();
        let path = std::env::join_paths(programs.into_iter().chain(std::env::split_paths(&inherited))).unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", line]).current_dir(self.folder.path()).env("PATH", path).env("no_proxy", "*");
        command.env("TOWLINE_URL", self.rig.url()).env("TOWLINE_TOKEN", Server::TOKEN);
        command
    }

    /// Both programs do the same, and print the same.
    async fn check_program(&self, line: &str) {
        self.rig.model.script(Reply::new().bash("echo 'wc -w' > count.sh"));
        self.rig.model.script(Reply::new().text("I wrote count.sh."));
        assert_eq!(succeeds(&mut self.sh(line)).await, "I wrote count.sh.\nIt counts 3 words.\nwc -w\n");
        assert_says(self.rig.model.requests()[0].system(), &["Use only POSIX sh."]);

        self.rig.model.script(Reply::status(400));
        let (succeeded, output) = outcome(&mut self.sh(line)).await;
        assert!(!succeeded && output.contains("The agent is failed: "), "{output}");
        assert_eq!(self.rig.http("GET /api/agents", "").await.1, json!({"agents": []}));

        let (succeeded, output) = outcome(self.sh(line).env("TOWLINE_TOKEN", "wrong")).await;
        assert!(!succeeded && output.contains("invalid-token: "), "{output}");
    }

    /// Real answers by the names of their schemas, with every kind of part. They leave a failed and a completed agent.
    async fn answers(&self) -> Value {
        let rig = &self.rig;
        let calls = Reply::new().reasoning("Hm", "signed").text("Looking").bash("echo > a; echo > b; echo > c");
        rig.model.script(calls.tool("no such tool", json!([1])));
        rig.model.script(Reply::status(400));
        let attachment = rig.upload_attachment("log.txt", b"text".to_vec()).await.unwrap();
        let id = rig.begin(json!({"task": "task", "attachments": [attachment.id]})).await;
        rig.fails(id, FailureReason::Model).await;
        rig.shell("true").await;
        let get = async |path: &str| rig.http(&format!("GET /api{path}"), "").await.1;
        json!({
            "Page": get(&format!("/agents/{id}/messages")).await,
            "CheckpointList": get(&format!("/agents/{id}/checkpoints")).await,
            "AgentList": get("/agents").await,
            "ServerInfo": get("/server").await,
        })
    }
}

#[tokio::test]
#[ignore = "needs examples/python/.venv, as in docs/guides/ci.md"]
async fn the_python_client_is_generated_whole_and_reads_real_answers() {
    let files = [
        "examples/python/main.py",
        "examples/python/generator.yml",
        "examples/python/mypy.ini",
        "tests/server/examples/read_answers.py",
    ];
    let example = Example::new(&files).await;
    let generate = "openapi-python-client generate --path openapi.json --config generator.yml --meta none";
    succeeds(&mut example.sh(&format!("{generate} --fail-on-warning"))).await;
    succeeds(&mut example.sh("mypy --strict main.py read_answers.py")).await;
    example.check_program("python main.py").await;

    std::fs::write(example.folder.path().join("answers.json"), example.answers().await.to_string()).unwrap();
    succeeds(&mut example.sh("python read_answers.py answers.json")).await;
}

#[tokio::test]
#[ignore = "needs Node.js, and `npm ci` in examples/typescript"]
async fn the_typescript_client_has_the_types_of_real_answers() {
    let files = ["main.ts", "generate.ts", "package.json", "tsconfig.json"];
    let files = files.map(|file| format!("examples/typescript/{file}"));
    let example = Example::new(&files.each_ref().map(String::as_str)).await;
    let folder = example.folder.path();
    std::os::unix::fs::symlink(in_repository("examples/typescript/node_modules"), folder.join("node_modules")).unwrap();
    assert_eq!(succeeds(&mut example.sh("node generate.ts openapi.json")).await, "");
    example.check_program("node main.ts").await;

    // As literals, the answers may have no member that their types lack.
    let mut source = String::from("import type { components } from './towline.d.ts';\n");
    for (name, answer) in example.answers().await.as_object().unwrap() {
        source += &format!("export const real{name}: components['schemas']['{name}'] = {answer};\n");
    }
    source += "// @ts-expect-error\nexport const bad: components['schemas']['Part'] = { type: 'file' };\n";
    std::fs::write(folder.join("answers.ts"), source).unwrap();
    succeeds(&mut example.sh("tsc")).await;
}
