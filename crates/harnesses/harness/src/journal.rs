//! The interface between a loop and the owner of its conversation, who stores its records and has its inbox.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use towline_model::{Block, Part, Providers, Usage};
use towline_wire::api::{ContextUse, Question, TurnFailure};
use towline_wire::{Chunk, Content};

use crate::meter::usage_chunk;
use crate::{Entry, GuestEvent, PromptCount, Shortfall, ToolContext, ToolResult, guest_prompt, history};

/// The loop must stop. The record that it last passed to the journal was not stored.
#[derive(Debug, Clone, Copy)]
pub struct Halted;

#[derive(Debug)]
pub enum TurnError {
    Failed(TurnFailure),
    /// With the result of the call that was running, which the journal has not recorded.
    Halted(Option<ToolResult>),
}

impl From<TurnFailure> for TurnError {
    fn from(failure: TurnFailure) -> Self {
        Self::Failed(failure)
    }
}

impl From<Halted> for TurnError {
    fn from(Halted: Halted) -> Self {
        Self::Halted(None)
    }
}

#[async_trait]
pub trait Journal: Send + Sync {
    /// What enters the conversation before the next model call, or `None` when the turn is over.
    /// Looking into the inbox and ending the turn are one step, so no message falls between them.
    /// If the turn goes on, `briefing` enters first.
    async fn next_step(&self, answered: bool, briefing: Option<Entry>) -> Result<Option<Vec<Entry>>, TurnError>;

    /// Returns once the record is stored. A fragment is only streamed to readers, and a step's last result may be stored
    /// by whichever call comes next.
    async fn record(&self, record: Record) -> Result<(), Halted>;

    /// Returns once the steps that have been recorded have their checkpoints, if this journal makes any.
    async fn await_checkpoints(&self) -> Result<(), Halted> {
        Ok(())
    }

    /// The sandbox, started again if it has died and can be.
    async fn tool_context(&self) -> Result<Arc<ToolContext>, TurnFailure>;

    /// When the steer arrived that is waiting to interrupt the step, if there is one.
    fn steered(&self) -> watch::Receiver<Option<Instant>>;

    fn halt(&self) -> &CancellationToken;
}

/// Whose keys and tokens the model calls use.
#[async_trait]
pub trait ModelAccess: Send + Sync {
    /// Asked before every call, so that a changed key serves the next one and a spent allowance stops it.
    async fn allow_call(&self) -> Result<Providers, TurnFailure>;

    /// The same providers, only to learn about their models.
    fn providers(&self) -> Providers;

    async fn charge(&self, tokens: u64);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fragment {
    Text,
    Reasoning,
    Refusal,
}

#[derive(Debug, Clone)]
pub enum Record {
    Fragment(Fragment, String),
    /// A model call was dropped and will be made again. `discard` takes back its fragments.
    Retry {
        cause: Option<(String, Duration)>,
        discard: bool,
    },
    /// A model call ended well. Its tool calls have not run yet.
    Reply {
        parts: Vec<Part>,
        usage: Option<Usage>,
        /// `None` unless the count in `usage` is of the whole request.
        prompt: Option<PromptCount>,
        /// What this call and the dropped ones before it have cost, beyond the usage that has been recorded.
        unreported: Spent,
        context: Option<ContextUse>,
    },
    /// A reply with no tool call that does not finish the work. The note that asks the model to go on is part of the
    /// same record, so that no crash can leave the reply standing as the turn's answer.
    Unfinished {
        parts: Vec<Part>,
        usage: Option<Usage>,
        shortfall: Shortfall,
    },
    /// Towline's own addition to the history.
    Appended(Entry),
    Result {
        id: String,
        result: ToolResult,
    },
    /// The end of what a running call has printed so far. It is only shown, and its result takes its place.
    Progress {
        id: String,
        tail: String,
    },
    /// The model has asked its user something. The turn ends with this step, unless a steer waits.
    Asked(Question),
    /// For the user only.
    Notice {
        kind: &'static str,
        message: String,
    },
    /// An [`Entry::Summary`]. `usage` is that of the model call that wrote it, if there was one.
    Summary {
        entry: Entry,
        usage: Option<Usage>,
    },
    Guest(GuestEvent),
}

impl Record {
    /// What this adds to the history.
    pub fn entries(&self) -> Vec<Entry> {
        match self {
            Self::Reply { parts, usage, prompt, .. } => {
                let counted = usage.filter(|_| prompt.is_some());
                let context_tokens = counted.map(|usage| usage.prompt_tokens.saturating_add(usage.completion_tokens));
                vec![Entry::Reply { parts: parts.clone(), context_tokens, prompt: prompt.clone() }]
            }
            Self::Unfinished { shortfall: shortfall @ (Shortfall::Refused | Shortfall::Empty), .. } => {
                vec![Entry::note(&shortfall.note())]
            }
            Self::Unfinished { parts, shortfall, .. } => {
                vec![Entry::reply(parts.clone()), Entry::note(&shortfall.note())]
            }
            Self::Appended(entry) | Self::Summary { entry, .. } => vec![entry.clone()],
            Self::Result { id, result } => {
                let pictures = result.pictures.iter().cloned().map(Block::Picture);
                let content = [Block::text(result.for_model())].into_iter().chain(pictures).collect();
                vec![Entry::Result { id: id.clone(), content, is_error: result.is_error }]
            }
            Self::Guest(event) => Vec::from_iter(guest_prompt::for_recap(event)),
            Self::Fragment(..) | Self::Retry { .. } | Self::Progress { .. } | Self::Asked(_) | Self::Notice { .. } => {
                Vec::new()
            }
        }
    }

    /// As the provider has reported it.
    pub fn usage(&self) -> Option<Usage> {
        match self {
            Self::Reply { usage, .. } | Self::Unfinished { usage, .. } | Self::Summary { usage, .. } => *usage,
            Self::Guest(GuestEvent::Usage(usage)) => Some(*usage),
            _ => None,
        }
    }

    fn unreported(&self) -> Spent {
        match self {
            Self::Reply { unreported, .. } | Self::Guest(GuestEvent::Estimated(unreported)) => *unreported,
            _ => Spent::default(),
        }
    }

    pub fn budget_tokens(&self) -> u64 {
        self.usage().unwrap_or_default().budget_tokens().saturating_add(self.unreported().tokens)
    }

    /// What it has cost, as far as prices are known.
    pub fn nanodollars(&self) -> u64 {
        self.usage().and_then(|usage| usage.nanodollars).unwrap_or(0).saturating_add(self.unreported().nanodollars)
    }

    /// The record as chunks of the channel protocol.
    pub fn chunks(&self) -> Vec<Chunk> {
        let notification = |message| Chunk::Notification { is_fatal: false, message };
        let mut chunks = match self {
            Self::Fragment(Fragment::Text, text) => vec![Chunk::AssistantTextContent { text: text.clone() }],
            Self::Fragment(Fragment::Reasoning, text) => vec![Chunk::AssistantReasoning { text: text.clone() }],
            Self::Fragment(Fragment::Refusal, text) => vec![Chunk::AssistantRefusal { text: text.clone() }],
            Self::Retry { cause: None, discard } => vec![notification(json!({ "kind": "retry", "discard": discard }))],
            Self::Retry { cause: Some((error, wait)), discard } => vec![notification(
                json!({ "kind": "retry", "discard": discard, "error": error, "wait_ms": wait.as_millis() as u64 }),
            )],
            Self::Reply { parts, .. } | Self::Guest(GuestEvent::Output(parts)) => history::calls(parts)
                .cloned()
                .map(|call| Chunk::AssistantToolCall { id: call.id, name: call.name, arguments: Some(call.arguments) })
                .collect(),
            Self::Result { id, result } | Self::Guest(GuestEvent::Result { id, result }) => vec![Chunk::ToolResponse {
                id: id.clone(),
                content: vec![Content::Text { text: result.for_model() }],
                structured_content: result.exit_code.map(|code| json!({ "exitCode": code })),
                is_error: result.is_error.then_some(true),
            }],
            Self::Summary { usage: Some(_), .. } => vec![notification(json!({ "kind": "summary" }))],
            Self::Guest(GuestEvent::Notice(text)) => vec![notification(json!(text))],
            Self::Unfinished { shortfall, .. } => {
                vec![notification(json!({ "kind": "retry", "discard": false, "error": shortfall.notice() }))]
            }
            Self::Notice { kind, message } => vec![notification(json!({ "kind": kind, "message": message }))],
            Self::Summary { usage: None, .. }
            | Self::Appended(_)
            | Self::Guest(_)
            | Self::Progress { .. }
            | Self::Asked(_) => Vec::new(),
        };
        chunks.extend(self.usage().map(usage_chunk));
        chunks
    }
}

/// What a turn has used of its budgets.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Spent {
    pub steps: u64,
    pub tokens: u64,
    #[serde(default)]
    pub nanodollars: u64,
}

impl Spent {
    pub fn add(&mut self, record: &Record) {
        self.steps += u64::from(matches!(record, Record::Reply { .. } | Record::Unfinished { .. }));
        self.add_cost(record.budget_tokens(), record.nanodollars());
    }

    pub(crate) fn add_cost(&mut self, tokens: u64, nanodollars: u64) {
        self.tokens = self.tokens.saturating_add(tokens);
        self.nanodollars = self.nanodollars.saturating_add(nanodollars);
    }
}

/// Resolves, with the time of its arrival, once a steer is waiting.
pub(crate) async fn wait_for_steer(steered: &mut watch::Receiver<Option<Instant>>) -> Instant {
    let since = steered.wait_for(Option::is_some).await.ok().and_then(|since| *since);
    match since {
        Some(since) => since,
        None => std::future::pending().await,
    }
}
