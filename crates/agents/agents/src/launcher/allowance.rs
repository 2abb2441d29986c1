//! An account's daily allowance of tokens.

use std::sync::Arc;

use async_trait::async_trait;
use towline_accounts::Caller;
use towline_harness::ModelAccess;
use towline_model::{Plan, Providers};
use towline_settings::LiveSettings;
use towline_settings::shells::AgentVariables;
use towline_store::{Store, now_millis};
use towline_wire::api::{FailureReason, TurnFailure};

const DAY_MILLIS: u64 = 24 * 3600 * 1000;

/// Lends the server's model keys to an account, as far as its tokens for the day go.
pub(super) struct Allowance {
    pub caller: Caller,
    pub variables: AgentVariables,
    pub plan: Option<Plan>,
    pub store: Store,
    pub settings: Arc<LiveSettings>,
}

#[async_trait]
impl ModelAccess for Allowance {
    async fn allow_call(&self) -> Result<Providers, TurnFailure> {
        if let Some(grants) = &self.caller.grants {
            let spent = self.store.tokens_spent(self.caller.id, now_millis() / DAY_MILLIS).await;
            if spent.map_err(|error| FailureReason::Other.because(error))? >= grants.tokens_per_day {
                let granted = grants.tokens_per_day;
                let cause = format!("the account has used its {granted} tokens for today: go on after midnight UTC");
                return Err(FailureReason::Budget.because(cause));
            }
        }
        Ok(self.providers())
    }

    fn providers(&self) -> Providers {
        Providers { plan: self.plan.clone(), ..self.settings.current().shells.providers(&self.variables) }
    }

    async fn charge(&self, tokens: u64) {
        if self.caller.grants.is_some() {
            let tokens = tokens.try_into().unwrap_or(u32::MAX);
            if let Err(error) = self.store.spend_tokens(self.caller.id, now_millis() / DAY_MILLIS, tokens).await {
                tracing::warn!("{tokens} tokens of account {} were not counted: {error}", self.caller.id);
            }
        }
    }
}
