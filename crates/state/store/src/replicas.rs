//! Replicas on PostgreSQL: their leases, and which of them owns an agent. Only the database's clock is read.
//!
//! A replica holds one lease, under which it owns any number of agents, so an idle agent causes no work. Each change of
//! an agent's owner raises its fence, which every commit checks.

use std::time::Duration;

use futures_util::stream::BoxStream;
use sqlx::{Row, query, query_scalar};
use towline_wire::api::AgentId;

use crate::{Result, Store, parse_id, signed, unsigned};

/// One run of a server's process.
#[derive(Clone, PartialEq)]
pub struct Replica {
    pub id: String,
    /// Its data folder's id. One process at a time has a folder.
    pub folder: String,
    /// Where its sandboxes' files are. It can own only the agents whose files are there.
    pub place: String,
    pub url: String,
    /// What the other replicas prove themselves to it with.
    pub secret: String,
}

macro_rules! now {
    () => {
        "(extract(epoch FROM clock_timestamp()) * 1000)::bigint"
    };
}

impl Store {
    /// The id of all the servers that use this store: that which the first of them offered.
    pub async fn deployment(&self, offered: &str) -> Result<String> {
        query("INSERT INTO deployment VALUES (1, $1) ON CONFLICT DO NOTHING")
            .bind(offered)
            .execute(&self.writes)
            .await?;
        Ok(query_scalar("SELECT id FROM deployment").fetch_one(&self.reads).await?)
    }

    pub async fn join(&self, Replica { id, folder, place, url, secret }: &Replica, lease: Duration) -> Result<()> {
        let join = query(concat!(
            "INSERT INTO replicas VALUES ($1, $2, $3, $4, $5, $6 + ",
            now!(),
            ") ON CONFLICT DO NOTHING"
        ));
        let join = join.bind(id).bind(folder).bind(place).bind(url).bind(secret).bind(signed(lease.as_millis() as u64));
        Ok(join.execute(&self.writes).await.map(drop)?)
    }

    /// False if the replica has been expelled, and so owns nothing.
    pub async fn renew(&self, id: &str, lease: Duration) -> Result<bool> {
        let renew = query(concat!("UPDATE replicas SET expires_at = $2 + ", now!(), " WHERE id = $1"));
        Ok(renew.bind(id).bind(signed(lease.as_millis() as u64)).execute(&self.writes).await?.rows_affected() > 0)
    }

    /// Each with whether its lease has lapsed.
    pub async fn replicas(&self) -> Result<Vec<(Replica, bool)>> {
        let found = query(concat!("SELECT *, expires_at < ", now!(), " AS lapsed FROM replicas ORDER BY id"));
        let replica = |row: sqlx::any::AnyRow| {
            let [id, folder, place, url, secret] =
                ["id", "folder", "place", "url", "secret"].map(|name| row.try_get(name));
            Ok((
                Replica { id: id?, folder: folder?, place: place?, url: url?, secret: secret? },
                row.try_get("lapsed")?,
            ))
        };
        found.fetch_all(&self.reads).await?.into_iter().map(replica).collect()
    }

    /// Takes every agent from the replica. With `if_lapsed`, one that has renewed its lease meanwhile stays.
    pub async fn expel(&self, id: &str, if_lapsed: bool) -> Result<bool> {
        let mut transaction = self.writes.begin().await?;
        let held = query(concat!(
            "SELECT id FROM replicas WHERE id = $1 AND (NOT $2 OR expires_at < ",
            now!(),
            ") FOR UPDATE"
        ));
        if held.bind(id).bind(if_lapsed).fetch_optional(&mut *transaction).await?.is_none() {
            return Ok(false);
        }
        query("UPDATE agents SET owner = NULL, fence = fence + 1 WHERE owner = $1")
            .bind(id)
            .execute(&mut *transaction)
            .await?;
        query("DELETE FROM replicas WHERE id = $1").bind(id).execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(true)
    }

    /// Takes the agent if it has no owner and its files are in the replica's place.
    pub async fn claim(&self, agent: AgentId, replica: &Replica) -> Result<()> {
        let claim =
            query("UPDATE agents SET owner = $2, fence = fence + 1 WHERE id = $1 AND owner IS NULL AND place = $3");
        Ok(claim
            .bind(agent.to_string())
            .bind(&replica.id)
            .bind(&replica.place)
            .execute(&self.writes)
            .await
            .map(drop)?)
    }

    /// Shuts out a commit of the replica's own that seemed to fail, and might still be on its way.
    pub async fn raise_fence(&self, agent: AgentId, replica: &str) -> Result<()> {
        let raise = query("UPDATE agents SET fence = fence + 1 WHERE id = $1 AND owner = $2");
        Ok(raise.bind(agent.to_string()).bind(replica).execute(&self.writes).await.map(drop)?)
    }

    /// Gives up that agent, or with `None` every one that has no work.
    pub async fn release(&self, agent: Option<AgentId>, replica: &str) -> Result<()> {
        let release = match agent {
            Some(agent) => query("UPDATE agents SET owner = NULL, fence = fence + 1 WHERE id = $1 AND owner = $2")
                .bind(agent.to_string()),
            None => query("UPDATE agents SET owner = NULL, fence = fence + 1 WHERE active = 0 AND owner = $1"),
        };
        Ok(release.bind(replica).execute(&self.writes).await.map(drop)?)
    }

    /// The agent's fence, if this replica owns it.
    pub async fn fence(&self, agent: AgentId, replica: &str) -> Result<Option<u64>> {
        let found = || {
            query_scalar("SELECT fence FROM agents WHERE id = $1 AND owner = $2").bind(agent.to_string()).bind(replica)
        };
        Ok(self.patiently(|| found().fetch_optional(&self.reads)).await?.map(unsigned))
    }

    /// Agents in that place that have work and no owner.
    pub async fn orphans(&self, place: &str) -> Result<Vec<AgentId>> {
        let found = query_scalar("SELECT id FROM agents WHERE active = 1 AND owner IS NULL AND place = $1").bind(place);
        found.fetch_all(&self.reads).await?.iter().map(|id: &String| parse_id(id)).collect()
    }

    /// To every replica that is listening just now.
    pub async fn notify(&self, words: &str) -> Result<()> {
        Ok(query("SELECT pg_notify('towline', $1)::text").bind(words).execute(&self.reads).await.map(drop)?)
    }

    /// Ends when its connection does, or stops answering.
    #[cfg(feature = "postgres")]
    pub async fn listen(&self) -> Result<BoxStream<'static, String>> {
        let endpoint = self.postgres.clone().ok_or_else(|| crate::Error::Address("the store is not shared".into()))?;
        let mut listener = sqlx::postgres::PgListener::connect(endpoint.options.database_url.as_str()).await?;
        listener.eager_reconnect(false);
        listener.listen("towline").await?;
        let heartbeat = endpoint.silence_max;
        Ok(Box::pin(futures_util::stream::unfold(listener, move |mut listener| async move {
            loop {
                match tokio::time::timeout(heartbeat, listener.try_recv()).await {
                    Ok(notification) => return Some((notification.ok()??.payload().to_owned(), listener)),
                    // Only a request can tell a quiet database from one that is gone.
                    Err(_) => query("SELECT 1").execute(&mut listener).await.map(drop).ok()?,
                }
            }
        })))
    }

    #[cfg(not(feature = "postgres"))]
    pub async fn listen(&self) -> Result<BoxStream<'static, String>> {
        Err(crate::Error::Address("this build cannot use PostgreSQL".into()))
    }
}
