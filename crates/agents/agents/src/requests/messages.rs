//! Sending, editing and withdrawing messages.

use std::sync::Arc;

use towline_accounts::Caller;
use towline_refusal::{Result, invalid, still_starting};
use towline_store::{Envelope, Store};
use towline_wire::api::{Agent, Delivery, Edit, Message, RowId, Sent, Slug, Status, checked_text};
use towline_workspaces::Repositories;

use super::Agents;
use crate::actor::{Actors, Ask};
use crate::agent_spec::{AgentSpec, check_key};
use crate::attachments::Attachments;

fn message_id(text: &str) -> Result<RowId> {
    text.parse().map_err(|_| Slug::NotFound.because("this agent has no such message"))
}

pub struct Messages {
    pub(crate) store: Store,
    pub(crate) agents: Arc<Agents>,
    pub(crate) actors: Arc<Actors>,
    pub(crate) attachments: Arc<Attachments>,
    pub(crate) repositories: Arc<Repositories>,
}

impl Messages {
    /// The agent, for [`Self::send`] alone. One that has an actor is known without a read of the store, and its status
    /// may then be old, but not `Starting`.
    pub async fn recipient(&self, caller: &Caller, id: &str) -> Result<Agent> {
        match id.parse().ok().and_then(|id| self.actors.mailboxes.started(caller.id, id)) {
            Some(agent) => Ok(agent),
            None => self.agents.get(caller, id).await,
        }
    }

    /// The checks come in the order that the API promises.
    pub async fn send(&self, caller: &Caller, agent: &Agent, message: Message) -> Result<Sent> {
        let Message { text, delivery, client_key, attachments, attended, follows_task, .. } = message;
        let text = checked_text(&text)?.to_owned();
        check_key("clientKey", client_key.as_deref())?;
        // The actor looks at the key again, which settles a race. Here it only spares a repeat the checks below.
        let mut repeated = false;
        if let Some(key) =
            client_key.as_ref().filter(|_| agent.repository.is_some() || agent.status == Status::Starting)
        {
            repeated = self.store.row_id_by_key(agent.id, key).await?.is_some();
        }
        let waits_for_start = agent.status == Status::Starting && !follows_task && !repeated;
        if !repeated {
            self.check_repository(caller, agent).await?;
        }
        if waits_for_start {
            self.agents.wait_until_started(agent).await?;
        }
        let attachments = self.attachments.for_message(caller, agent.model.as_deref(), &attachments).await?;
        let envelope = Envelope { steer: delivery == Delivery::Steer, by_channel: false };
        if waits_for_start && self.agents.state(agent.id).await?.status == Status::Starting {
            return Err(still_starting());
        }
        let follows_task = follows_task || waits_for_start;
        let send = Ask::Send { text, attachments, attended, follows_task, envelope, client_key };
        let answer = self.actors.ask(agent.id, send).await?;
        let message_id = answer.message.expect("a send that is not refused has a row");
        Ok(Sent { agent: answer.agent, message_id, cursor: Some(answer.cursor) })
    }

    pub(super) async fn check_repository(&self, caller: &Caller, agent: &Agent) -> Result<()> {
        if agent.repository.is_some()
            && let Some(repository) = AgentSpec::load(&self.store, agent.id).await?.repository
        {
            self.repositories.check(caller, &repository).await?;
        }
        Ok(())
    }

    pub async fn edit(&self, agent: &Agent, message: &str, mut edit: Edit) -> Result<Agent> {
        if edit == Edit::default() {
            return Err(invalid("give `text`, `delivery` or both"));
        }
        edit.text = edit.text.as_deref().map(checked_text).transpose()?.map(str::to_owned);
        Ok(self.actors.ask(agent.id, Ask::Edit(message_id(message)?, edit)).await?.agent)
    }

    pub async fn withdraw(&self, agent: &Agent, message: &str) -> Result<Agent> {
        Ok(self.actors.ask(agent.id, Ask::Withdraw(message_id(message)?)).await?.agent)
    }
}
