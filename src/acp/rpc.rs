//! JSON-RPC on the standard streams, one message to a line.

use std::io::{self, BufRead, Read};

use agent_client_protocol_schema::v1::{Error, ErrorCode};
use anyhow::Result;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::print;

/// It has room for the largest attachment, in Base64.
const LINE_BYTES_MAX: usize = 64 << 20;
/// How much of a longer line is searched for the request's id.
const HEAD_BYTES: usize = 1 << 10;
const UNREAD_LINES_MAX: usize = 16;

/// A request, or with no id a notification.
pub struct Call {
    pub id: Option<Value>,
    pub method: String,
    params: Option<Box<RawValue>>,
}

/// The error has the id to answer with, which is null if none could be read.
pub type Incoming = Result<Call, (Value, Error)>;

#[derive(Deserialize)]
struct Envelope {
    id: Option<Value>,
    #[serde(default)]
    jsonrpc: Value,
    method: Option<Value>,
    params: Option<Box<RawValue>>,
    result: Option<IgnoredAny>,
    error: Option<IgnoredAny>,
}

impl Call {
    pub fn params<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(self.params.as_deref().map_or("{}", RawValue::get))
            .map_err(|cause| invalid(format!("the parameters of {} are wrong: {cause}", self.method)))
    }
}

pub fn invalid(message: impl Into<String>) -> anyhow::Error {
    error(ErrorCode::InvalidParams, message).into()
}

pub fn error(code: ErrorCode, message: impl Into<String>) -> Error {
    Error::new(code.into(), message)
}

/// Reads standard input on a thread of its own, so that it goes on while a write waits for the editor.
pub fn listen() -> mpsc::Receiver<Incoming> {
    let (sender, receiver) = mpsc::channel(UNREAD_LINES_MAX);
    std::thread::spawn(move || {
        let mut input = io::stdin().lock();
        while let Ok(Some(incoming)) = read(&mut input, LINE_BYTES_MAX)
            && sender.blocking_send(incoming).is_ok()
        {}
    });
    receiver
}

/// `None` at the end of the input.
fn read(input: &mut impl BufRead, bytes_max: usize) -> io::Result<Option<Incoming>> {
    loop {
        let mut line = Vec::new();
        if input.by_ref().take(bytes_max as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            return Ok(None);
        }
        if line.len() > bytes_max && !line.ends_with(b"\n") {
            input.skip_until(b'\n')?;
            let message = format!("the message is over {} MiB: send less at once", bytes_max >> 20);
            return Ok(Some(Err((id_in_head(&line).unwrap_or_default(), error(ErrorCode::InvalidRequest, message)))));
        }
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        if let Some(incoming) = parse(line) {
            return Ok(Some(incoming));
        }
    }
}

/// `None` for a blank line, and for a response, which must not be answered.
fn parse(line: &[u8]) -> Option<Incoming> {
    let refuse = |id: Option<Value>| {
        let message = r#"a message is one object, with "jsonrpc": "2.0" and a method"#;
        Some(Err((id.unwrap_or_default(), error(ErrorCode::InvalidRequest, message))))
    };
    line.first()?;
    match serde_json::from_slice(line) {
        Err(cause) if serde_json::from_slice::<Box<RawValue>>(line).is_err() => {
            Some(Err((Value::Null, error(ErrorCode::ParseError, format!("the line is not JSON: {cause}")))))
        }
        // Serde would take a list for the members in their order.
        Ok(_) if !line.starts_with(b"{") => refuse(None),
        Ok(Envelope { id: Some(id), .. }) if !id.is_string() && !id.is_number() => refuse(None),
        Ok(Envelope { id, jsonrpc, method: Some(Value::String(method)), params, .. }) if jsonrpc == "2.0" => {
            Some(Ok(Call { id, method, params }))
        }
        Ok(Envelope { method: None, result, error, .. }) if result.is_some() || error.is_some() => None,
        Ok(Envelope { id, .. }) => refuse(id),
        Err(_) => refuse(None),
    }
}

/// Without its id, the editor would wait for ever for the answer to a request that is too long.
fn id_in_head(line: &[u8]) -> Option<Value> {
    let head = String::from_utf8_lossy(&line[..line.len().min(HEAD_BYTES)]);
    let (before, _) = head.split_once(r#""params""#)?;
    serde_json::from_str::<Envelope>(&format!(r#"{before}"params":null}}"#)).ok()?.id
}

pub fn respond(id: &Value, answer: Result<Value>) {
    write(&match answer {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err(cause) => {
            let internal = |cause: anyhow::Error| error(ErrorCode::InternalError, format!("{cause:#}"));
            json!({"jsonrpc": "2.0", "id": id, "error": cause.downcast::<Error>().unwrap_or_else(internal)})
        }
    });
}

pub fn notify(method: &str, params: Value) {
    write(&json!({"jsonrpc": "2.0", "method": method, "params": params}));
}

fn write(message: &Value) {
    // It fails when the editor has gone, and then standard input ends too.
    let _ = print::json(message);
}

#[test]
fn each_bad_line_gets_its_error_and_the_next_is_read() {
    let long = format!(r#"{{"jsonrpc":"2.0","id":7,"method":"m","params":"{}"}}"#, "x".repeat(200));
    let lines = [
        "\u{feff}{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"a\"}\r",
        " ",
        "{oops",
        r#"[2, "2.0", "m", null, null, null]"#,
        r#"{"id":3,"method":"m"}"#,
        r#"{"jsonrpc":"2.0","id":4,"result":{}}"#,
        &long,
        r#"{"jsonrpc":"2.0","method":"b","params":"\ud83d"}"#,
    ];
    let mut input = io::Cursor::new(lines.join("\n"));
    let seen = std::iter::from_fn(|| read(&mut input, 100).unwrap()).map(|incoming| match incoming {
        Ok(call) => json!([call.id, call.method]),
        Err((id, error)) => json!([id, error.code]),
    });
    assert_eq!(
        Value::from_iter(seen),
        json!([[1, "a"], [null, -32700], [null, -32600], [3, -32600], [7, -32600], [null, "b"]])
    );
}
