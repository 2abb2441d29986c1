//! Tells the webhook and the `notify` command of each turn's end. A notification is stored with that end, and is
//! delivered at least once.

mod command;
mod webhook;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use futures_util::future::{OptionFuture, join_all, try_join_all};
use tokio::sync::Notify;
use towline_settings::{LiveSettings, Settings};
use towline_store::{Error, NewNotification, Store, StoredNotification, now_millis};
use towline_wire::api::{AccountId, Agent, Notification, NotificationData, NotificationKind, Status};
use uuid::Uuid;

use crate::ledger::Ending;

/// Longer than any attempt. If a replica dies in one, another tries again after this.
const CLAIM: Duration = Duration::from_secs(60);
/// A notification that no server has tried for so long is dropped.
const UNTRIED_MAX: Duration = Duration::from_secs(4 * 24 * 3600);
const STORE_RETRY_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
enum Destination {
    Webhook,
    Command,
}

impl Destination {
    /// It is stored.
    fn name(self) -> &'static str {
        match self {
            Self::Webhook => "webhook",
            Self::Command => "command",
        }
    }

    fn is_set(self, settings: &Settings) -> bool {
        match self {
            Self::Webhook => settings.webhook.is_some(),
            Self::Command => settings.notify.is_some(),
        }
    }

    /// Commands run one after another, so that two never write to one file at once.
    fn at_once(self) -> u64 {
        match self {
            Self::Webhook => 16,
            Self::Command => 1,
        }
    }

    /// Gives how long to wait before another attempt, if there is to be one.
    async fn attempt(self, settings: &Settings, notification: &StoredNotification) -> Option<Duration> {
        match self {
            Self::Webhook => webhook::attempt(settings.webhook.as_ref()?, notification).await,
            Self::Command => {
                command::run(settings.notify.as_ref()?, &notification.body).await;
                None
            }
        }
    }
}

/// Each destination has its own, so that a slow one does not hold up the other.
struct Queue {
    destination: Destination,
    wake: Notify,
    has_some: AtomicBool,
}

pub(crate) struct Notifier {
    store: Store,
    settings: Arc<LiveSettings>,
    queues: [Queue; 2],
}

fn millis_after(wait: Duration) -> u64 {
    now_millis() + wait.as_millis() as u64
}

impl Notifier {
    pub async fn open(store: Store, settings: Arc<LiveSettings>) -> Result<Arc<Self>, Error> {
        store.recover_notifications(now_millis().saturating_sub(UNTRIED_MAX.as_millis() as u64)).await?;
        let queue = |destination| Queue { destination, wake: Notify::new(), has_some: false.into() };
        Ok(Arc::new(Self { store, settings, queues: [Destination::Webhook, Destination::Command].map(queue) }))
    }

    /// What to store with the commit that has this end of a turn. Call [`Self::wake`] after that commit.
    pub fn prepare(&self, account: AccountId, agent: &Agent, ending: Ending) -> Vec<NewNotification> {
        let kind = match ending.status {
            Status::Completed if agent.question.is_some() => NotificationKind::Question,
            Status::Completed => NotificationKind::Completed,
            Status::Failed => NotificationKind::Failed,
            _ => NotificationKind::Cancelled,
        };
        let notification = Notification {
            kind,
            timestamp: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            data: NotificationData { account, agent: agent.clone(), turn_id: ending.turn, failure: ending.failure },
        };
        let settings = self.settings.current();
        let set = self.queues.iter().map(|queue| queue.destination).filter(|destination| destination.is_set(&settings));
        set.map(|destination| NewNotification {
            id: format!("msg_{}", Uuid::new_v4().simple()),
            destination: destination.name(),
            body: serde_json::to_string(&notification).expect("a notification has string keys"),
        })
        .collect()
    }

    /// Has the store read again.
    pub fn wake(&self) {
        self.queues.iter().for_each(|queue| queue.wake.notify_one());
    }

    pub fn is_idle(&self) -> bool {
        !self.queues.iter().any(|queue| queue.has_some.load(Ordering::Relaxed))
    }

    pub async fn run(self: Arc<Self>) {
        join_all(self.queues.iter().map(|queue| self.serve(queue))).await;
    }

    async fn serve(&self, queue: &Queue) {
        loop {
            let wait = self.deliver_due(queue).await.unwrap_or(Some(STORE_RETRY_WAIT));
            tokio::select! {
                () = queue.wake.notified() => {}
                Some(()) = OptionFuture::from(wait.map(tokio::time::sleep)) => {}
            }
        }
    }

    /// Gives how long it is until the next is due.
    async fn deliver_due(&self, Queue { destination, has_some, .. }: &Queue) -> Result<Option<Duration>, Error> {
        loop {
            let settings = self.settings.current();
            let due_at = match destination.is_set(&settings) {
                true => self.store.next_notification_at(destination.name()).await?,
                false => None,
            };
            has_some.store(due_at.is_some(), Ordering::Relaxed);
            let wait = due_at.map(|due_at| Duration::from_millis(due_at.saturating_sub(now_millis())));
            if wait != Some(Duration::ZERO) {
                return Ok(wait);
            }
            let due =
                self.store.claim_notifications(destination.name(), destination.at_once(), millis_after(CLAIM)).await?;
            try_join_all(due.iter().map(|notification| self.deliver(*destination, &settings, notification))).await?;
        }
    }

    async fn deliver(
        &self,
        to: Destination,
        settings: &Settings,
        notification: &StoredNotification,
    ) -> Result<(), Error> {
        let again = to.attempt(settings, notification).await;
        self.store.settle_notification(notification, again.map(millis_after)).await
    }
}
