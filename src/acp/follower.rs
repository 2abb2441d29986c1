//! Keeps a session's conversation current, across restarts of the server, and tells when its agent has finished.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Result, bail};
use futures_util::StreamExt;
use tokio::sync::watch;
use tokio::task::spawn_local;
use tokio_util::task::AbortOnDropHandle;
use towline_client::wire::api::{Agent, AgentId};

use super::conversation::Conversation;
use crate::link::Link;
use crate::view::{FeedItem, feed};

pub struct Follower {
    pub link: Link,
    pub id: AgentId,
    pub conversation: Rc<RefCell<Conversation>>,
    /// Whether the agent is at work.
    pub active: watch::Receiver<bool>,
    /// Changes with each event. It holds why the feed has given up, if it has.
    lost: watch::Sender<Option<String>>,
    _task: AbortOnDropHandle<()>,
}

impl Follower {
    pub fn new(link: Link, id: AgentId, conversation: Conversation) -> Self {
        let conversation = Rc::new(RefCell::new(conversation));
        let (activity, active) = watch::channel(false);
        let lost = watch::Sender::new(None);
        let task = spawn_local(follow(link.clone(), id, conversation.clone(), activity, lost.clone()));
        Self { link, id, conversation, active, lost, _task: AbortOnDropHandle::new(task) }
    }

    /// The agent as the server has it now. If the feed had given up on that server, it starts again.
    pub async fn fetch(&self) -> Result<Agent> {
        let agent = self.link.retry(|client| async move { client.agent(self.id).await }).await?;
        self.lost.send_if_modified(|lost| lost.take().is_some());
        Ok(agent)
    }

    /// Waits until the editor has been shown all that has happened so far.
    pub async fn caught_up(&self) -> Result<()> {
        self.until(&mut self.lost.subscribe(), |_| true).await
    }

    /// Waits until the agent is idle, and the editor has been shown all that it did.
    pub async fn settled(&self) -> Result<Agent> {
        let mut events = self.lost.subscribe();
        loop {
            self.until(&mut events, |shown| !shown.status.is_active()).await?;
            // The feed may not have come to the newest message yet.
            let now = self.fetch().await?;
            let is_shown = |shown: &Agent| {
                (shown.status, shown.turn_id) == (now.status, now.turn_id) && shown.updated_at >= now.updated_at
            };
            if !now.status.is_active() && self.conversation.borrow().agent().is_some_and(is_shown) {
                return Ok(now);
            }
            events.changed().await?;
        }
    }

    async fn until(&self, events: &mut watch::Receiver<Option<String>>, holds: impl Fn(&Agent) -> bool) -> Result<()> {
        let is_over = |lost: &Option<String>| lost.is_some() || self.conversation.borrow().agent().is_some_and(&holds);
        match &*events.wait_for(is_over).await? {
            Some(cause) => bail!("{cause}"),
            None => Ok(()),
        }
    }
}

async fn follow(
    link: Link,
    id: AgentId,
    conversation: Rc<RefCell<Conversation>>,
    activity: watch::Sender<bool>,
    lost: watch::Sender<Option<String>>,
) {
    loop {
        // A new feed starts from the beginning, and the conversation leaves out what it has shown.
        let mut items = feed(link.clone(), id, false);
        while let Some(item) = items.next().await {
            let mut conversation = conversation.borrow_mut();
            match item {
                Ok(FeedItem::Event(event)) => conversation.apply(event),
                Ok(FeedItem::Lost) => conversation.disconnected(),
                Ok(_) => {}
                Err(error) => {
                    conversation.disconnected();
                    lost.send_replace(Some(format!("{error:#}")));
                    break;
                }
            }
            if let Some(agent) = conversation.agent() {
                activity.send_replace(agent.status.is_active());
            }
            lost.send_replace(None);
        }
        let _ = lost.subscribe().wait_for(Option::is_none).await;
    }
}
