//! A user's machine in a temporary folder.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use towline_testkit::{Gate, Reply, ScriptedModel};

/// How long a test waits for something to happen before it fails.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The first command starts the server, and dropping the world stops it.
pub struct World {
    folder: TempDir,
    pub model: ScriptedModel,
    /// For every command, and so for the server.
    pub variables: Vec<(String, String)>,
}

impl World {
    /// Its repository has one commit, of `a.txt`.
    pub async fn new() -> Self {
        let world =
            Self { folder: TempDir::new().unwrap(), model: ScriptedModel::start().await, variables: Vec::new() };
        ["repo", "home", "tmp"].into_iter().for_each(|name| fs::create_dir(world.outside(name)).unwrap());
        world.write("a.txt", "one\n");
        world.git(&["init", "-q"]);
        world.git(&["add", "."]);
        world.git(&["-c", "user.name=Ada", "-c", "user.email=ada@example.com", "commit", "-qm", "The first commit"]);
        world
    }

    pub fn outside(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.outside("repo").join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn git(&self, args: &[&str]) -> String {
        let output = self.program("git").args(args).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Runs a script in the repository, and returns what it prints. `save MESSAGE` commits everything.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let script = format!("save() {{ git add -A; git commit -qm \"$1\" --allow-empty; }}\n{script}");
        let output = self.program("sh").args(["-ec", &script]).output().unwrap();
        assert!(
            output.status.success(),
            "{script}\n{}",
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        );
        String::from_utf8_lossy(&output.stdout).into()
    }

    /// As [`Self::new`], for a user whose git knows their name, after `script` has run.
    pub async fn after(script: &str) -> Self {
        let world = Self::new().await;
        world.sh("git config --global user.name Tester; git config --global user.email tester@example.com
                  git config --global protocol.file.allow always; git config --global init.defaultBranch main; git branch -M main");
        world.sh(script);
        world
    }

    /// Runs a script in an agent's sandbox.
    pub async fn in_sandbox(&self, id: &str, script: &str) -> Ran {
        self.pipe("", &["exec", id, "--", "sh", "-ec", script]).await
    }

    /// As [`Self::run`], in another folder, which is named from the repository.
    pub async fn run_in(&self, folder: &str, args: &[&str]) -> Ran {
        Running::new(self.command(args).current_dir(self.path(folder))).end().await
    }

    pub fn program(&self, program: &str) -> std::process::Command {
        let mut command = std::process::Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).envs(self.model.env());
        command.env("HOME", self.outside("home")).env("TMPDIR", self.outside("tmp"));
        command.env("TOWLINE_DATA", self.outside("data")).env("TOWLINE_MODEL", "openai/scripted");
        command.envs(self.variables.clone());
        command.env("GIT_CEILING_DIRECTORIES", self.folder.path()).current_dir(self.outside("repo"));
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::from(self.program(env!("CARGO_BIN_EXE_towline")));
        command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        command
    }

    pub fn spawn(&self, args: &[&str]) -> Running {
        Running::new(&mut self.command(args))
    }

    /// With a stdin that stays open and silent.
    pub async fn run(&self, args: &[&str]) -> Ran {
        self.spawn(args).end().await
    }

    pub async fn pipe(&self, input: impl AsRef<[u8]>, args: &[&str]) -> Ran {
        let mut running = self.spawn(args);
        running.say(input).await;
        running.stdin = None;
        running.end().await
    }

    /// The id of an agent that has run `script` with the model `shell`.
    pub async fn agent_after(&self, script: &str) -> String {
        self.agent_with(&[], script).await
    }

    /// The same, started with further flags.
    pub async fn agent_with(&self, flags: &[&str], script: &str) -> String {
        let id =
            self.run(&[&["start", "--model", "shell"], flags, &[script]].concat()).await.ok().out.trim().to_owned();
        self.run(&["attach", &id]).await.ok();
        id
    }

    /// Makes the model's next reply say `Working`, and wait at the gate before it says the rest.
    pub fn hold_next_reply(&self) -> Gate {
        let gate = Gate::new();
        self.model.script(Reply::new().text("Working\n").pause(&gate).text("Finished"));
        gate
    }

    /// An agent in the middle of its first answer.
    pub async fn busy_agent(&self) -> (String, Gate) {
        let gate = self.hold_next_reply();
        let id = self.run(&["start", "--empty", "the task"]).await.ok().out.trim().to_owned();
        gate.reached().await;
        (id, gate)
    }

    pub async fn only_agent(&self) -> serde_json::Value {
        serde_json::from_str(&self.run(&["ls", "--json"]).await.ok().out).unwrap()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let _ = self.program(env!("CARGO_BIN_EXE_towline")).args(["serve", "--stop"]).output();
    }
}

pub struct Running {
    child: Child,
    stdin: Option<ChildStdin>,
    stdout: Option<BufReader<ChildStdout>>,
    out: String,
}

impl Running {
    pub fn new(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        Self { stdin: child.stdin.take(), stdout: child.stdout.take().map(BufReader::new), child, out: String::new() }
    }

    pub async fn say(&mut self, input: impl AsRef<[u8]>) {
        self.stdin.as_mut().unwrap().write_all(input.as_ref()).await.unwrap();
    }

    /// Reads lines of stdout until one holds `text`, and returns them.
    pub async fn until(&mut self, text: &str) -> String {
        let start = self.out.len();
        while !self.out[start..].contains(text) {
            let read = tokio::time::timeout(PATIENCE, self.stdout.as_mut().unwrap().read_line(&mut self.out)).await;
            assert!(matches!(read, Ok(Ok(1..))), "no {text:?} in:\n{}", self.out);
        }
        self.out[start..].into()
    }

    /// As every user of the machine can read them.
    pub fn arguments(&self) -> String {
        fs::read_to_string(format!("/proc/{}/cmdline", self.child.id().unwrap())).unwrap().replace('\0', " ")
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.child.id().unwrap() as i32).unwrap(), signal).unwrap();
    }

    pub async fn end(self) -> Ran {
        let Self { child, stdin: _open, stdout, mut out } = self;
        let rest = async {
            if let Some(mut stdout) = stdout {
                stdout.read_to_string(&mut out).await.unwrap();
            }
        };
        let ended = tokio::time::timeout(PATIENCE, async { tokio::join!(child.wait_with_output(), rest).0 }).await;
        let output = ended.unwrap_or_else(|_| panic!("the command did not end, after:\n{out}")).unwrap();
        Ran { code: output.status.code(), out, err: String::from_utf8(output.stderr).unwrap() }
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// Stdout holds these, in this order.
    #[track_caller]
    pub fn prints(self, texts: &[&str]) -> Self {
        assert!(holds_in_order(&self.out, texts), "expected {texts:?} in {self:#?}");
        self
    }

    /// Stderr holds these, in this order.
    #[track_caller]
    pub fn notes(self, texts: &[&str]) -> Self {
        assert!(holds_in_order(&self.err, texts), "expected {texts:?} in {self:#?}");
        self
    }
}

pub fn holds_in_order(whole: &str, texts: &[&str]) -> bool {
    texts.iter().try_fold(whole, |rest, text| Some(rest.split_once(text)?.1)).is_some()
}
