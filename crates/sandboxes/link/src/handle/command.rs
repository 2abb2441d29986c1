//! A command in the sandbox. One task owns its stream, and the handles send that task messages.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};

use super::Link;
use super::answers::Answers;
use crate::Result;
use crate::protocol::{self, Control, LinkError, Outcome, Report, Request, Sender};

/// Requests for one command's output that are unanswered at once. Further ones wait.
const ASKS_MAX: usize = 8;

enum Ask {
    Output(oneshot::Sender<String>),
    Kill,
}

/// Dropping the last clone of a running command kills it.
#[derive(Debug, Clone)]
pub struct Command {
    asks: mpsc::Sender<Ask>,
    outcome: watch::Receiver<Option<Result<Outcome>>>,
}

impl Link {
    /// Starts a shell in `/workspace`. This takes no round trip, so a failure to start shows in [`Command::wait`].
    pub async fn exec(&self, command: &str, timeout: Duration) -> Result<Command> {
        let (sender, answers) = self.call(&Request::Exec { command: command.into(), timeout })?;
        let (asks, asked) = mpsc::channel(ASKS_MAX);
        let (announce, outcome) = watch::channel(None);
        let process_limit = self.0.process_limit.clone();
        tokio::spawn(async move {
            let ended = follow(sender, answers, asked).await;
            process_limit.note(&ended);
            announce.send_replace(ended.transpose())
        });
        Ok(Command { asks, outcome })
    }

    /// Whether the last command or program was refused because the sandbox can have no more processes.
    pub fn is_at_process_limit(&self) -> bool {
        self.0.process_limit.is_reached()
    }

    /// Live processes other than the proxy.
    pub async fn process_count(&self) -> Result<u32> {
        self.ask(Request::ProcessCount).await
    }

    /// Kills every process but the proxy, and returns when they are gone. With an agent program, the sandbox ends too.
    pub async fn end_processes(&self) -> Result<()> {
        self.ask(Request::EndProcesses).await
    }
}

impl Command {
    /// Returns when the shell has exited. Cancel-safe and repeatable.
    pub async fn wait(&self) -> Result<Outcome> {
        let mut outcome = self.outcome.clone();
        let known = outcome.wait_for(Option::is_some).await.ok().and_then(|known| known.clone());
        known.unwrap_or_else(|| Err(LinkError::lost("the server is shutting down")))
    }

    /// The output so far, or the final one if the command has ended.
    pub async fn output(&self) -> Result<String> {
        let (reply, output) = oneshot::channel();
        let _ = self.asks.send(Ask::Output(reply)).await;
        match output.await {
            Ok(output) => Ok(output),
            Err(_ended) => Ok(self.wait().await?.output),
        }
    }

    /// Ends the shell and all its descendants, and returns when they are gone. One that has ended keeps its outcome.
    pub async fn kill(&self) -> Result<Outcome> {
        let _ = self.asks.send(Ask::Kill).await;
        self.wait().await
    }
}

/// `None` if every handle was dropped first. The stream is then cancelled, which the proxy takes as a kill.
async fn follow(mut sender: Sender, mut answers: Answers, mut asked: mpsc::Receiver<Ask>) -> Result<Option<Outcome>> {
    let mut readers = VecDeque::new();
    let mut killed = false;
    loop {
        let control = tokio::select! {
            report = answers.value() => match report? {
                Report::Ended(outcome) => return Ok(Some(outcome)),
                Report::Output(output) => {
                    let reader: oneshot::Sender<_> =
                        readers.pop_front().ok_or_else(|| answers.broken("output came unasked"))?;
                    let _ = reader.send(output);
                    continue;
                }
            },
            ask = asked.recv(), if readers.len() < ASKS_MAX => match ask {
                None => return Ok(None),
                Some(Ask::Kill) if std::mem::replace(&mut killed, true) => continue,
                Some(Ask::Kill) => Control::Kill,
                Some(Ask::Output(reader)) => {
                    readers.push_back(reader);
                    Control::Output
                }
            },
        };
        // If the stream has ended, the next read reports why.
        let _ = sender.queue(protocol::json(&control));
    }
}
