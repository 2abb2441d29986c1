//! What is stored of an agent besides its rows and its history. A change of shape needs a migration.

use serde::{Deserialize, Serialize};
use towline_harness::Spent;
use towline_store::{HistoryRange, Listed};
use towline_versions::Synced;
use towline_wire::api::{
    Agent, AgentId, Attempt, Attention, Changes, Check, CheckpointKind, ContextUse, Delivered, FailureReason, ForkOf,
    Question, Refusal, RowId, Slug, Status, TurnFailure, TurnId, Usage,
};
use uuid::Uuid;

/// What a list shows of an agent besides its state.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct AgentSummary {
    pub title: String,
    pub repository: Option<String>,
    pub model: Option<String>,
    pub created_at: u64,
    pub fork_of: Option<ForkOf>,
    pub check: Option<String>,
    pub attempt: Option<Attempt>,
    pub cannot_push: Option<String>,
    pub uploaded_from: Option<String>,
    pub effort: Option<String>,
}

/// The size of an agent's work, and whether that has left its sandbox.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct WorkCount {
    /// The version of the workspace that was counted. `None` if even that one must be counted again.
    pub version: Option<u64>,
    pub changes: Option<Changes>,
    pub delivered: Option<Delivered>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct AgentState {
    pub phase: Phase,
    /// Follows from the rest and from the inbox. Stored so that a list need not read the inbox.
    pub status: Status,
    pub retired: bool,
    pub turn: Option<Turn>,
    pub last: Option<Ending>,
    pub usage: Usage,
    /// The newest position given to a row.
    pub position: u64,
    /// How many entries the history has, on all of its branches.
    pub history_len: u64,
    /// Read it through [`Self::history`]. Release 0.1.0 stored none.
    #[serde(default)]
    pub(super) conversation: Option<HistoryRange>,
    /// The sequence of the message that opens the next turn, chosen as soon as that turn is due. A steer that arrives
    /// while the sandbox wakes thus joins that message, and does not overtake it.
    pub opener: Option<u64>,
    /// The sequences of the messages missed since the last turn began.
    pub resumable: Vec<u64>,
    /// The instance of the sandbox in which the agent may have left processes running.
    pub leftovers_in: Option<InstanceId>,
    /// The last turn that was taken out of the model's view, because the provider refused it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retracted: Option<TurnId>,
    // Release 0.1.0 stored none of the rest.
    /// The id of the row with the newest position, and how many parts it has.
    #[serde(default)]
    pub last_row: Option<(RowId, u64)>,
    #[serde(default)]
    pub checkpoints: Checkpoints,
    /// For the model, before its next call.
    #[serde(default)]
    pub notes: Vec<String>,
    /// A guest's own session does not match the conversation, since a rewind or a fork.
    #[serde(default)]
    pub needs_new_session: bool,
    /// The time of the last recovery of the workspace that the model has been told of.
    #[serde(default)]
    pub recovered_at: Option<u64>,
    #[serde(default)]
    pub steps: u64,
    #[serde(default)]
    pub check_passed: Option<bool>,
    /// The agent is the first of several attempts, and the others are still to be forked from it.
    #[serde(default)]
    pub attempts_due: bool,
    #[serde(default)]
    pub briefing: Briefing,
    #[serde(default)]
    pub context: Option<ContextUse>,
    /// What the last turn ended by asking, until a message enters.
    #[serde(default)]
    pub question: Option<Question>,
    /// What the user was last told of an effort that the model cannot be given.
    #[serde(default)]
    pub effort_remark: Option<String>,
    /// Someone has written to it who can answer questions.
    #[serde(default)]
    pub is_attended: bool,
    #[serde(default)]
    pub updated_at: u64,
    /// The `updated_at` of a turn's end at which nobody has looked.
    #[serde(default)]
    pub unseen_since: Option<u64>,
    #[serde(default)]
    pub is_archived: bool,
    #[serde(default)]
    pub work: WorkCount,
}

/// What is said of the agent's files whenever its conversation begins.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Briefing {
    /// Where the user stood, from `/workspace`. Empty at the root.
    pub folder: String,
    /// For the user and the model.
    pub notes: Vec<String>,
    /// Likewise, and no warnings: which ignored files came along, and which stayed.
    #[serde(default)]
    pub remarks: Vec<String>,
    /// For the built-in agent: the state of the repository, if there is one.
    pub git: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checkpoints {
    /// The number that the next one gets.
    pub next: u64,
    /// Oldest first.
    pub pending: Vec<PendingCheckpoint>,
    pub newest: Option<u64>,
    /// The ones that the conversation and the files go on from. They differ after a rewind of only one of the two.
    pub in_conversation: Option<u64>,
    pub of_files: Option<u64>,
    /// The label of one to make before the next message, because none has both that conversation and those files.
    pub due: Option<String>,
    /// The version of the workspace up to which changed files have been counted.
    pub counted_to: u64,
    /// How many branches of the transcript have been closed.
    pub branch: u64,
    /// From the last sync that the files have had.
    pub synced: Option<Synced>,
}

impl Checkpoints {
    pub fn take_number(&mut self) -> u64 {
        self.next += 1;
        self.next - 1
    }
}

/// A checkpoint whose files are still to be captured.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct PendingCheckpoint {
    /// `None` while it is not known whether it will be kept.
    pub number: Option<u64>,
    pub kind: CheckpointKind,
    pub label: String,
    pub moment: Moment,
    /// While it has no number: the sequences of the messages that have entered after it, and will name it.
    pub messages: Vec<u64>,
}

/// The conversation at one moment, as the model saw it and as the transcript showed it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Moment {
    pub history: HistoryRange,
    pub branch: u64,
    pub position: u64,
    pub last_row: Option<(RowId, u64)>,
    pub turn: Option<TurnId>,
    /// A guest was between turns, so the session in its files has exactly this conversation.
    pub guest_can_resume: bool,
    pub check_passed: Option<bool>,
}

/// One run of a sandbox, from its start to its parking or death.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct InstanceId(pub Uuid);

/// How far the first start has come.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    AwaitingUpload,
    /// The files are still to be fetched, and whatever an earlier try left is thrown away.
    Empty,
    /// The files are in place, and the set-up command is still to run.
    Filled,
    Ready,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Turn {
    pub id: TurnId,
    pub spent: Spent,
    /// Whether the model's last reply asked for no tool, so that the turn ends unless a steer waits.
    pub answered: bool,
    /// The sequence of the assistant row that output goes to.
    pub row: Option<u64>,
    /// Oldest first.
    #[serde(default)]
    pub calls: Vec<OpenCall>,
    /// What release 0.1.0 stored in place of `calls`: earlier rows with open calls, and whether those are a guest's.
    #[serde(default, skip_serializing)]
    pub unsettled: Vec<u64>,
    #[serde(default, skip_serializing)]
    pub side_by_side: bool,
    /// Where in `row` the parts of an unfinished model call begin.
    pub attempt_from: Option<usize>,
    /// How often it has been interrupted at this step.
    pub interruptions: u32,
    /// For the model, before its next call.
    pub note: Option<String>,
    /// Names the calls that have ended since the last checkpoint: the first, and how many there are.
    #[serde(default)]
    pub step: Option<(String, u32)>,
    /// A notice has said that a checkpoint could not be made.
    #[serde(default)]
    pub lacks_checkpoints: bool,
    #[serde(default)]
    pub failed_checks: u32,
    /// The turn ends with the step that has asked it, unless a steer waits.
    #[serde(default)]
    pub question: Option<Question>,
    /// Notices that came while a reply streamed, whose parts are still to be replaced.
    #[serde(default)]
    pub ended_jobs: Vec<String>,
}

/// A tool call that has no result yet, by its place in the transcript.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct OpenCall {
    pub row: u64,
    pub part: usize,
    pub state: CallState,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CallState {
    /// An earlier call of its step has no result yet, so it has surely not started.
    Queued,
    /// It is next, and may have started.
    Running,
    /// A guest runs it, perhaps beside others. Its result is shown, but is no part of our history.
    RunningInGuest,
}

impl Turn {
    pub fn new(id: TurnId) -> Self {
        Self {
            id,
            spent: Spent::default(),
            answered: false,
            row: None,
            calls: Vec::new(),
            unsettled: Vec::new(),
            side_by_side: false,
            attempt_from: None,
            interruptions: 0,
            note: None,
            step: None,
            lacks_checkpoints: false,
            failed_checks: 0,
            question: None,
            ended_jobs: Vec::new(),
        }
    }

    /// The rows that can still change.
    pub fn rows(&self) -> impl Iterator<Item = u64> {
        self.unsettled.iter().copied().chain(self.calls.iter().map(|call| call.row)).chain(self.row)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ending {
    /// `None` if it came before the turn had opened.
    pub turn: Option<TurnId>,
    pub status: Status,
    pub failure: Option<TurnFailure>,
}

impl AgentState {
    pub fn new(phase: Phase) -> Self {
        Self {
            phase,
            status: Status::Starting,
            retired: false,
            turn: None,
            last: None,
            usage: Usage::default(),
            position: 0,
            history_len: 0,
            conversation: None,
            opener: None,
            resumable: Vec::new(),
            leftovers_in: None,
            retracted: None,
            last_row: None,
            checkpoints: Checkpoints::default(),
            notes: Vec::new(),
            needs_new_session: false,
            recovered_at: None,
            steps: 0,
            check_passed: None,
            attempts_due: false,
            briefing: Briefing::default(),
            context: None,
            question: None,
            effort_remark: None,
            is_attended: false,
            updated_at: 0,
            unseen_since: None,
            is_archived: false,
            work: WorkCount::default(),
        }
    }

    /// The entries that the model sees.
    pub fn history(&self) -> HistoryRange {
        self.conversation.unwrap_or(HistoryRange { start: 0, end: self.history_len })
    }

    pub fn check_not_retired(&self) -> Result<(), Refusal> {
        if self.retired {
            return Err(Slug::AgentRetired.because("this agent is retired: start a new one"));
        }
        Ok(())
    }

    /// For a sync, which needs the files to stand still.
    pub fn check_idle(&self) -> Result<(), Refusal> {
        self.check_not_retired()?;
        match self.phase {
            _ if self.status.is_active() => {
                Err(Slug::AgentNotReady.because("the agent is at work: wait for its turn to end, or stop it"))
            }
            Phase::Ready => Ok(()),
            _ => Err(Slug::InvalidRequest.because("the agent's first start did not succeed: resume it first")),
        }
    }

    /// Changes only what is shown. The open turn and the inbox stay, so the agent goes on once the cause is mended.
    pub fn show_as_failed(&mut self, cause: impl std::fmt::Display) {
        self.status = Status::Failed;
        self.last =
            Some(Ending { turn: None, status: Status::Failed, failure: Some(FailureReason::Other.because(cause)) });
    }

    fn open_question(&self) -> Option<&Question> {
        self.question.as_ref().filter(|_| self.status == Status::Completed && !self.retired)
    }

    fn attention(&self) -> Option<Attention> {
        match self.status {
            _ if self.is_archived => None,
            _ if self.open_question().is_some() => Some(Attention::Question),
            Status::Failed => self.unseen_since.and(Some(Attention::Failure)),
            Status::Completed => self.unseen_since.and(Some(Attention::Unseen)),
            _ => None,
        }
    }

    pub fn listed(&self) -> Listed {
        Listed { status: self.status, needs_attention: self.attention().is_some(), is_archived: self.is_archived }
    }

    pub fn show(&self, id: AgentId, summary: &AgentSummary) -> Agent {
        let AgentSummary {
            title,
            repository,
            model,
            created_at,
            fork_of,
            check,
            attempt,
            cannot_push,
            uploaded_from,
            effort,
        } = summary.clone();
        let last = self.last.as_ref().filter(|_| !self.status.is_active());
        Agent {
            id,
            title,
            repository,
            uploaded_from,
            model,
            effort,
            status: self.status,
            turn_id: self.turn.as_ref().map(|turn| turn.id).or(last.and_then(|last| last.turn)),
            failure: last.and_then(|last| last.failure.clone()),
            retired: self.retired,
            usage: self.usage,
            created_at,
            updated_at: self.updated_at.max(created_at),
            attention: self.attention(),
            changes: self.work.changes,
            delivered: self.work.delivered.filter(|_| !self.status.is_active()),
            archived: self.is_archived,
            steps: self.steps,
            checkpoint: self.checkpoints.newest,
            fork_of,
            check: check.map(|command| Check { command, passed: self.check_passed }),
            attempt,
            cannot_push,
            context: self.context,
            question: self.open_question().cloned(),
            resumable: Some(self.resumable.len() as u64).filter(|count| *count > 0 && !self.retired),
        }
    }
}
