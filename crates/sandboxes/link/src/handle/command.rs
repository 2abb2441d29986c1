//! A command in the sandbox. One task owns its stream, and the handles send that task messages.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};

use super::Link;
use super::answers::Answers;
use crate::Result;
use crate::protocol::{
    self, COMMAND_TEXT_BYTES_MAX, Control, LinkError, Outcome, Report, Request, Sender, TAIL_BYTES_MAX,
};

/// Requests for one command's output that are unanswered at once. Further ones wait.
const ASKS_MAX: usize = 8;

enum Ask {
    Output(oneshot::Sender<String>),
    Tail(oneshot::Sender<String>),
    Kill,
}

/// Dropping the last clone of a running command kills it.
#[derive(Debug, Clone)]
pub struct Command {
    asks: mpsc::Sender<Ask>,
    outcome: watch::Receiver<Option<Result<Outcome>>>,
    is_kill_asked: Arc<AtomicBool>,
    /// The link's count, and what that was when the command started.
    sweeps: (Arc<AtomicU64>, u64),
}

/// If it is dropped, nothing of it has run.
pub struct HeldCommand {
    link: Link,
    call: (Sender, Answers),
}

impl HeldCommand {
    /// `None` if its sandbox has ended, and so it never ran.
    pub fn go(mut self) -> Option<Command> {
        if self.link.is_closed() {
            return None;
        }
        // If the stream has ended, the command's outcome says why.
        let _ = self.call.0.queue(protocol::json(&Control::Go));
        Some(self.link.follow(self.call))
    }
}

impl Link {
    /// Starts a shell in `/workspace`. This takes no round trip, so a failure to start shows in [`Command::wait`].
    pub async fn exec(&self, command: &str, timeout: Duration) -> Result<Command> {
        self.exec_within(command, timeout, COMMAND_TEXT_BYTES_MAX).await
    }

    /// As [`Self::exec`], with output cut in the middle, and kept whole in a file, once it is over `text_bytes_max`.
    pub async fn exec_within(&self, command: &str, timeout: Duration, text_bytes_max: usize) -> Result<Command> {
        let call = self.call(&Request::Exec { command: command.into(), timeout, text_bytes_max, is_held: false })?;
        Ok(self.follow(call))
    }

    /// As [`Self::exec_within`], but only the shell starts. The command and its time begin with [`HeldCommand::go`].
    pub fn hold(&self, command: &str, timeout: Duration, text_bytes_max: usize) -> Result<HeldCommand> {
        let call = self.call(&Request::Exec { command: command.into(), timeout, text_bytes_max, is_held: true })?;
        Ok(HeldCommand { link: self.clone(), call })
    }

    fn follow(&self, (sender, answers): (Sender, Answers)) -> Command {
        let (asks, asked) = mpsc::channel(ASKS_MAX);
        let (announce, outcome) = watch::channel(None);
        let process_limit = self.0.process_limit.clone();
        tokio::spawn(async move {
            let ended = follow(sender, answers, asked).await;
            process_limit.note(&ended);
            announce.send_replace(ended.transpose())
        });
        let sweeps = (self.0.sweeps.clone(), self.0.sweeps.load(Ordering::Relaxed));
        Command { asks, outcome, is_kill_asked: Arc::default(), sweeps }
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
        self.0.sweeps.fetch_add(1, Ordering::Relaxed);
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

    /// The last [`TAIL_BYTES_MAX`] of the output so far. `None` if the command has ended.
    pub async fn tail(&self) -> Option<String> {
        let (reply, tail) = oneshot::channel();
        self.asks.send(Ask::Tail(reply)).await.ok()?;
        let mut tail = tail.await.ok()?;
        Some(tail.split_off(tail.ceil_char_boundary(tail.len().saturating_sub(TAIL_BYTES_MAX))))
    }

    pub fn has_ended(&self) -> bool {
        self.outcome.borrow().is_some()
    }

    /// Whether [`Self::kill`] or [`Link::end_processes`] has been called since it started.
    pub fn is_kill_asked(&self) -> bool {
        let (sweeps, at_start) = &self.sweeps;
        self.is_kill_asked.load(Ordering::Relaxed) || sweeps.load(Ordering::Relaxed) != *at_start
    }

    /// Ends the shell and all its descendants, and returns when they are gone. One that has ended keeps its outcome.
    pub async fn kill(&self) -> Result<Outcome> {
        self.is_kill_asked.store(true, Ordering::Relaxed);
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
                Some(Ask::Tail(reader)) => {
                    readers.push_back(reader);
                    Control::Tail
                }
            },
        };
        // If the stream has ended, the next read reports why.
        let _ = sender.queue(protocol::json(&control));
    }
}
