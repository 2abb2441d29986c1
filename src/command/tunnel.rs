//! Serves a sandbox's database connections from the caller's side, for as long as a view is open.

use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use towline_client::wire::api::AgentId;
use towline_client::wire::endpoint::Attach;
use towline_database::Database;

use crate::link::Link;

/// Between two attaches, so that a sandbox that keeps dying is not hammered. A connection waits 10 s for one.
const ATTACH_PAUSE: Duration = Duration::from_millis(500);

pub struct Tunnel {
    pub link: Link,
    pub id: AgentId,
    pub database: Database,
    /// Whether the agent is at work.
    pub active: watch::Receiver<bool>,
    pub complain: mpsc::Sender<String>,
}

impl Tunnel {
    pub async fn serve(mut self) {
        loop {
            if let Err(error) = self.serve_one_scope().await {
                let _ = self.complain.try_send(format!("The database tunnel is down: {error:#}"));
            }
            tokio::time::sleep(ATTACH_PAUSE).await;
            // Attaching wakes a sandbox, so one that was parked is left alone until it has work.
            if self.active.wait_for(|&active| active).await.is_err() {
                return;
            }
        }
    }

    async fn serve_one_scope(&self) -> anyhow::Result<()> {
        let container = self.link.attach(&Attach::new(self.id).with_postgres()).await?;
        let mut relays = JoinSet::new();
        while let Some(connection) = container.next_database_connection().await {
            while relays.try_join_next().is_some() {}
            let (database, complain) = (self.database.clone(), self.complain.clone());
            relays.spawn(async move {
                if let Err(error) = database.serve(connection).await {
                    let _ = complain.try_send(format!("A database connection failed: {:#}", anyhow::Error::new(error)));
                }
            });
        }
        Ok(())
    }
}
