//! Storing what an agent keeps of its shell's variables, and requests that change them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use towline_accounts::{Caller, ChatGpt, IsOwner, Sealer};
use towline_model::{Api, Providers};
use towline_refusal::{Result, invalid};
use towline_settings::LiveSettings;
use towline_settings::shells::{AgentVariables, Key, Values, check_names, is_toolchain};
use towline_store::{ModelKey, Store};
use towline_wire::api::{self, AgentId};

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

pub struct Variables {
    pub(crate) store: Store,
    pub(crate) sealer: Arc<Sealer>,
    pub(crate) settings: Arc<LiveSettings>,
    pub(crate) chatgpt: Arc<ChatGpt>,
}

impl Variables {
    fn seal_key(&self, Key { address, secret }: &Key) -> ModelKey {
        ModelKey { address: digest(address), sealed: self.sealer.seal(&key_purpose(address), secret) }
    }

    pub(crate) fn seal(&self, variables: &AgentVariables) -> (StoredVariables, Vec<ModelKey>) {
        let seal = |values: &Values| {
            let sealed = values.iter().map(|entry @ (name, value)| match is_sealed(entry) {
                true => (name.clone(), self.sealer.seal(ADDRESS_PURPOSE, value)),
                false => (name.clone(), value.clone()),
            });
            sealed.collect()
        };
        // A replica is never a background server, which alone reads what was inherited.
        let inherited = if self.store.is_shared() { Values::new() } else { seal(&variables.inherited) };
        let stored = StoredVariables { own: seal(&variables.own), inherited, has_keys: !variables.keys.is_empty() };
        (stored, variables.keys.iter().map(|key| self.seal_key(key)).collect())
    }

    /// An agent from before agents kept variables has those that a new one would get.
    pub(crate) async fn open(&self, id: AgentId, stored: Option<&StoredVariables>) -> Result<AgentVariables> {
        let settings = self.settings.current();
        let Some(stored) = stored else { return Ok(settings.shells.for_new_agent(None)) };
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
        let keys = if stored.has_keys { self.store.model_keys(id).await? } else { Vec::new() };
        for address in Api::ALL.map(|api| settings.shells.address(api, &variables)) {
            let Some(key) = keys.iter().find(|key| key.address == digest(&address)) else { continue };
            match self.sealer.open(&key_purpose(&address), &key.sealed) {
                Ok(secret) => variables.keys.push(Key { address, secret }),
                Err(error) => tracing::warn!("agent {id} goes without the model key that it kept: {error}"),
            }
        }
        Ok(variables)
    }

    /// Stores the keys, and gives what goes into the agent's spec.
    pub(crate) async fn replace(&self, id: AgentId, variables: &AgentVariables) -> Result<StoredVariables> {
        let (stored, keys) = self.seal(variables);
        self.store.set_model_keys(id, &keys).await?;
        Ok(stored)
    }

    /// Stores renewed keys, so that agents have them after a restart. Until then they get them from the settings.
    pub(crate) async fn renew_keys(&self, keys: Vec<Key>) {
        for key in keys {
            if let Err(error) = self.store.renew_model_key(&self.seal_key(&key)).await {
                tracing::warn!("a renewed model key was not stored: {error}");
            }
        }
    }

    /// What a new agent gets. `shell` is what its start gave.
    pub(crate) fn for_new_agent(&self, caller: &Caller, shell: Option<&Values>) -> Result<AgentVariables> {
        if let Some(shell) = shell {
            caller.require_owner("give an agent its model's address and key")?;
            check_names(shell).map_err(invalid)?;
        }
        Ok(self.settings.current().shells.for_new_agent(shell))
    }

    /// What an agent of the caller's can choose its model from.
    pub(crate) async fn providers(&self, caller: &Caller, variables: &AgentVariables) -> Result<Providers> {
        let plan = self.chatgpt.plan_if_signed_in(caller).await?;
        Ok(Providers { plan, ..self.settings.current().shells.providers(variables) })
    }

    pub async fn set(&self, _: IsOwner, given: api::Variables) -> Result<()> {
        let renewed = self.settings.hand_over(given.variables).map_err(invalid)?;
        self.renew_keys(renewed).await;
        Ok(())
    }
}
