//! The tools that run commands: `bash`, and `job` for those that go on in the background.

use std::time::Duration;

use tokio::time::{sleep, sleep_until};
use towline_link::protocol::COMMAND_TEXT_BYTES_MAX;
use towline_link::{Command, Link, LinkError, Outcome};
use towline_model::ToolCall;

use super::TurnTools;
use super::arguments::{Bash, Job, JobAction, Tool};
use crate::journal::wait_for_steer;
use crate::tool_context::JOBS_MAX;
use crate::tool_result::with_remark;
use crate::{Record, ToolContext, ToolResult};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
/// A job keeps its sandbox from being parked, so one that is forgotten must not run for long.
const DEFAULT_BACKGROUND_TIMEOUT: Duration = Duration::from_secs(3600);
const TIMEOUT_MAX: Duration = Duration::from_secs(24 * 3600);

/// How long one call waits for a job, which may be a server that never ends.
const JOB_WAIT_MAX: Duration = Duration::from_secs(600);

/// How long a step's commands may keep a steer waiting, before the one that runs becomes a job.
const STEER_WAIT_MAX: Duration = Duration::from_secs(3);

/// What a command's output may take of a model's context.
const MODEL_OUTPUT_BYTES_MAX: usize = 16 << 10;

/// When a running command's output is first shown, and how long after that each time again. Each time is a commit.
const PROGRESS_DELAY: Duration = Duration::from_millis(300);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

const JOB_ADVICE: &str = "use the job tool to wait for it, read it or end it";

/// Who has made a call.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Caller {
    Model,
    /// Through the model `shell`.
    User,
}

/// `None` if the one that is asked for is impossible.
fn timeout_of(bash: &Bash) -> Option<Duration> {
    match bash.timeout_seconds {
        None if bash.background == Some(true) => Some(DEFAULT_BACKGROUND_TIMEOUT),
        None => Some(DEFAULT_TIMEOUT),
        Some(seconds) => {
            (seconds > 0.0 && seconds <= TIMEOUT_MAX.as_secs_f64()).then(|| Duration::from_secs_f64(seconds))
        }
    }
}

impl TurnTools<'_> {
    /// If the model's first call is a command, its shell starts while the reply is being stored.
    pub fn prepare(&mut self, link: &Link, call: &ToolCall) {
        if let Ok(Tool::Bash(bash)) = self.tool_set.parse(call)
            && let Some(timeout) = timeout_of(&bash)
        {
            self.held = link.hold(&bash.command, timeout, MODEL_OUTPUT_BYTES_MAX).ok().map(|it| (call.id.clone(), it));
        }
    }

    pub(super) async fn bash(
        &mut self,
        tool_context: &ToolContext,
        call_id: &str,
        bash: Bash,
        caller: Caller,
    ) -> Result<ToolResult, LinkError> {
        let is_background = bash.background == Some(true);
        let held = self.held.take();
        let Some(timeout) = timeout_of(&bash) else {
            let most = TIMEOUT_MAX.as_secs();
            return Ok(ToolResult::error(format!(
                "timeout_seconds must be over 0 and at most {most}, so nothing was run."
            )));
        };
        if is_background && !tool_context.has_room_for_job() {
            return Ok(ToolResult::error(format!("{JOBS_MAX} jobs are running, so nothing was run: end one first.")));
        }
        let bytes_max = if caller == Caller::User { COMMAND_TEXT_BYTES_MAX } else { MODEL_OUTPUT_BYTES_MAX };
        let command = match held.filter(|(id, _)| id == call_id).and_then(|(_, held)| held.go()) {
            Some(command) => command,
            None => tool_context.link().exec_within(&bash.command, timeout, bytes_max).await?,
        };
        if is_background {
            // Its answer says whether the shell has started.
            command.output().await?;
            let id = self.add_job(tool_context, bash.command, &command);
            return Ok(ToolResult::done(format!("[started as background job {id}: {JOB_ADVICE}]")));
        }
        tokio::select! {
            biased;
            outcome = self.follow(&command, call_id) => Ok(outcome?.into()),
            () = self.journal.halt().cancelled() => Ok(ToolResult::interrupted(&command.kill().await?.output)),
            () = self.steer_is_due() => {
                let id = self.add_job(tool_context, bash.command, &command);
                self.cut_short = Some("a message from the user came first");
                still_running(&command, id).await
            }
        }
    }

    pub(super) async fn job(
        &self,
        tool_context: &ToolContext,
        call_id: &str,
        Job { action, id }: Job,
    ) -> Result<ToolResult, LinkError> {
        let Some(command) = tool_context.job(id) else {
            return Ok(ToolResult::error(format!("There is no job {id}. Jobs end when the sandbox is restarted.")));
        };
        let mut steered = self.journal.steered();
        let ended = |outcome| {
            tool_context.note_end_told(id);
            Ok(ToolResult::from(outcome))
        };
        match action {
            _ if command.has_ended() => ended(command.wait().await?),
            JobAction::End => {
                Ok(ToolResult::done(with_remark(&command.kill().await?.output, "the job has been ended")))
            }
            JobAction::Read => still_running(&command, id).await,
            JobAction::Wait => tokio::select! {
                outcome = self.follow(&command, call_id) => ended(outcome?),
                () = self.journal.halt().cancelled() => Ok(ToolResult::interrupted(&command.output().await?)),
                _ = wait_for_steer(&mut steered) => still_running(&command, id).await,
                () = sleep(JOB_WAIT_MAX) => still_running(&command, id).await,
            },
        }
    }

    fn add_job(&mut self, tool_context: &ToolContext, script: String, command: &Command) -> u64 {
        self.jobs.retain(|job| !job.has_ended());
        self.jobs.push(command.clone());
        tool_context.add_job(script, command.clone())
    }

    /// Waits for the command, and shows the end of its output meanwhile.
    async fn follow(&self, command: &Command, call_id: &str) -> Result<Outcome, LinkError> {
        tokio::select! {
            biased;
            outcome = command.wait() => outcome,
            () = self.record_progress(command, call_id) => command.wait().await,
        }
    }

    /// Returns if the command ends or the turn is halted.
    async fn record_progress(&self, command: &Command, call_id: &str) {
        let mut shown = String::new();
        sleep(PROGRESS_DELAY).await;
        while let Some(tail) = command.tail().await {
            if tail != shown {
                shown.clone_from(&tail);
                if self.journal.record(Record::Progress { id: call_id.into(), tail }).await.is_err() {
                    return;
                }
            }
            sleep(PROGRESS_INTERVAL).await;
        }
    }

    /// Resolves once a steer has waited for [`STEER_WAIT_MAX`], and has not been withdrawn.
    async fn steer_is_due(&self) {
        let mut steered = self.journal.steered();
        loop {
            let since = wait_for_steer(&mut steered).await;
            sleep_until(since.max(self.step_began) + STEER_WAIT_MAX).await;
            if *steered.borrow() == Some(since) {
                return;
            }
        }
    }
}

async fn still_running(command: &Command, id: u64) -> Result<ToolResult, LinkError> {
    let remark = format!("still running, as background job {id}: {JOB_ADVICE}");
    Ok(ToolResult::done(with_remark(&command.output().await?, &remark)))
}
