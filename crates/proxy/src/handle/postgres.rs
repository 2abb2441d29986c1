//! The connections that programs in the sandbox make to `127.0.0.1:81`.

use std::sync::Arc;

use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use super::answers::Answers;
use super::transfer::Content;
use super::{Link, Pieces};
use crate::Result;
use crate::protocol::{CONNECTIONS_MAX, Request, Sender};

pub struct PostgresConnection {
    /// Ends when the container's socket has ended.
    pub from_container: Pieces,
    pub to_container: Pipe,
}

/// Closing or dropping it flushes what was sent, then closes the container's socket.
pub struct Pipe {
    sender: Sender,
    _slot: Arc<OwnedSemaphorePermit>,
}

impl Pipe {
    /// Waits while the container is behind. Bytes sent after its socket has ended are discarded.
    pub async fn send(&mut self, bytes: Bytes) -> Result<()> {
        self.sender.send(bytes).await
    }

    pub fn close(self) {}
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.sender.end();
    }
}

pub(super) struct Acceptor {
    slots: Arc<Semaphore>,
    /// The call that the next connection will answer. It outlives a cancelled wait, so no connection is lost.
    waiting: Mutex<Option<(Pipe, Answers)>>,
}

impl Acceptor {
    pub fn new() -> Self {
        Self { slots: Arc::new(Semaphore::new(CONNECTIONS_MAX)), waiting: Mutex::default() }
    }
}

impl Link {
    /// `None` once the link has closed. Cancel-safe, and each connection goes to one caller.
    pub async fn next_connection(&self) -> Option<PostgresConnection> {
        tokio::select! {
            biased;
            () = self.closed() => None,
            connection = self.accept() => connection,
        }
    }

    async fn accept(&self) -> Option<PostgresConnection> {
        let acceptor = &self.0.acceptor;
        let mut waiting = acceptor.waiting.lock().await;
        if waiting.is_none() {
            let slot = Arc::new(acceptor.slots.clone().acquire_owned().await.ok()?);
            let (sender, answers) = self.call_in(slot.clone(), &Request::Postgres).ok()?;
            *waiting = Some((Pipe { sender, _slot: slot }, answers));
        }
        let accepted = waiting.as_mut()?.1.accepted().await;
        let (to_container, answers) = waiting.take()?;
        // The proxy has no reason to refuse this call.
        accepted.map_err(|error| answers.broken(error)).ok()?;
        Some(PostgresConnection {
            from_container: Pieces::new(answers, Content::Socket(Handle::current())),
            to_container,
        })
    }
}
