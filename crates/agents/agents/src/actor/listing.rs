//! Changes to how an agent is listed: its title, its place in the archive, and the count of its work.

use towline_refusal::Result;
use towline_store::Error;
use towline_wire::api::{AgentChange, Changes};

use super::Actor;
use crate::agent_spec::workspace_of;
use crate::harness_config::HarnessConfig;
use crate::ledger::WorkCount;
use crate::work_count::count_work;

impl Actor {
    /// All of it is done, or nothing. `harness_config` has the new model and effort. The outer error is the store's.
    pub(super) async fn change(
        &mut self,
        AgentChange { title, archived, seen, .. }: AgentChange,
        harness_config: Option<HarnessConfig>,
    ) -> std::result::Result<Result<()>, Error> {
        if archived == Some(true)
            && let Err(refusal) = self.ledger.check_archivable()
        {
            return Ok(Err(refusal));
        }
        if let Some(harness_config) = harness_config
            && let Err(refusal) = self.change_model(harness_config).await?
        {
            return Ok(Err(refusal));
        }
        if let Some(title) = title {
            self.summary.title = title;
            self.save_summary().await?;
            self.ledger.force_commit();
        }
        archived.into_iter().for_each(|archived| self.ledger.set_archived(archived));
        seen.into_iter().for_each(|seen| self.ledger.mark_seen(seen));
        Ok(Ok(()))
    }

    pub(super) async fn save_summary(&self) -> std::result::Result<(), Error> {
        let summary = serde_json::to_string(&self.summary)?;
        self.actors.store.amend_agent_summary(self.id, self.ledger.fence, &summary).await
    }

    /// Counts the newest version's work, or during a turn leaves that to its end.
    pub(super) async fn recount(&mut self) -> std::result::Result<(), Error> {
        if self.ledger.state().status.is_active() {
            self.ledger.set_work(WorkCount { version: None, ..self.ledger.state().work });
            return Ok(());
        }
        self.await_capture().await?;
        if let Some(record) = self.actors.store.workspace(&workspace_of(self.id).to_string()).await? {
            self.ledger.set_work(self.count_work(record.restoring.unwrap_or(record.latest), None).await);
        }
        Ok(())
    }

    pub(super) async fn count_work(&self, version: u64, known: Option<Changes>) -> WorkCount {
        let synced = self.ledger.state().checkpoints.synced;
        count_work(&self.actors.launcher, self.id, self.account, version, synced, known).await
    }
}
