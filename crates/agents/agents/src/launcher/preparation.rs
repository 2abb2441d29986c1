//! Has a `prepare` command run once. The first agent claims it in the store, and the others wait and take its result.

use std::time::Duration;

use serde_json::json;
use sha2::{Digest, Sha256};
use towline_refusal::Result;
use towline_store::PreparedRecord;
use towline_versions::{Error, Version};
use towline_wire::api::{FailureReason, Prepare, Status, TurnFailure};
use towline_workspaces::{Source, Use, setup};
use uuid::Uuid;

use super::{AgentContext, Launcher, SandboxGuard};
use crate::agent_spec::{Preparation, PreparationStage};
use crate::ledger::show;

/// How often a waiting agent looks at the claim, which may be another replica's.
const CLAIM_CHECK_INTERVAL: Duration = Duration::from_millis(200);

fn failed(cause: impl std::fmt::Display) -> TurnFailure {
    FailureReason::Sandbox.because(format!("the environment could not be prepared: {cause}"))
}

impl Launcher {
    /// Whether the record is a claim that its agent is still working on.
    pub async fn is_being_prepared(&self, record: &PreparedRecord) -> Result<bool> {
        Ok(record.bytes.is_none()
            && self.store.agent(record.agent).await?.is_some_and(|it| show(&it).status == Status::Starting))
    }

    /// The contents go first, so that a crash leaves a record, which the next agent that needs it removes.
    pub async fn remove_prepared(&self, record: &PreparedRecord) -> Result<()> {
        self.workspaces.versions.remove(None, &record.workspace).await?;
        Ok(self.store.forget_prepared(&record.workspace).await?)
    }
}

impl AgentContext {
    /// `say` is given what the user is to see meanwhile. The guard is given up while the agent waits for another.
    pub async fn prepare<F: Future<Output = ()>>(
        &mut self,
        mut guard: SandboxGuard,
        say: impl Fn(String) -> F,
    ) -> std::result::Result<SandboxGuard, TurnFailure> {
        let Some(Preparation { prepare, is_fresh, stage }) = self.spec.preparation.clone() else { return Ok(guard) };
        let launcher = self.launcher.clone();
        let Launcher { store, .. } = &*launcher;
        let account = self.caller.id;
        match stage {
            PreparationStage::Done(_) => return Ok(guard),
            PreparationStage::Tried => {
                for record in store.all_prepared(account).await.map_err(failed)? {
                    if record.agent == self.id && record.bytes.is_none() {
                        launcher.remove_prepared(&record).await.map_err(failed)?;
                    }
                }
                return self.prepare_alone(guard, &prepare, &say).await;
            }
            PreparationStage::Due => {}
        }

        let digest = self.digest_of(&guard, &prepare).await.map_err(failed)?;
        let mut is_stale = is_fresh;
        loop {
            let found = store.prepared(account, &digest).await.map_err(failed)?;
            let distrusts_result = std::mem::take(&mut is_stale);
            match found {
                None => {
                    let workspace = format!("prepared-{}", Uuid::new_v4());
                    let claim = PreparedRecord { digest: digest.clone(), agent: self.id, workspace, bytes: None };
                    store.claim_prepared(account, &claim).await.map_err(failed)?;
                }
                Some(result @ PreparedRecord { bytes: Some(_), .. }) if !distrusts_result => {
                    match guard.checkpointer().take_prepared(&result.workspace).await {
                        // It has been pruned, or its contents are lost.
                        Err(Error::NoVersion | Error::Stale | Error::Content(_)) if guard.is_usable() => {
                            launcher.remove_prepared(&result).await.map_err(failed)?;
                        }
                        taken => {
                            taken.map_err(failed)?;
                            break say(format!("Prepared earlier: {}", prepare.run)).await;
                        }
                    }
                }
                Some(claim @ PreparedRecord { bytes: None, .. }) if claim.agent == self.id => {
                    self.reach(PreparationStage::Tried).await?;
                    let Some(before) = guard.checkpointer().untouched_version().await.map_err(failed)? else {
                        // The user has been at work in the sandbox, and that is no part of the result.
                        launcher.remove_prepared(&claim).await.map_err(failed)?;
                        return self.prepare_alone(guard, &prepare, &say).await;
                    };
                    self.run_prepare(&guard, &prepare, &say).await?;
                    break self.keep_prepared(&guard, before, &claim).await.map_err(failed)?;
                }
                Some(claim) if launcher.is_being_prepared(&claim).await.map_err(failed)? => {
                    drop(guard);
                    say(format!(
                        "Waiting for agent {}, which is preparing the same environment.",
                        &claim.agent.to_string()[..8]
                    ))
                    .await;
                    self.wait_for(&claim).await.map_err(failed)?;
                    guard = self.open(Source::AsItWas, Use::Work).await.map_err(failed)?;
                }
                Some(unwanted) => {
                    // A claim may have become a result since it was read.
                    let now = store.prepared(account, &digest).await.map_err(failed)?;
                    if now.is_some_and(|now| now.bytes == unwanted.bytes) {
                        launcher.remove_prepared(&unwanted).await.map_err(failed)?;
                    }
                }
            }
        }
        self.reach(PreparationStage::Done(Some(digest))).await.map(|()| guard)
    }

    /// Of all that the result depends on.
    async fn digest_of(&self, guard: &SandboxGuard, prepare: &Prepare) -> Result<String> {
        let inputs = guard.checkpointer().describe_inputs(&prepare.inputs).await?;
        let container = &self.spec.container;
        // Its command runs the project's other files too, so a stranger's project with the same lock file must not share it.
        let project =
            prepare.project.as_deref().or(self.spec.repository.as_ref().map(|repository| repository.as_str()));
        let lent: Vec<_> = guard.lent_folders().iter().map(|folder| folder.to_string_lossy().into_owned()).collect();
        let brought = container.brought.as_ref().and_then(|brought| brought.copy.as_ref());
        let facts = json!([project, prepare.run, container.digest, lent, brought, container.env, container.mounts]);
        let digest = Sha256::new().chain_update(facts.to_string()).chain_update(inputs).finalize();
        Ok(hex::encode(digest))
    }

    /// Runs the command for this agent only, and shares no result.
    async fn prepare_alone<F: Future<Output = ()>>(
        &mut self,
        guard: SandboxGuard,
        prepare: &Prepare,
        say: impl Fn(String) -> F,
    ) -> std::result::Result<SandboxGuard, TurnFailure> {
        self.run_prepare(&guard, prepare, say).await?;
        self.reach(PreparationStage::Done(None)).await.map(|()| guard)
    }

    async fn run_prepare<F: Future<Output = ()>>(
        &self,
        guard: &SandboxGuard,
        prepare: &Prepare,
        say: impl Fn(String) -> F,
    ) -> std::result::Result<(), TurnFailure> {
        say(format!("Preparing: {}", prepare.run)).await;
        setup::run_command(guard.link(), "the prepare command", &prepare.run, say).await
    }

    async fn keep_prepared(&self, guard: &SandboxGuard, before: Version, claim: &PreparedRecord) -> Result<()> {
        match guard.checkpointer().keep_prepared(before, &claim.workspace).await {
            // Another agent has taken the claim for abandoned. This one has its files all the same.
            Err(Error::Removed) => Ok(()),
            kept => Ok(self.launcher.store.finish_prepared(&claim.workspace, kept?).await?),
        }
    }

    async fn wait_for(&self, claim: &PreparedRecord) -> Result<()> {
        loop {
            tokio::time::sleep(CLAIM_CHECK_INTERVAL).await;
            let now = self.launcher.store.prepared(self.caller.id, &claim.digest).await?;
            let Some(now) = now.filter(|now| now.workspace == claim.workspace) else { return Ok(()) };
            if !self.launcher.is_being_prepared(&now).await? {
                return Ok(());
            }
        }
    }

    async fn reach(&mut self, stage: PreparationStage) -> std::result::Result<(), TurnFailure> {
        if let Some(preparation) = &mut self.spec.preparation {
            preparation.stage = stage;
        }
        self.save_spec().await.map_err(failed)
    }
}
