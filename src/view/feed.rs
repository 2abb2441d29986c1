//! An agent's events from the beginning, across lost connections and restarts of the server.

use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::StreamExt;
use futures_util::stream::{self, LocalBoxStream};
use towline_client::wire::api::{AgentId, Checkpoint, Cursor, Slug};
use towline_client::{Error, Event, Events};

use crate::link::Link;

/// Before a stream is opened again, so that a server which ends each one at once is not hammered.
const REOPEN_PAUSE: Duration = Duration::from_millis(100);

#[expect(clippy::large_enum_variant, reason = "nearly every item is an event")]
pub enum FeedItem {
    Event(Event),
    /// New ones, just before the status that tells of them.
    Checkpoints(Vec<Checkpoint>),
    /// The stream broke. The next status says that a new one has caught up.
    Lost,
}

struct Feed {
    link: Link,
    id: AgentId,
    cursor: Cursor,
    events: Option<Events>,
    was_lost: bool,
    with_checkpoints: bool,
    /// The newest that has been listed.
    checkpoint: Option<u64>,
    /// A status that waits behind its checkpoints.
    held: Option<Event>,
}

/// It ends only with an error.
pub fn feed(link: Link, id: AgentId, with_checkpoints: bool) -> LocalBoxStream<'static, Result<FeedItem>> {
    let feed = Feed {
        link,
        id,
        cursor: Cursor::default(),
        events: None,
        was_lost: false,
        with_checkpoints,
        checkpoint: None,
        held: None,
    };
    stream::try_unfold(feed, async |mut feed| Ok(Some((feed.next().await?, feed)))).boxed_local()
}

impl Feed {
    async fn next(&mut self) -> Result<FeedItem> {
        if let Some(status) = self.held.take() {
            return Ok(FeedItem::Event(status));
        }
        let mut events = match self.events.take() {
            Some(events) => events,
            None => self.open().await?,
        };
        match events.next().await {
            Some(Ok(event)) => {
                self.cursor = events.cursor();
                self.events = Some(events);
                let Some(checkpoints) = self.new_checkpoints(&event).await else { return Ok(FeedItem::Event(event)) };
                self.held = Some(event);
                Ok(FeedItem::Checkpoints(checkpoints))
            }
            Some(Err(error)) if !error.is_transient() => Err(error.into()),
            _ => {
                self.was_lost = true;
                Ok(FeedItem::Lost)
            }
        }
    }

    /// They only label the steps, so a failure is left for the next status to make up for.
    async fn new_checkpoints(&mut self, event: &Event) -> Option<Vec<Checkpoint>> {
        if !self.with_checkpoints || !matches!(event, Event::Status(agent) if agent.checkpoint > self.checkpoint) {
            return None;
        }
        let checkpoints = self.link.client().checkpoints_after(self.id, self.checkpoint).await.ok()?;
        self.checkpoint = Some(checkpoints.last()?.number);
        Some(checkpoints)
    }

    async fn open(&self) -> Result<Events> {
        if self.was_lost {
            tokio::time::sleep(REOPEN_PAUSE).await;
        }
        let opened = self.link.retry(|client| async move { client.events(self.id, self.cursor).await }).await;
        match opened.as_ref().err().and_then(|error| error.downcast_ref()) {
            Some(Error::Refused(refusal)) if refusal.error == Slug::NotFound => bail!("the agent has been erased"),
            _ => opened,
        }
    }
}
