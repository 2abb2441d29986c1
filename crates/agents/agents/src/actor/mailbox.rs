//! How requests reach an agent's actor, which is started when there is none.

use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use towline_refusal::{Result, unavailable};
use towline_store::{Envelope, NewAgent};
use towline_versions::{Merge, Upload};
use towline_wire::api::{AccountId, Agent, AgentChange, AgentId, Attachment, Cursor, Edit, Rewind, RowId, Status};

use super::Actors;
use crate::harness_config::HarnessConfig;
use crate::ledger::WorkCount;
use crate::listeners::{ChunkSender, FateSender};

/// How long a request may wait for its actor to take it up.
const HAND_OVER_WAIT_MAX: Duration = Duration::from_secs(30);

pub(crate) enum Ask {
    Send {
        text: String,
        attachments: Vec<Attachment>,
        attended: bool,
        follows_task: bool,
        envelope: Envelope,
        client_key: Option<String>,
    },
    RunLoop {
        text: String,
        chunks: ChunkSender,
    },
    Enqueue {
        text: String,
        fate: FateSender,
    },
    Dequeue,
    Edit(RowId, Edit),
    Withdraw(RowId),
    Stop,
    Resume,
    Retire,
    Rewind(Rewind),
    Sync(Box<Syncing>),
    /// Begins a checkpoint of the agent as it is now.
    CheckpointForFork,
    /// The same, only between turns, and it is kept only if the files have changed.
    CheckpointIfChanged,
    Fork {
        checkpoint: u64,
        new: Box<NewAgent>,
        task: Option<(String, Vec<Attachment>)>,
        work: WorkCount,
    },
    AttemptsMade,
    /// With what the change of its model or effort comes to.
    Change(AgentChange, Option<Box<HarnessConfig>>),
    /// Its work has been marked as applied or pushed.
    Delivered,
    /// Its work may have been pushed, by a request that then failed.
    Recount,
    JobEnded(towline_harness::EndedJob),
    /// The upload is in place.
    Filled,
    /// What a guest has said or done since its turn ended.
    LateOutput(Vec<towline_harness::Record>),
    /// Starts the actor, which goes on with whatever is due.
    Wake,
    /// The agent has been erased.
    Leave,
}

pub(crate) struct Syncing {
    pub upload: Upload,
    /// That of the work which the upload's merges were made from.
    pub digest: String,
    pub merged: oneshot::Sender<Merge>,
}

pub(crate) struct Answer {
    /// As it stands after the request.
    pub agent: Agent,
    /// The message that was sent, or one of those that were dequeued.
    pub message: Option<RowId>,
    /// The number that the next checkpoint will get.
    pub next_checkpoint: u64,
    /// The transcript's, after the request.
    pub cursor: Cursor,
}

pub(super) struct Request {
    pub ask: Ask,
    pub answer: oneshot::Sender<Result<Answer>>,
    /// Whoever sets it first decides: the actor that the request is served, or the asker that it never will be.
    decided: Arc<AtomicBool>,
}

impl Request {
    pub fn claim(&self) -> bool {
        !self.decided.swap(true, Ordering::SeqCst)
    }
}

/// The queues need no bound of their own: each request in one has a client's connection waiting on it.
#[derive(Default)]
pub(crate) struct Mailboxes(Mutex<HashMap<AgentId, Address>>);

struct Address {
    requests: mpsc::UnboundedSender<Request>,
    /// The agent's account, and the agent as it was when its first start ended.
    started: Option<(AccountId, Agent)>,
}

pub(super) type Mailbox = mpsc::UnboundedReceiver<Request>;

impl Mailboxes {
    /// Fails if a request has come meanwhile, for which the actor must stay.
    pub(super) fn give_up(&self, id: AgentId, mailbox: &Mailbox) -> bool {
        let mut mailboxes = self.0.lock();
        mailbox.is_empty() && mailboxes.remove(&id).is_some()
    }

    pub(super) fn note_start(&self, account: AccountId, agent: Agent) {
        let id = agent.id;
        let started = (agent.status != Status::Starting).then_some((account, agent));
        self.0.lock().entry(id).and_modify(|address| address.started = started);
    }

    pub fn started(&self, account: AccountId, id: AgentId) -> Option<Agent> {
        self.0.lock().get(&id)?.started.clone().filter(|(whose, _)| *whose == account).map(|(_, agent)| agent)
    }

    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    pub fn has(&self, id: AgentId) -> bool {
        self.0.lock().contains_key(&id)
    }
}

impl Actors {
    /// The request is posted at once. If the future is dropped, it is served all the same.
    pub(crate) fn ask(self: &Arc<Self>, id: AgentId, ask: Ask) -> impl Future<Output = Result<Answer>> + use<> {
        let decided = Arc::new(AtomicBool::new(false));
        let (answer, mut answered) = oneshot::channel();
        let mut mailboxes = self.mailboxes.0.lock();
        if mailboxes.get(&id).is_none_or(|address| address.requests.is_closed()) {
            let (requests, mailbox) = mpsc::unbounded_channel();
            mailboxes.insert(id, Address { requests, started: None });
            self.tasks.spawn(super::run(self.clone(), id, mailbox));
        }
        mailboxes[&id].requests.send(Request { ask, answer, decided: decided.clone() }).ok();
        async move {
            let answer = match tokio::time::timeout(HAND_OVER_WAIT_MAX, &mut answered).await {
                Ok(answer) => answer,
                Err(_) if decided.swap(true, Ordering::SeqCst) => answered.await,
                Err(_) => return Err(unavailable("the agent did not take the request in time")),
            };
            answer.unwrap_or_else(|_| Err(unavailable("the server is shutting down")))
        }
    }
}
