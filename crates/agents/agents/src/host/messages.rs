//! Sending, editing and withdrawing messages.

use tokio::time::{Instant, timeout_at};
use towline_store::Envelope;
use towline_wire::api::{Agent, AgentId, Delivery, Edit, Message, RowId, Sent, Slug, Status, checked_text};

use super::start::check_key;
use super::{Host, show};
use crate::actor::Ask;
use crate::agent_spec::invalid;
use crate::{Caller, Result, no_such_agent, unavailable};

fn message_id(text: &str) -> Result<RowId> {
    text.parse().map_err(|_| Slug::NotFound.because("this agent has no such message"))
}

impl Host {
    /// The agent, for [`Self::send`] alone. One that has an actor is known without a read of the store, and its status
    /// may then be old, but not `Starting`.
    pub async fn addressee(&self, caller: &Caller, id: &str) -> Result<Agent> {
        match id.parse().ok().and_then(|id| self.0.mailboxes.started(caller.id, id)) {
            Some(agent) => Ok(agent),
            None => self.agent(caller, id).await,
        }
    }

    /// The checks come in the order that the API promises.
    pub async fn send(&self, caller: &Caller, agent: &Agent, message: Message) -> Result<Sent> {
        let Message { text, delivery, client_key, .. } = message;
        let text = checked_text(&text)?.to_owned();
        check_key("clientKey", client_key.as_deref())?;
        // The actor looks at the key again, which settles a race. Here it only spares a repeat the checks below.
        let mut repeated = false;
        if let Some(key) =
            client_key.as_ref().filter(|_| agent.repository.is_some() || agent.status == Status::Starting)
        {
            repeated = self.0.store.row_id_by_key(agent.id, key).await.map_err(unavailable)?.is_some();
        }
        if !repeated {
            self.check_repository(caller, agent).await?;
            self.wait_until_started(agent).await?;
        }
        let envelope = Envelope { steer: delivery == Delivery::Steer, by_channel: false };
        let answer = self.0.ask(agent.id, Ask::Send { text, envelope, client_key }).await?;
        Ok(Sent { agent: answer.agent, message_id: answer.message.expect("a send that is not refused has a row") })
    }

    pub(super) async fn check_repository(&self, caller: &Caller, agent: &Agent) -> Result<()> {
        if agent.repository.is_some()
            && let Some(repository) = self.0.agent_spec(agent.id).await?.repository
        {
            self.0.repositories.check(caller, &repository).await?;
        }
        Ok(())
    }

    /// Returns, with no refusal, also when the wait runs out.
    pub(super) async fn wait_until_started(&self, agent: &Agent) -> Result<()> {
        if agent.status == Status::Starting {
            let mut commits = self.0.feeds.subscribe(agent.id);
            let deadline = Instant::now() + self.settings().ready_wait;
            while self.status(agent.id).await? == Status::Starting
                && timeout_at(deadline, commits.next_commit()).await.is_ok()
            {}
        }
        Ok(())
    }

    async fn status(&self, id: AgentId) -> Result<Status> {
        Ok(show(&self.0.store.agent(id).await.map_err(unavailable)?.ok_or_else(no_such_agent)?).status)
    }

    pub async fn edit(&self, agent: &Agent, message: &str, mut edit: Edit) -> Result<Agent> {
        if edit == Edit::default() {
            return Err(invalid("give `text`, `delivery` or both"));
        }
        edit.text = edit.text.as_deref().map(checked_text).transpose()?.map(str::to_owned);
        Ok(self.0.ask(agent.id, Ask::Edit(message_id(message)?, edit)).await?.agent)
    }

    pub async fn withdraw(&self, agent: &Agent, message: &str) -> Result<Agent> {
        Ok(self.0.ask(agent.id, Ask::Withdraw(message_id(message)?)).await?.agent)
    }
}
