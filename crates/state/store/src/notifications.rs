//! Notifications on their way. Each is written in the commit that ends its turn, so a crash loses none.

use sqlx::{query, query_as, query_scalar};

use crate::statement::Statement;
use crate::{Result, Store, now_millis, signed, unsigned};

#[derive(Debug, Clone)]
pub struct NewNotification {
    pub id: String,
    pub destination: &'static str,
    pub body: String,
}

pub struct StoredNotification {
    number: i64,
    pub id: String,
    pub body: String,
    /// This one included.
    pub attempts: u64,
}

pub(crate) fn insert(NewNotification { id, destination, body }: &NewNotification) -> Statement {
    let insert = Statement::new(
        "INSERT INTO notifications (id, destination, body, attempts, due_at) VALUES ($1, $2, $3, 0, $4)",
    );
    insert.text(id).text(*destination).text(body).number(now_millis())
}

impl Store {
    /// When the first of those for `destination` is due.
    pub async fn next_notification_at(&self, destination: &str) -> Result<Option<u64>> {
        let first = query_scalar("SELECT due_at FROM notifications WHERE destination = $1 ORDER BY due_at LIMIT 1");
        Ok(first.bind(destination).fetch_optional(&self.reads).await?.map(unsigned))
    }

    /// Up to `count` that are due. No other replica takes them before the time `until`.
    pub async fn claim_notifications(
        &self,
        destination: &str,
        count: u64,
        until: u64,
    ) -> Result<Vec<StoredNotification>> {
        let claim = query_as::<_, (i64, String, String, i64)>(
            "UPDATE notifications SET due_at = $3, attempts = attempts + 1 WHERE due_at <= $2 AND number IN (
                SELECT number FROM notifications WHERE destination = $1 AND due_at <= $2 ORDER BY due_at, number LIMIT $4)
             RETURNING number, id, body, attempts",
        );
        let claim = claim.bind(destination).bind(signed(now_millis())).bind(signed(until)).bind(signed(count));
        let claimed = claim.fetch_all(&self.writes).await?.into_iter();
        Ok(claimed
            .map(|(number, id, body, tries)| StoredNotification { number, id, body, attempts: unsigned(tries) })
            .collect())
    }

    /// Has it tried again at the time `again_at`, or never.
    pub async fn settle_notification(&self, notification: &StoredNotification, again_at: Option<u64>) -> Result<()> {
        let settle = match again_at {
            Some(time) => query("UPDATE notifications SET due_at = $1 WHERE number = $2").bind(signed(time)),
            None => query("DELETE FROM notifications WHERE number = $1"),
        };
        Ok(settle.bind(notification.number).execute(&self.writes).await.map(drop)?)
    }

    /// At a server's start: forgets those that were due before `expired`. With one server the rest are due at once,
    /// since nobody is delivering them.
    pub async fn recover_notifications(&self, expired: u64) -> Result<()> {
        query("DELETE FROM notifications WHERE due_at < $1").bind(signed(expired)).execute(&self.writes).await?;
        if !self.is_shared() {
            let hasten = query("UPDATE notifications SET due_at = $1 WHERE due_at > $1").bind(signed(now_millis()));
            hasten.execute(&self.writes).await?;
        }
        Ok(())
    }
}
