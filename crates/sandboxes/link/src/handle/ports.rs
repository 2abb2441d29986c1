//! The connections that programs in the sandbox make to the proxy's ports, and those that the server makes to theirs.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use towline_wire::Failure;

use super::answers::Answers;
use super::transfer::Content;
use super::{Link, Pieces, Pipe};
use crate::Result;
use crate::protocol::{CONNECTIONS_MAX, DIALS_MAX, Port, Request};

/// Once both halves are dropped, what was sent is flushed and the container's socket is closed.
#[derive(Debug)]
pub struct Connection {
    /// Ends when the container has no more to send.
    pub from_container: Pieces,
    pub to_container: Pipe,
}

impl Connection {
    fn new(to_container: Pipe, answers: Answers) -> Self {
        let content = Content::Socket { runtime: Handle::current(), _end_guard: to_container.end_guard.clone() };
        Self { from_container: Pieces::new(answers, content), to_container }
    }
}

pub(super) struct Ports {
    acceptors: [Acceptor; Port::ALL.len()],
    dials: Arc<Semaphore>,
}

struct Acceptor {
    slots: Arc<Semaphore>,
    /// The call that the next connection will answer. It outlives a cancelled wait, so no connection is lost.
    waiting: Mutex<Option<(Pipe, Answers)>>,
}

impl Ports {
    pub fn new() -> Self {
        let acceptor = |_| Acceptor { slots: Arc::new(Semaphore::new(CONNECTIONS_MAX)), waiting: Mutex::default() };
        Self { acceptors: Port::ALL.map(acceptor), dials: Arc::new(Semaphore::new(DIALS_MAX)) }
    }
}

impl Link {
    /// `None` once the link has closed. Cancel-safe, and each connection goes to one caller.
    pub async fn next_connection(&self, port: Port) -> Option<Connection> {
        tokio::select! {
            biased;
            () = self.closed() => None,
            connection = self.accept(port) => connection,
        }
    }

    /// Connects to the container's loopback: IPv4 first, then IPv6.
    pub async fn dial(&self, port: u16) -> Result<Connection> {
        let slot = self.0.ports.dials.clone().try_acquire_owned().map_err(|_| {
            Failure::new("limit", format!("{DIALS_MAX} connections into the sandbox are open already: close some"))
        })?;
        let (pipe, mut answers) = self.pipe_in(Arc::new(slot), &Request::Dial { port })?;
        answers.accepted().await?;
        Ok(Connection::new(pipe, answers))
    }

    pub(super) fn pipe_in(&self, slot: Arc<OwnedSemaphorePermit>, request: &Request) -> Result<(Pipe, Answers)> {
        let (sender, answers) = self.call_in(slot.clone(), request)?;
        Ok((Pipe::new(sender, self.0.closed.clone(), slot), answers))
    }

    async fn accept(&self, port: Port) -> Option<Connection> {
        let acceptor = &self.0.ports.acceptors[port as usize];
        let mut waiting = acceptor.waiting.lock().await;
        if waiting.is_none() {
            let slot = Arc::new(acceptor.slots.clone().acquire_owned().await.ok()?);
            *waiting = Some(self.pipe_in(slot, &Request::Accept { port }).ok()?);
        }
        let accepted = waiting.as_mut()?.1.accepted().await;
        let (pipe, answers) = waiting.take()?;
        // The proxy has no reason to refuse this call.
        accepted.map_err(|error| answers.broken(error)).ok()?;
        Some(Connection::new(pipe, answers))
    }
}
