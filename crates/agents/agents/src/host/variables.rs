//! Storing what an agent keeps of its shell's variables, and requests that change them.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use towline_model::Api;
use towline_store::ModelKey;
use towline_wire::api::{Agent, AgentId, Variables};

use super::{Host, Shared};
use crate::agent_spec::{AgentSpec, invalid};
use crate::settings::shells::{AgentVariables, Key, Values, check_names, is_toolchain};
use crate::{Caller, IsOwner, Result, unavailable};

/// An address may hold a password.
const ADDRESS_PURPOSE: &str = "model address";

/// [`AgentVariables`] in an agent spec, with the addresses sealed. The keys have a table, since a renewal changes many agents'.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredVariables {
    own: Values,
    inherited: Values,
    has_keys: bool,
}

fn key_purpose(address: &str) -> String {
    format!("model key for {address}")
}

fn digest(address: &str) -> Vec<u8> {
    Sha256::digest(address).to_vec()
}

fn is_sealed((name, value): (&String, &String)) -> bool {
    !is_toolchain(name) && !value.is_empty()
}

impl Shared {
    fn seal_key(&self, Key { address, secret }: &Key) -> ModelKey {
        ModelKey { address: digest(address), sealed: self.sealer.seal(&key_purpose(address), secret) }
    }

    pub(crate) fn seal_variables(&self, variables: &AgentVariables) -> (StoredVariables, Vec<ModelKey>) {
        let seal = |values: &Values| {
            let sealed = values.iter().map(|entry @ (name, value)| match is_sealed(entry) {
                true => (name.clone(), self.sealer.seal(ADDRESS_PURPOSE, value)),
                false => (name.clone(), value.clone()),
            });
            sealed.collect()
        };
        // A replica is never a background server, which alone reads what was inherited.
        let inherited = if self.cluster.is_some() { Values::new() } else { seal(&variables.inherited) };
        let stored = StoredVariables { own: seal(&variables.own), inherited, has_keys: !variables.keys.is_empty() };
        (stored, variables.keys.iter().map(|key| self.seal_key(key)).collect())
    }

    /// An agent from before agents kept variables has those that a new one would get.
    pub(crate) async fn open_variables(&self, id: AgentId, agent_spec: &AgentSpec) -> Result<AgentVariables> {
        let settings = self.settings.current();
        let Some(stored) = &agent_spec.variables else { return Ok(settings.shells.for_new_agent(None)) };
        // An address that cannot be opened stays as it is stored. That is no URL, so no model call goes anywhere.
        let open = |values: &Values| {
            let opened = values.iter().map(|entry @ (name, value)| {
                let opened = is_sealed(entry).then(|| self.sealer.open(ADDRESS_PURPOSE, value).ok()).flatten();
                (name.clone(), opened.unwrap_or_else(|| value.clone()))
            });
            opened.collect()
        };
        let mut variables =
            AgentVariables { own: open(&stored.own), inherited: open(&stored.inherited), keys: Vec::new() };
        let keys = if stored.has_keys { self.store.model_keys(id).await.map_err(unavailable)? } else { Vec::new() };
        for address in Api::ALL.map(|api| settings.shells.address(api, &variables)) {
            let Some(key) = keys.iter().find(|key| key.address == digest(&address)) else { continue };
            match self.sealer.open(&key_purpose(&address), &key.sealed) {
                Ok(secret) => variables.keys.push(Key { address, secret }),
                Err(error) => tracing::warn!("agent {id} goes without the model key that it kept: {error}"),
            }
        }
        Ok(variables)
    }

    pub(crate) async fn store_variables(
        &self,
        id: AgentId,
        agent_spec: &mut AgentSpec,
        variables: &AgentVariables,
    ) -> Result<()> {
        let (stored, keys) = self.seal_variables(variables);
        agent_spec.variables = Some(stored);
        self.store.set_model_keys(id, &keys).await.map_err(unavailable)?;
        let agent_spec = serde_json::to_string(agent_spec).map_err(unavailable)?;
        self.store.amend_agent_spec(id, self.fence(id).await?, &agent_spec).await.map_err(unavailable)
    }

    /// So that agents have the newest key after a restart too. Until then they have it whether this succeeds or not.
    pub(super) async fn renew_keys(&self, keys: Vec<Key>) {
        for key in keys {
            if let Err(error) = self.store.renew_model_key(&self.seal_key(&key)).await {
                tracing::warn!("a renewed model key was not stored: {error}");
            }
        }
    }

    /// What a new agent gets. `shell` is what its start gave.
    pub(super) fn new_variables(&self, caller: &Caller, shell: Option<&Values>) -> Result<AgentVariables> {
        if let Some(shell) = shell {
            caller.require_owner("give an agent its model's address and key")?;
            check_names(shell).map_err(invalid)?;
        }
        Ok(self.settings.current().shells.for_new_agent(shell))
    }
}

impl Host {
    pub async fn set_variables(&self, _: IsOwner, given: Variables) -> Result<()> {
        let renewed = self.0.settings.hand_over(given.variables).map_err(invalid)?;
        self.0.renew_keys(renewed).await;
        Ok(())
    }

    /// As if the agent had been started with these. A live sandbox that they would change is parked.
    pub async fn set_agent_variables(&self, caller: &Caller, agent: &Agent, given: Variables) -> Result<()> {
        let variables = self.0.new_variables(caller, Some(&given.variables))?;
        if agent.status.is_active() {
            return Err(invalid("the agent is at work: stop it first"));
        }
        let mut agent_spec = self.0.agent_spec(agent.id).await?;
        let before = self.0.open_variables(agent.id, &agent_spec).await?;
        self.0.store_variables(agent.id, &mut agent_spec, &variables).await?;
        let has_other_tools =
            variables.own.iter().any(|(name, value)| is_toolchain(name) && before.own.get(name) != Some(value));
        // A guest's gateway was made with the old addresses.
        if has_other_tools || agent_spec.harness_config.is_guest() {
            self.0.fleet.end(&agent.id.to_string()).await;
        }
        Ok(())
    }
}
