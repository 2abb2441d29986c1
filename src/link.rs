//! A server that may restart, and come back on another port, while a command runs.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use towline_client::wire::api::{AgentId, AttachmentId, Delivery, Message, Sent, Slug, Start};
use towline_client::wire::endpoint::Attach;
use towline_client::{Client, Connection, Container, Error};

use crate::draft::Draft;
use crate::place::{Announcement, Place};

/// How long a server may stay away or unavailable before a command gives up.
const OUTAGE_MAX: Duration = Duration::from_secs(60);
/// The pause between two tries doubles from the first of these to the second.
const PAUSE_MIN: Duration = Duration::from_millis(100);
const PAUSE_MAX: Duration = Duration::from_secs(2);

/// Clones share what they learn of the server's address.
#[derive(Clone)]
pub struct Link {
    place: Arc<Place>,
    for_work: bool,
    /// A person started the local server. While it is down, starting one in the background would block theirs.
    by_hand: bool,
    client: watch::Sender<Client>,
}

impl Link {
    pub async fn for_reading(place: &Place) -> Result<Self> {
        Ok(Self::new(place, place.connect().await?, false))
    }

    /// For commands that may lead to a model call.
    pub async fn for_work(place: &Place) -> Result<Self> {
        Ok(Self::new(place, place.connect_to_work().await?, true))
    }

    /// For starting an agent. Adds this shell's variables to `start` if the server accepts them.
    pub async fn for_start(place: &Place, start: &mut Start) -> Result<Self> {
        let (client, shell) = place.connect_from_shell().await?;
        start.server_variables = shell.map(|shell| shell.variables);
        Ok(Self::new(place, client, true))
    }

    fn new(place: &Place, client: Client, for_work: bool) -> Self {
        let by_hand = local_server(place).is_some_and(|server| !server.background && server.url == client.url());
        Self { place: place.clone().into(), for_work, by_hand, client: watch::Sender::new(client) }
    }

    pub fn place(&self) -> &Place {
        &self.place
    }

    pub fn client(&self) -> Client {
        self.client.borrow().clone()
    }

    /// Repeats a request while its error is transient, so the request must be safe to repeat.
    pub async fn retry<T, F>(&self, request: impl Fn(Client) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut pause = PAUSE_MIN;
        let mut outage = None;
        loop {
            let error = match request(self.client()).await {
                Err(error) if error.is_transient() => error,
                done => return Ok(done?),
            };
            // A first start may take any time, and ends by itself one way or the other.
            if is_starting(&error) {
                outage = None;
            }
            let overdue = outage.get_or_insert_with(Instant::now).elapsed() > OUTAGE_MAX;
            sleep(pause).await;
            pause = PAUSE_MAX.min(pause * 2);
            let gone = matches!(error, Error::Unreachable { .. });
            let found = if gone { self.find_again().await } else { Ok(()) };
            if overdue {
                return Err(found.err().unwrap_or(error.into()));
            }
        }
    }

    async fn find_again(&self) -> Result<()> {
        if self.by_hand && local_server(&self.place).is_none() {
            return Ok(());
        }
        let client = if self.for_work { self.place.connect_to_work().await } else { self.place.connect().await };
        self.client.send_replace(client?);
        Ok(())
    }

    pub async fn upload(&self, draft: &Draft) -> Result<Vec<AttachmentId>> {
        self.retry(|client| async move { draft.upload(&client).await }).await
    }

    /// Sends under one fresh key, so that the agent gets the message once however often it is tried.
    pub async fn send(&self, id: AgentId, draft: &Draft, delivery: Delivery) -> Result<Sent> {
        let mut message = Message::new(&draft.text, delivery).with_key(uuid::Uuid::new_v4());
        message.attachments = self.upload(draft).await?;
        message.attended = draft.is_attended;
        let message = &message;
        self.retry(|client| async move { client.send(id, message).await }).await
    }

    /// Joins an agent's sandbox, waiting for one that is starting.
    pub async fn attach(&self, attach: &Attach) -> Result<Container> {
        self.attach_through(&|connection| connection, attach).await
    }

    /// Like `attach`. `equip` adds the handlers for the sandbox's requests to each new connection.
    pub async fn attach_through(
        &self,
        equip: &impl Fn(Connection) -> Connection,
        attach: &Attach,
    ) -> Result<Container> {
        self.retry(|client| async move { equip(client.connect().await?).attach(attach).await }).await
    }
}

fn local_server(place: &Place) -> Option<Announcement> {
    Announcement::read(&place.folder().ok()?)
}

fn is_starting(error: &Error) -> bool {
    match error {
        Error::Refused(refusal) => refusal.error == Slug::AgentNotReady,
        Error::Failed(failure) => failure.kind() == Some(Slug::AgentNotReady.to_string()),
        _ => false,
    }
}
