//! An editor's end of `towline acp`. It fails on any line of stdout that is not JSON-RPC.

use std::collections::HashMap;
use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::time::timeout;

use crate::world::{PATIENCE, World};

pub struct Editor {
    child: Child,
    stdin: ChildStdin,
    stdout: Lines<BufReader<ChildStdout>>,
    requests: u64,
    /// By their ids, as JSON.
    responses: HashMap<String, Value>,
    pub updates: Vec<Value>,
    pub session: Value,
}

pub fn text(text: &str) -> Value {
    json!([{"type": "text", "text": text}])
}

impl Editor {
    /// As editors do, it runs the command in another folder than the project's.
    pub async fn start(world: &World, flags: &[&str]) -> Self {
        let mut command = world.command(&[&["acp"], flags].concat());
        let mut child = command.current_dir(world.outside("home")).stderr(Stdio::inherit()).spawn().unwrap();
        let mut editor = Self {
            stdin: child.stdin.take().unwrap(),
            stdout: BufReader::new(child.stdout.take().unwrap()).lines(),
            child,
            requests: 0,
            responses: HashMap::new(),
            updates: Vec::new(),
            session: Value::Null,
        };
        assert_eq!(editor.call("initialize", json!({"protocolVersion": 2})).await["protocolVersion"], 1);
        editor
    }

    /// With a new session in the world's repository.
    pub async fn open(world: &World, flags: &[&str], mcp_servers: Value) -> Self {
        let mut editor = Self::start(world, flags).await;
        let opened = editor.call("session/new", json!({"cwd": world.outside("repo"), "mcpServers": mcp_servers})).await;
        editor.session = opened["sessionId"].clone();
        editor
    }

    pub async fn load(world: &World, session: &Value, mcp_servers: Value) -> Self {
        let mut editor = Self::start(world, &[]).await;
        editor.session = session.clone();
        let params = json!({"sessionId": session, "cwd": world.outside("repo"), "mcpServers": mcp_servers});
        let loaded = editor.call("session/load", params).await;
        assert!(loaded["configOptions"].is_array(), "{loaded}");
        editor
    }

    pub async fn write(&mut self, line: impl ToString) {
        self.stdin.write_all((line.to_string() + "\n").as_bytes()).await.unwrap();
    }

    /// Returns the request's id.
    pub async fn send(&mut self, method: &str, params: Value) -> Value {
        self.requests += 1;
        self.write(json!({"jsonrpc": "2.0", "id": self.requests, "method": method, "params": params})).await;
        json!(self.requests)
    }

    /// The result, or else the error.
    pub async fn answer(&mut self, id: Value) -> Value {
        loop {
            match self.responses.remove(&id.to_string()) {
                Some(response) => return response.get("result").unwrap_or(&response["error"]).clone(),
                None => self.read().await,
            }
        }
    }

    pub async fn call(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params).await;
        self.answer(id).await
    }

    pub async fn begin(&mut self, prompt: Value) -> Value {
        self.send("session/prompt", json!({"sessionId": self.session, "prompt": prompt})).await
    }

    /// Returns what the agent says in a turn that must end well.
    pub async fn prompt(&mut self, words: &str) -> String {
        let before = self.said().len();
        let id = self.begin(text(words)).await;
        let answer = self.answer(id).await;
        assert_eq!(answer, json!({"stopReason": "end_turn"}), "{words}: {}", self.said());
        self.said()[before..].into()
    }

    /// Returns the message of a prompt's error.
    pub async fn refusal(&mut self, words: &str) -> String {
        let id = self.begin(text(words)).await;
        let answer = self.answer(id).await;
        answer["message"].as_str().unwrap_or_else(|| panic!("{words}: {answer}")).into()
    }

    pub async fn cancel(&mut self) {
        self.write(json!({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": self.session}})).await;
    }

    /// Reads until the updates hold `text`.
    pub async fn until(&mut self, text: &str) {
        while !self.said().contains(text) && !json!(self.updates).to_string().contains(text) {
            self.read().await;
        }
    }

    pub fn all(&self, kind: &str) -> Vec<&Value> {
        self.updates.iter().filter(|update| update["sessionUpdate"] == kind).collect()
    }

    pub fn chunks(&self, kind: &str) -> String {
        self.all(kind).iter().map(|chunk| chunk["content"]["text"].as_str().unwrap()).collect()
    }

    pub fn said(&self) -> String {
        self.chunks("agent_message_chunk")
    }

    /// Each call as its last update left it.
    pub fn calls(&self) -> Vec<&Value> {
        let newest = |id: &Value| self.updates.iter().rfind(|update| update["toolCallId"] == *id).unwrap();
        self.all("tool_call").iter().map(|call| newest(&call["toolCallId"])).collect()
    }

    pub async fn close(self) {
        let Self { mut child, stdin, .. } = self;
        drop(stdin);
        assert!(timeout(PATIENCE, child.wait()).await.unwrap().unwrap().success());
    }

    async fn read(&mut self) {
        let Ok(Ok(Some(line))) = timeout(PATIENCE, self.stdout.next_line()).await else {
            panic!("nothing more came, after {:#}", json!(self.updates));
        };
        let message: Value = serde_json::from_str(&line).unwrap();
        assert_eq!(message["jsonrpc"], "2.0");
        if message["method"] == "session/update" {
            self.updates.push(message["params"]["update"].clone());
        } else {
            assert_eq!(self.responses.insert(message["id"].to_string(), message), None, "answered twice");
        }
    }
}
