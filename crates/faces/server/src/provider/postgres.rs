//! A database connection is a pair of channels that share an id. The server opens the first half, which carries the
//! database's bytes, and the client opens the second, for the container's. The bytes are never parsed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use towline_link::Connection;
use towline_wire::channel::ServerChannel;

use super::scope::{Channel, Scope};

/// How long the client may still open the second half, after the database has sent something and closed.
const LATE_HALF_WAIT_MAX: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Pairs {
    last_id: u32,
    /// Those that have been announced, and whose second half is not open.
    announced: HashMap<u32, oneshot::Sender<Channel>>,
}

impl Pairs {
    /// Serves the connection: its first half at once, and its second when that is opened.
    pub fn first_half(&mut self, scope: Arc<Scope>, connection: Connection) -> impl Future<Output = ()> + use<> {
        let Connection { mut from_container, mut to_container } = connection;
        let id = self.last_id.wrapping_add(1);
        let (second_half, mut opened) = oneshot::channel();
        self.last_id = id;
        self.announced.retain(|_, waiting| !waiting.is_closed());
        self.announced.insert(id, second_half);
        async move {
            let database = scope.open_stream(ServerChannel::Postgres { connection: id }).await;
            let (closed, has_closed) = oneshot::channel();
            let inward = async move {
                let mut spoke = false;
                while let Ok(Some(bytes)) = database.next().await
                    && to_container.send(bytes).await.is_ok()
                {
                    spoke = true;
                }
                to_container.close();
                closed.send(if spoke { LATE_HALF_WAIT_MAX } else { Duration::ZERO }).ok();
            };
            let outward = async move {
                let channel: Option<Channel> = tokio::select! {
                    channel = &mut opened => channel.ok(),
                    () = async { tokio::time::sleep(has_closed.await.unwrap_or_default()).await } => {
                        opened.close();
                        opened.try_recv().ok()
                    }
                };
                let Some(channel) = channel else { return };
                while let Some(Ok(bytes)) = from_container.next().await {
                    channel.respond(bytes).await;
                }
                channel.finish().await;
            };
            tokio::join!(inward, outward);
        }
    }

    /// An id that is not waiting for its second half gets a bare finish.
    pub fn second_half(&mut self, channel: Channel, id: u32) -> impl Future<Output = ()> + use<> {
        let unserved = match self.announced.remove(&id) {
            Some(waiting) => waiting.send(channel).err(),
            None => Some(channel),
        };
        async move {
            if let Some(channel) = unserved {
                channel.finish().await;
            }
        }
    }
}
