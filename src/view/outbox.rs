//! The user's messages, from the Enter key until the transcript shows them. They go one at a time, to keep their order.

use std::collections::VecDeque;
use std::future::pending;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use towline_client::Transcript;
use towline_client::wire::api::{AgentId, Delivery, RowId, Sent};

use crate::draft::Draft;
use crate::link::Link;

pub struct Outbox {
    link: Link,
    id: AgentId,
    is_attended: bool,
    /// The first is the one under way.
    unsent: VecDeque<(String, Delivery)>,
    sending: Option<LocalBoxFuture<'static, Result<Sent>>>,
    /// The newest message that the server has taken.
    newest: Option<RowId>,
}

pub struct Refused {
    pub text: String,
    pub error: anyhow::Error,
}

impl Outbox {
    pub fn new(link: Link, id: AgentId, is_attended: bool) -> Self {
        Self { link, id, is_attended, unsent: VecDeque::new(), sending: None, newest: None }
    }

    pub fn push(&mut self, text: String, delivery: Delivery) {
        self.unsent.push_back((text, delivery));
    }

    pub fn unsent(&self) -> impl DoubleEndedIterator<Item = &str> + ExactSizeIterator {
        self.unsent.iter().map(|(text, _)| text.as_str())
    }

    pub fn is_empty(&self) -> bool {
        self.unsent.is_empty()
    }

    /// Whether the transcript has caught up with all that was sent.
    pub fn is_shown_in(&self, transcript: &Transcript) -> bool {
        self.is_empty() && self.newest.is_none_or(|id| transcript.row(id).is_some())
    }

    /// Sends the first message, or with none waits for ever. If this is dropped, the next call carries on.
    pub async fn send_one(&mut self) -> Result<(), Refused> {
        let Some((text, delivery)) = self.unsent.front().cloned() else { return pending().await };
        let link = self.link.clone();
        let id = self.id;
        let message = text.clone();
        let is_attended = self.is_attended;
        let send = async move {
            let mut draft = Draft::new(&message, &[])?;
            draft.is_attended = is_attended;
            link.send(id, &draft, delivery).await
        };
        let sent = self.sending.get_or_insert_with(|| send.boxed_local());
        let sent = sent.await;
        self.sending = None;
        self.unsent.pop_front();
        self.newest = Some(sent.map_err(|error| Refused { text, error })?.message_id);
        Ok(())
    }
}
