//! Changes an agent's model, which the actor does so that no turn begins meanwhile.

use towline_refusal::{Result, invalid};
use towline_store::Error;

use super::Actor;
use crate::agent_spec::{AgentSpec, workspace_of};
use crate::harness_config::HarnessConfig;
use crate::ledger::AgentSummary;

impl Actor {
    /// The outer error is the store's.
    pub(super) async fn change_model(
        &mut self,
        harness_config: HarnessConfig,
    ) -> std::result::Result<Result<()>, Error> {
        let state = self.ledger.state();
        let spec = match state.check_not_retired() {
            Ok(()) if state.status.is_active() => {
                Err(invalid("the model can be changed only between turns: wait for this one to end, or stop it"))
            }
            Ok(()) => AgentSpec::load(&self.actors.store, self.id).await,
            Err(refusal) => Err(refusal),
        };
        let spec = match spec {
            Ok(spec) => AgentSpec { harness_config, ..spec },
            Err(refusal) => return Ok(Err(refusal)),
        };
        // A guest is given its model when it starts. The turn's last checkpoint still needs its sandbox.
        if spec.harness_config.is_guest() {
            self.await_capture().await?;
            self.actors.workspaces.end(workspace_of(self.id)).await;
        }
        let summary = AgentSummary {
            model: spec.harness_config.model(),
            effort: spec.harness_config.effort_name(),
            ..self.summary.clone()
        };
        let summary_json = serde_json::to_string(&summary)?;
        self.actors
            .store
            .amend_agent(self.id, self.ledger.fence, &summary_json, &serde_json::to_string(&spec)?)
            .await?;
        self.summary = summary;
        self.ledger.change_model();
        self.actors.mailboxes.note_start(self.account, self.ledger.state().show(self.id, &self.summary));
        Ok(Ok(()))
    }
}
