//! An agent's events from the beginning, across lost connections and restarts of the server.

use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::StreamExt;
use futures_util::stream::{self, LocalBoxStream};
use towline_client::wire::api::{AgentId, Cursor, Slug};
use towline_client::{Error, Event, Events};

use crate::link::Link;

/// Before a stream is opened again, so that a server which ends each one at once is not hammered.
const REOPEN_PAUSE: Duration = Duration::from_millis(100);

#[expect(clippy::large_enum_variant, reason = "nearly every item is an event")]
pub enum FeedItem {
    Event(Event),
    /// The stream broke. The next status says that a new one has caught up.
    Lost,
}

struct Feed {
    link: Link,
    id: AgentId,
    cursor: Cursor,
    events: Option<Events>,
    was_lost: bool,
}

/// It ends only with an error.
pub fn feed(link: Link, id: AgentId) -> LocalBoxStream<'static, Result<FeedItem>> {
    let feed = Feed { link, id, cursor: Cursor::default(), events: None, was_lost: false };
    stream::try_unfold(feed, async |mut feed| Ok(Some((feed.next().await?, feed)))).boxed_local()
}

impl Feed {
    async fn next(&mut self) -> Result<FeedItem> {
        let mut events = match self.events.take() {
            Some(events) => events,
            None => self.open().await?,
        };
        match events.next().await {
            Some(Ok(event)) => {
                self.cursor = events.cursor();
                self.events = Some(events);
                Ok(FeedItem::Event(event))
            }
            Some(Err(error)) if !error.is_transient() => Err(error.into()),
            _ => {
                self.was_lost = true;
                Ok(FeedItem::Lost)
            }
        }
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
