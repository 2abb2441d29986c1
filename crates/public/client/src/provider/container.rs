//! One container's scope, and its nine channels.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::{fmt, io};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use serde_json::Value;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use towline_wire::channel::{ClientChannel, Enqueued, Fate};
use towline_wire::endpoint::{Attach, Endpoint, Joined, Run};
use towline_wire::{Chunk, ContainerPath, Done, tree};

use super::inbox::{Inbox, body};
use super::outbox::{PIECE_BYTES, Responder, SUCCESS_TAG};
use super::routes::OpenedScope;
use super::{Connection, Input, Tunnel};
use crate::{Error, Result, Streamed};

/// A container that was run or joined. Its channels work side by side. Dropping it is a [`stop`](Self::stop).
///
/// A method that is not `async` sends its request when it is called, so those requests take effect in call order.
pub struct Container {
    pub(super) connection: Connection,
    pub(super) scope: u32,
    id: String,
    connections: Mutex<mpsc::Receiver<(u32, Responder)>>,
    pub(super) ended: CancellationToken,
}

impl Connection {
    /// Starts a container, which ends when its handle is dropped or the connection is lost.
    pub async fn run(&self, run: &Run) -> Result<Container> {
        Container::join(self.clone(), self.open(&Endpoint::Run(Box::new(run.clone())))).await
    }

    /// Joins a running container or a hosted agent, and wakes a parked one. Dropping the handle only leaves.
    pub async fn attach(&self, attach: &Attach) -> Result<Container> {
        Container::join(self.clone(), self.open(&Endpoint::Attach(attach.clone()))).await
    }
}

impl Container {
    async fn join(connection: Connection, scope: OpenedScope) -> Result<Self> {
        let OpenedScope { number, answer, connections, ended } = scope;
        // Made before the answer, so that a caller who gives up waiting leaves no container behind.
        let mut container =
            Self { connection, scope: number, id: String::new(), connections: connections.into(), ended };
        let joined: Joined = serde_json::from_slice(&body(answer.only().await?)?).map_err(Error::unexpected)?;
        container.id = joined.id;
        Ok(container)
    }

    /// What [`Connection::attach`] takes.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Ends a container that was run, or leaves one that was joined, and waits until the server has done so.
    pub async fn stop(&self) {
        // An open channel with a waiting reader makes the socket task drop any stalled channel that blocks it.
        let _waiting = self.open(ClientChannel::Stop);
        self.ended().await;
    }

    /// Waits until the scope has finished or the connection is lost.
    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }

    /// A snapshot, then each change. The container's end is [`Error::Ended`].
    pub fn filetree(&self) -> Streamed<tree::Event> {
        self.open(ClientChannel::Filetree).at_least_one(|payload| Ok(tree::Event::decode(&body(payload)?)?))
    }

    /// One regular file. `path` is from the container's root.
    pub fn read(&self, path: impl Into<ContainerPath>) -> Streamed<Bytes> {
        self.open(ClientChannel::Read { path: path.into() }).at_least_one(body)
    }

    /// Replaces a file whole. If `content` fails or this future is dropped, the old file stands.
    pub async fn write(
        &self,
        path: impl Into<ContainerPath>,
        content: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<()> {
        let Connection { outbox, routes, .. } = &self.connection;
        let path = path.into();
        let (ask, asked) = oneshot::channel();
        let answer =
            routes.open_channel(outbox, self.scope, Some(ask), |write_id| ClientChannel::Write { write_id, path });
        let mut answer = pin!(answer.only());
        let send = async {
            // The server may refuse without asking for the content.
            let Ok(responder) = asked.await else { return pending().await };
            send_content(responder, content).await
        };
        tokio::select! {
            answer = &mut answer => body(answer?).map(drop),
            sent = send => {
                // After an abort too, so that the temporary file is gone on return.
                let answer = answer.await;
                sent.map_err(Error::Content)?;
                body(answer?).map(drop)
            }
        }
    }

    /// The next connection that a program makes to `127.0.0.1:81` inside, or `None` once the scope has ended.
    pub async fn next_database_connection(&self) -> Option<Tunnel> {
        let (connection, responder) = self.connections.lock().await.recv().await?;
        let ended = self.ended.clone();
        (!ended.is_cancelled()).then(|| {
            let received = self.open(ClientChannel::Postgres { connection }).any_number(Ok);
            Tunnel::new(received, Input::new(Some(responder), &[], ended))
        })
    }

    /// Runs the agent's loop. Loops run one after another, and continue one conversation.
    pub fn run_loop(&self, prompt: impl Into<String>) -> Streamed<Chunk> {
        let responses = self.open(ClientChannel::RunLoop { prompt: prompt.into() });
        responses.any_number(|payload| Ok(Chunk::decode(&body(payload)?)?))
    }

    /// The JSON Schema of the agent's settings.
    pub async fn agent_schema(&self) -> Result<Value> {
        serde_json::from_slice(&body(self.open(ClientChannel::AgentSchema).only().await?)?).map_err(Error::unexpected)
    }

    /// Offers a message to the running loop. The future waits for its fate, and dropping it withdraws nothing.
    pub fn enqueue<P: Into<String>>(&self, prompt: P) -> impl Future<Output = Result<Fate>> + Send + use<P> {
        let answer = self.open(ClientChannel::Enqueue { prompt: prompt.into() });
        async { Ok(Enqueued::decode(&answer.only().await?)?.0?) }
    }

    /// Withdraws every waiting message, and says whether there was one.
    pub fn dequeue(&self) -> impl Future<Output = Result<bool>> + Send + use<> {
        let answer = self.open(ClientChannel::Dequeue);
        async { Ok(Done::decode(&answer.only().await?)?.0?) }
    }

    fn open(&self, request: ClientChannel) -> Inbox {
        self.connection.routes.open_channel(&self.connection.outbox, self.scope, None, |_| request)
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        self.open(ClientChannel::Stop);
    }
}

impl fmt::Debug for Container {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Container").field("id", &self.id).finish_non_exhaustive()
    }
}

async fn send_content(mut responder: Responder, content: impl Stream<Item = io::Result<Bytes>>) -> io::Result<()> {
    let mut content = pin!(content);
    while let Some(mut bytes) = content.try_next().await? {
        while !bytes.is_empty() {
            let piece = bytes.split_to(bytes.len().min(PIECE_BYTES));
            if !poll_fn(|context| responder.poll_send(context, SUCCESS_TAG, &piece)).await {
                // The write's own channel says why the socket closed.
                return Ok(());
            }
        }
    }
    drop(responder.finishing());
    Ok(())
}
