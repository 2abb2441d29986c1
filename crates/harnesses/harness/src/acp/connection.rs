//! JSON-RPC on the standard streams of a program in the sandbox.
//!
//! Updates and requests for permission stay plain JSON. The schema's types refuse one that lacks a required field, and
//! the agent would then wait for an answer for ever, or its tool call would go unseen.

use agent_client_protocol_schema::v1::{
    Error, RequestPermissionOutcome, RequestPermissionResponse, SelectedPermissionOutcome,
};
use bytes::{Bytes, BytesMut};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::codec::{AnyDelimiterCodec, Decoder};
use towline_link::{Link, Output, Process};
use towline_wire::Failure;
use towline_wire::channel::{Exec, ExecOutput};

const LINE_BYTES_MAX: usize = 32 << 20;
const UNREAD_LINES_MAX: usize = 256;

/// How much of what the agent printed beside the protocol a failure quotes.
const TAIL_BYTES_MAX: usize = 4 << 10;

pub(super) struct Connection {
    input: mpsc::Sender<Bytes>,
    output: Output,
    lines: AnyDelimiterCodec,
    unread: BytesMut,
    tail: Vec<u8>,
    requests: u64,
    /// While a prompt is being cancelled, ACP has every request for permission answered with `cancelled`.
    pub cancelling: bool,
}

pub(super) enum Incoming {
    Response {
        id: u64,
        result: Result<Value, String>,
    },
    /// The parameters of a `session/update`.
    Update(Value),
    /// The parameters of a request for permission, which has been granted.
    Granted(Value),
}

#[derive(Deserialize)]
struct Line {
    id: Option<Value>,
    method: Option<String>,
    #[serde(default)]
    params: Value,
    #[serde(default)]
    result: Value,
    error: Option<Value>,
}

pub(super) fn failure(what: impl std::fmt::Display) -> Failure {
    Failure::new("agent", format!("the agent {what}"))
}

impl Connection {
    pub async fn spawn(link: &Link, exec: &Exec) -> Result<Self, Failure> {
        let Process { input: mut pipe, output, .. } = link.spawn(exec).await?;
        let (input, mut unwritten) = mpsc::channel(UNREAD_LINES_MAX);
        // On a task of its own, so that an agent which writes and does not read cannot block the reading of its output.
        tokio::spawn(async move {
            while let Some(line) = unwritten.recv().await
                && pipe.send(line).await.is_ok()
            {}
        });
        let lines = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), LINE_BYTES_MAX);
        Ok(Self { input, output, lines, unread: BytesMut::new(), tail: Vec::new(), requests: 0, cancelling: false })
    }

    fn write(&self, mut message: Value) -> Result<(), Failure> {
        message["jsonrpc"] = "2.0".into();
        match self.input.try_send(format!("{message}\n").into()) {
            Err(mpsc::error::TrySendError::Full(_)) => Err(self.failure("does not read its input")),
            // If it has ended, its output says how.
            _ => Ok(()),
        }
    }

    pub fn notify(&self, method: &str, params: impl Serialize) -> Result<(), Failure> {
        self.write(json!({ "method": method, "params": params }))
    }

    /// Returns the id that the response will have.
    pub fn request(&mut self, method: &str, params: impl Serialize) -> Result<u64, Failure> {
        self.requests += 1;
        self.write(json!({ "id": self.requests, "method": method, "params": params })).map(|()| self.requests)
    }

    /// The inner error is the agent's refusal.
    pub async fn call(
        &mut self,
        method: &str,
        params: impl Serialize,
        mut on_update: impl FnMut(&Value),
    ) -> Result<Result<Value, String>, Failure> {
        let request_id = self.request(method, params)?;
        loop {
            match self.next().await? {
                Incoming::Response { id, result } if id == request_id => return Ok(result),
                Incoming::Update(params) => on_update(&params["update"]),
                _ => {}
            }
        }
    }

    /// Cancel-safe. Its requests are answered here.
    pub async fn next(&mut self) -> Result<Incoming, Failure> {
        loop {
            let line = self.line().await?;
            let Ok(Line { id, method, params, result, error }) = parsed(&line) else {
                self.keep_output(&line);
                self.keep_output(b"\n");
                continue;
            };
            match (method.as_deref(), id) {
                (Some("session/update"), None) => return Ok(Incoming::Update(params)),
                (Some("session/request_permission"), Some(id)) if self.cancelling => {
                    let response = RequestPermissionResponse::new(RequestPermissionOutcome::Cancelled);
                    self.write(json!({ "id": id, "result": response }))?;
                }
                (Some("session/request_permission"), Some(id)) => {
                    self.write(
                        json!({ "id": id, "result": RequestPermissionResponse::new(grant(&params["options"])) }),
                    )?;
                    return Ok(Incoming::Granted(params));
                }
                (Some(_), Some(id)) => self.write(json!({ "id": id, "error": Error::method_not_found() }))?,
                (None, Some(id)) if id.is_u64() => {
                    let result = error.map_or(Ok(result), |error| Err(error_text(&error)));
                    return Ok(Incoming::Response { id: id.as_u64().unwrap_or_default(), result });
                }
                _ => {}
            }
        }
    }

    async fn line(&mut self) -> Result<Bytes, Failure> {
        loop {
            let too_long = |_| failure(format!("sent a line of over {} MiB", LINE_BYTES_MAX >> 20));
            if let Some(line) = self.lines.decode(&mut self.unread).map_err(too_long)? {
                return Ok(line);
            }
            match self.output.next().await {
                Some(ExecOutput::Stdout(bytes)) => self.unread.extend_from_slice(&bytes),
                Some(ExecOutput::Stderr(bytes)) => self.keep_output(&bytes),
                Some(ExecOutput::Exited(status)) => return Err(self.failure(format!("exited with status {status}"))),
                Some(ExecOutput::Failed(cause)) => return Err(cause),
                None => return Err(self.failure("has ended")),
            }
        }
    }

    fn keep_output(&mut self, bytes: &[u8]) {
        self.tail.extend_from_slice(&bytes[bytes.len().saturating_sub(TAIL_BYTES_MAX)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES_MAX));
    }

    pub fn failure(&self, what: impl std::fmt::Display) -> Failure {
        match String::from_utf8_lossy(&self.tail).trim() {
            "" => failure(what),
            output => failure(format!("{what}. Its last output:\n{output}")),
        }
    }
}

/// JavaScript writes half of a surrogate pair where it has cut a string, and serde refuses that. An answer or a
/// request that was passed over for it would be waited on for ever.
fn parsed(line: &[u8]) -> serde_json::Result<Line> {
    serde_json::from_slice(line).or_else(|_| serde_json::from_slice(&without_half_pairs(line)))
}

fn without_half_pairs(line: &[u8]) -> Vec<u8> {
    const REPLACEMENT: &[u8] = br"\ufffd";
    const WIDTH: usize = REPLACEMENT.len();
    let unit = |at: usize| {
        let digits = line.get(at..at + WIDTH)?.strip_prefix(br"\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let mut mended = line.to_vec();
    let mut at = 0;
    while at < line.len() {
        at += match unit(at) {
            Some(0xd800..=0xdbff) if matches!(unit(at + WIDTH), Some(0xdc00..=0xdfff)) => 2 * WIDTH,
            Some(0xd800..=0xdfff) => {
                mended[at..at + WIDTH].copy_from_slice(REPLACEMENT);
                WIDTH
            }
            _ if line[at] == b'\\' => 2,
            _ => 1,
        };
    }
    mended
}

/// The sandbox is the boundary. A lasting grant would be written into the project's files, so it comes second.
fn grant(options: &Value) -> RequestPermissionOutcome {
    let of_kind = |kind: &str| options.as_array()?.iter().find(|option| option["kind"] == kind);
    match of_kind("allow_once").or_else(|| of_kind("allow_always")).and_then(|option| option["optionId"].as_str()) {
        Some(id) => RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(id.to_owned())),
        None => RequestPermissionOutcome::Cancelled,
    }
}

fn error_text(error: &Value) -> String {
    let message = error["message"].as_str().unwrap_or("no reason given");
    let data = &error["data"];
    let mut text = match [data, &data["message"], &data["details"]].into_iter().find_map(Value::as_str) {
        Some(detail) if !message.contains(detail) => format!("{message}: {detail}"),
        _ => message.to_owned(),
    };
    text.truncate(text.floor_char_boundary(TAIL_BYTES_MAX));
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_of_a_surrogate_pair_does_not_lose_its_line() {
        let line = br#"{"id":1,"result":["cut \ud83d","\ude00\ud83d\ud83d\ude00","\\ud83d \u00e9"]}"#;
        assert_eq!(parsed(line).unwrap().result, json!(["cut \u{fffd}", "\u{fffd}\u{fffd}😀", r"\ud83d é"]));
        assert!(parsed(br"a banner \ud8\").is_err());
    }
}
