//! One thread in the editor: its prompts, steers and cancellations, which reach its agent in the order they came.

mod actions;
mod start;

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use agent_client_protocol_schema::v1::{ContentBlock, McpServer, StopReason};
use anyhow::{Result, bail};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use towline_client::wire::api::{Delivery, ModelChange, Start, Status};
use uuid::Uuid;

use self::start::Lent;
use super::chat::Chat;
use super::commands::Command;
use super::conversation::Conversation;
use super::follower::Follower;
use super::records::Record;
use super::tree::Tree;
use super::{options, prompt};
use crate::command::settings::Settings;
use crate::draft::Draft;
use crate::link::Link;
use crate::place::Place;

/// How long a cancellation waits for a message that is on its way, so that it does not arrive after the stop.
const SEND_WAIT_MAX: Duration = Duration::from_secs(2);
/// How long a cancellation waits for the agent to stop.
const STOP_WAIT_MAX: Duration = Duration::from_secs(30);

/// What all sessions share.
pub struct Setup {
    pub place: Place,
    pub settings: Settings,
    /// What the flags ask for, without the project file.
    pub defaults: Start,
    /// Whether the user's edits go to the agent before each prompt.
    pub syncs: bool,
}

pub struct Session {
    setup: Rc<Setup>,
    pub chat: Rc<Chat>,
    tree: Tree,
    record: RefCell<Record>,
    mcp_servers: Vec<McpServer>,
    /// The options that were chosen before the agent was started.
    chosen: RefCell<ModelChange>,
    follower: OnceCell<Follower>,
    lent: OnceCell<Option<Lent>>,
    /// Held while anything is sent to the agent, but not while its turn is waited for. It is fair.
    order: Mutex<()>,
    /// For the prompts that have come since the last cancellation.
    cancellation: RefCell<Cancellation>,
}

#[derive(Clone, Default)]
struct Cancellation {
    asked: CancellationToken,
    done: CancellationToken,
}

impl Session {
    pub fn new(setup: Rc<Setup>, record: Record, tree: Tree, mcp_servers: Vec<McpServer>) -> Self {
        Self {
            setup,
            chat: Chat::new(record.session),
            tree,
            record: record.into(),
            mcp_servers,
            chosen: RefCell::default(),
            follower: OnceCell::new(),
            lent: OnceCell::new(),
            order: Mutex::new(()),
            cancellation: RefCell::default(),
        }
    }

    pub fn id(&self) -> Uuid {
        self.chat.session
    }

    /// Shows the whole conversation, and from then on follows it.
    pub async fn replay(&self) -> Result<()> {
        let _order = self.order.lock().await;
        let Some(id) = self.record.borrow().agent else { return Ok(()) };
        self.chat.end_message();
        let follower = match self.follower.get() {
            Some(follower) => {
                follower.conversation.borrow_mut().replay();
                follower
            }
            None => {
                let link = Link::for_work(&self.setup.place).await?;
                self.follower.get_or_init(|| Follower::new(link, id, self.conversation()))
            }
        };
        let agent = follower.fetch().await?;
        follower.caught_up().await?;
        if agent.status.is_active() {
            self.lend(follower).await;
        } else {
            let _ = follower.link.client().mark_seen(&agent).await;
        }
        Ok(())
    }

    fn conversation(&self) -> Conversation {
        Conversation::new(self.chat.clone(), self.tree.clone())
    }

    /// Returns when the agent is idle. One that comes while a turn runs joins that turn, and ends with it.
    pub async fn prompt(&self, blocks: &[ContentBlock]) -> Result<StopReason> {
        let Cancellation { asked, done } = self.cancellation.borrow().clone();
        self.chat.end_message();
        let work = async {
            let has_turn = match Command::of(blocks)? {
                Some(command) => {
                    let _order = self.order.lock().await;
                    !asked.is_cancelled() && self.chat.showing_notes(self.run(command)).await?
                }
                None => {
                    let draft = prompt::draft(blocks, &self.tree)?;
                    let _order = self.order.lock().await;
                    self.deliver(&draft, &asked).await?;
                    true
                }
            };
            self.end_of_turn(has_turn).await
        };
        let ended = done.run_until_cancelled(work).await;
        match ended {
            Some(ended) if !asked.is_cancelled() => ended,
            // The protocol wants this reason whatever else has happened, and only after the last update.
            _ => {
                done.cancelled().await;
                Ok(StopReason::Cancelled)
            }
        }
    }

    async fn end_of_turn(&self, has_turn: bool) -> Result<StopReason> {
        let Some(follower) = self.follower.get().filter(|_| has_turn) else { return Ok(StopReason::EndTurn) };
        let agent = follower.settled().await?;
        // A failure here only leaves the agent marked in lists.
        let _ = follower.link.client().mark_seen(&agent).await;
        match (agent.status, agent.failure) {
            (Status::Failed, Some(failure)) => bail!("{}\nOnce that is mended, /resume goes on.", failure.message),
            (Status::Cancelled, _) => Ok(StopReason::Cancelled),
            _ => Ok(StopReason::EndTurn),
        }
    }

    /// As a prompt, but it returns once the agent has the message.
    pub async fn steer(&self, blocks: &[ContentBlock], only_if_running: bool) -> Result<Value> {
        let asked = self.cancellation.borrow().asked.clone();
        if Command::of(blocks)?.is_some() {
            return Err(super::rpc::invalid("a command cannot join a turn: send it as a prompt"));
        }
        let draft = prompt::draft(blocks, &self.tree)?;
        let _order = self.order.lock().await;
        let is_running = match self.follower.get() {
            Some(follower) => follower.fetch().await?.status.is_active(),
            None => false,
        };
        if only_if_running && !is_running {
            return Ok(json!({"outcome": "promptRequired", "reason": "noRunningTurn"}));
        }
        self.chat.end_message();
        self.deliver(&draft, &asked).await?;
        Ok(json!({"outcome": if is_running { "injected" } else { "startedNewTurn" }}))
    }

    async fn deliver(&self, draft: &Draft, cancelled: &CancellationToken) -> Result<()> {
        let Some(follower) = self.follower.get() else {
            return self.chat.showing_notes(self.start(draft, cancelled)).await;
        };
        let preparing = async {
            let agent = follower.fetch().await?;
            self.lend(follower).await;
            self.chat.showing_notes(self.sync_before_prompt(follower, &agent)).await;
            anyhow::Ok(())
        };
        let Some(prepared) = cancelled.run_until_cancelled(preparing).await else {
            bail!("the prompt was cancelled before it was sent");
        };
        prepared?;
        follower.conversation.borrow_mut().prompts.push(draft.text.clone());
        let given_up = async {
            cancelled.cancelled().await;
            sleep(SEND_WAIT_MAX).await;
        };
        tokio::select! {
            sent = follower.link.send(follower.id, draft, Delivery::Steer) => {
                sent.map(drop).inspect_err(|_| follower.conversation.borrow_mut().prompts.retain(|it| *it != draft.text))
            }
            () = given_up => bail!("the prompt was cancelled on its way"),
        }
    }

    /// Stops the turn, whoever began it, and ends the open prompts.
    pub async fn cancel(&self) {
        let Cancellation { asked, done } = self.cancellation.take();
        asked.cancel();
        let _order = self.order.lock().await;
        let _done = done.drop_guard();
        let Some(follower) = self.follower.get() else { return };
        let stopping = async {
            // On an idle agent, a stop would end the processes that it has left running.
            if follower.fetch().await?.status.is_active() {
                follower.link.retry(|client| async move { client.stop(follower.id).await }).await?;
            }
            follower.settled().await
        };
        if let Err(error) = timeout(STOP_WAIT_MAX, stopping).await.unwrap_or_else(|late| Err(late.into())) {
            self.chat
                .remark(&format!("The agent may not have stopped: {error:#}\nTry `towline stop {}`.", follower.id));
        }
    }

    pub async fn flush(&self) {
        drop(self.order.lock().await);
    }

    pub fn options(&self) -> Value {
        let conversation = self.follower.get().map(|follower| follower.conversation.borrow());
        if let Some(agent) = conversation.as_ref().and_then(|conversation| conversation.agent()) {
            return options::list(agent.model.as_deref(), agent.effort.as_deref());
        }
        let chosen = self.chosen.borrow();
        let defaults = &self.setup.defaults;
        let effort = chosen.effort.as_deref().or_else(|| defaults.agent.as_ref()?["effort"].as_str());
        options::list(chosen.model.as_deref().or(defaults.model.as_deref()), effort)
    }

    /// Returns the options as they then are.
    pub async fn choose(&self, change: ModelChange) -> Result<Value> {
        let _order = self.order.lock().await;
        self.change_model(change).await
    }

    async fn change_model(&self, change: ModelChange) -> Result<Value> {
        match self.follower.get() {
            Some(follower) if change != ModelChange::default() => {
                let change = &change;
                let changing =
                    follower.link.retry(|client| async move { client.change_model(follower.id, change).await });
                let agent = changing.await?;
                return Ok(options::list(agent.model.as_deref(), agent.effort.as_deref()));
            }
            _ => {
                let mut chosen = self.chosen.borrow_mut();
                chosen.model = change.model.or(chosen.model.take());
                chosen.effort = change.effort.or(chosen.effort.take());
            }
        }
        Ok(self.options())
    }
}
