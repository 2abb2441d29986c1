//! The image's own agent: a program that serves HTTP on the sandbox's loopback.

mod client;
mod events;
mod launch;

use std::sync::Mutex;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::sync::oneshot;
use towline_wire::Failure;

use self::client::Error;
#[cfg(fuzzing)]
pub use self::events::Parser as EventParser;
pub use self::launch::register;
use super::lock;
use super::process::Exit;
use crate::call::Call;
use towline_link::Result;
use towline_link::protocol::{self, EnqueueOutcome};

/// A program's sockets close just before its exit is known. A broken call waits this long to tell the two apart.
const EXIT_NOTICE_MAX: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Program {
    registered: Mutex<Option<Registered>>,
    registering: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
struct Registered {
    pid: i32,
    port: u16,
    exit: Exit,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Withdrawal {
    Dequeued,
    Empty,
}

impl Program {
    pub fn pid(&self) -> Option<i32> {
        lock(&self.registered).as_ref().map(|program| program.pid)
    }

    pub async fn run(&self, call: &mut Call, prompt: &str) -> Result<()> {
        let mut program = self.registered()?;
        let request = client::send(program.port, "/run", Some(prompted(prompt)), None);
        let mut response = program.settle(call.output.unless_cancelled(request).await?).await?;
        call.accept()?;
        let mut parser = events::Parser::default();
        let mut open = true;
        while open {
            let frame = call.output.unless_cancelled(response.body.frame()).await?;
            let frame = program.settle(frame.transpose().map_err(Error::broken)).await?;
            open = frame.is_some();
            // An event that the body's end cuts off counts if it is whole JSON, and is an error if not.
            let bytes = frame.map_or(Bytes::from_static(b"\n\n"), |frame| frame.into_data().unwrap_or_default());
            let mut unread = &bytes[..];
            while let Some(chunk) = parser.next(&mut unread)? {
                if !protocol::is_json_object(&chunk) {
                    return Err(failure("sent an event whose data is not a JSON object").into());
                }
                call.output.send(chunk).await?;
            }
        }
        Ok(())
    }

    pub async fn schema(&self, call: &mut Call) -> Result<()> {
        let mut program = self.registered()?;
        let schema = call.output.unless_cancelled(program.ask("/schema", None, None)).await??;
        serde_json::from_slice::<&RawValue>(&schema).map_err(|_| failure("sent a schema that is not JSON"))?;
        call.output.queue(schema)
    }

    pub async fn enqueue(&self, call: &mut Call, prompt: &str) -> Result<()> {
        let mut program = self.registered()?;
        let (notice, written) = oneshot::channel();
        let mut asked = std::pin::pin!(program.ask("/enqueue", Some(prompted(prompt)), Some(notice)));
        let early = async {
            tokio::select! {
                biased;
                Ok(()) = written => None,
                answer = &mut asked => Some(answer),
            }
        };
        let early = call.output.unless_cancelled(early).await?.transpose()?;
        call.accept()?;
        let answer = match early {
            Some(answer) => answer,
            None => call.output.unless_cancelled(asked).await??,
        };
        let unknown = |_| failure("answered /enqueue with a type other than delivered, dequeued or missed");
        call.reply(&serde_json::from_slice::<EnqueueOutcome>(&answer).map_err(unknown)?)
    }

    pub async fn dequeue(&self, call: &mut Call) -> Result<()> {
        let mut program = self.registered()?;
        let answer = call.output.unless_cancelled(program.ask("/dequeue", Some(b"{}".into()), None)).await??;
        let unknown = |_| failure("answered /dequeue with a type other than dequeued or empty");
        call.reply(&matches!(serde_json::from_slice(&answer).map_err(unknown)?, Withdrawal::Dequeued))
    }

    fn registered(&self) -> Result<Registered> {
        Ok(lock(&self.registered).clone().ok_or_else(|| failure("has not been registered"))?)
    }
}

impl Registered {
    async fn ask(&mut self, route: &str, body: Option<Vec<u8>>, written: Option<oneshot::Sender<()>>) -> Result<Bytes> {
        let answer = async { client::send(self.port, route, body, written).await?.whole().await }.await;
        self.settle(answer).await
    }

    /// Never returns if the call broke because the program exited: the link is about to close, and that is the answer.
    async fn settle<T>(&mut self, result: std::result::Result<T, Error>) -> Result<T> {
        if matches!(result, Err(Error::Broken(_)))
            && tokio::time::timeout(EXIT_NOTICE_MAX, self.exit.wait()).await.is_ok()
        {
            std::future::pending::<()>().await;
        }
        Ok(result.map_err(Failure::from)?)
    }
}

fn prompted(prompt: &str) -> Vec<u8> {
    protocol::json(&json!({ "prompt": prompt }))
}

fn failure(what: impl std::fmt::Display) -> Failure {
    Failure::new("agent", format!("the agent program {what}"))
}
