//! What a worker tells its actor, and what it is answered.

use tokio::sync::oneshot;
use towline_harness::{Entry, Record};
use towline_wire::api::TurnFailure;
use towline_workspaces::Recovery;

use crate::ledger::{Briefing, InstanceId, Phase};

pub(super) enum Report {
    /// The agent's check, which a project file may have given it.
    Check(String),
    /// Output of the commands of a first start.
    Output(String),
    Ready(Briefing),
    StartFailed {
        failure: TurnFailure,
        reached: Phase,
    },
    /// Asks what comes next. `is_checked` is false while the agent has a check that must run before the turn may end.
    Step {
        instance: InstanceId,
        recovery: Option<Recovery>,
        quiet: bool,
        is_checked: bool,
        briefing: Option<Entry>,
        effort_remark: Option<String>,
        next: oneshot::Sender<Next>,
    },
    /// Answered once no checkpoint is pending.
    Barrier(oneshot::Sender<()>),
    Checked {
        command: String,
        failure: Option<String>,
        kept: oneshot::Sender<()>,
    },
    Record {
        record: Record,
        kept: Option<oneshot::Sender<()>>,
    },
    Failed {
        failure: TurnFailure,
        files_gone: bool,
    },
}

pub(super) enum Next {
    /// A model call, before which these enter the conversation.
    Call(Vec<Entry>),
    Check,
    TurnOver,
}
