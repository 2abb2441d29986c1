//! Runs a step's tool calls in the sandbox, and watches for a steer or a stop meanwhile.

mod arguments;
mod paths;

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use tokio::time::{Instant, sleep_until};
use towline_link::{Command, LinkError};
use towline_model::ToolCall;
use towline_relay::Called;
use towline_wire::api::NewPullRequest;

use self::arguments::{Bash, Job, JobAction, PullRequest, Tool};
pub(crate) use self::arguments::{Offer, ToolSet};
#[allow(unused_imports)]
pub(crate) use self::paths::touched_paths;
use crate::journal::wait_for_steer;
use crate::tool_result::with_remark;
use crate::{Journal, ToolContext, ToolResult, TurnError};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const TIMEOUT_MAX: Duration = Duration::from_secs(24 * 3600);

/// How long a step's commands may keep a steer waiting, before the one that runs becomes a job.
const STEER_WAIT_MAX: Duration = Duration::from_secs(3);

/// How long a search or a file operation may take.
const FILE_TOOL_TIME_MAX: Duration = Duration::from_secs(120);

/// The tools of one turn.
pub(crate) struct TurnTools<'a> {
    journal: &'a dyn Journal,
    tool_set: &'a ToolSet,
    /// The jobs that this turn made, which a stop ends.
    jobs: Vec<Command>,
    step_began: Instant,
    /// Whether the step's reply ran into the model's output limit.
    truncated: bool,
    /// Whether a steer has cut the step short.
    yielded: bool,
}

impl<'a> TurnTools<'a> {
    pub fn new(journal: &'a dyn Journal, tool_set: &'a ToolSet) -> Self {
        Self { journal, tool_set, jobs: Vec::new(), step_began: Instant::now(), truncated: false, yielded: false }
    }

    pub fn begin_step(&mut self, truncated: bool) {
        self.step_began = Instant::now();
        self.truncated = truncated;
        self.yielded = false;
    }

    pub async fn end_jobs(self) {
        for job in self.jobs {
            // It fails only with the sandbox, which ends the job too.
            job.kill().await.ok();
        }
    }

    pub async fn run(&mut self, call: &ToolCall) -> Result<ToolResult, TurnError> {
        if self.yielded {
            return Ok(ToolResult::never_started("a message from the user came first"));
        }
        let tool = match self.tool_set.parse(call) {
            Ok(tool) => tool,
            Err(error) if self.truncated => {
                return Ok(ToolResult::error(format!("{error} The reply hit the output limit: send less at once.")));
            }
            Err(error) => return Ok(ToolResult::error(error)),
        };
        let tool_context = self.journal.tool_context().await?;
        if self.journal.halt().is_cancelled() {
            return Err(TurnError::Halted(None));
        }
        let began = Instant::now();
        let mut result = self.dispatch(&tool_context, tool).await.unwrap_or_else(ToolResult::from);
        // Most programs show nothing of a proxy's refusal but its number.
        if let Some(hosts) = tool_context.sandbox_info.refused.take() {
            result.text = with_remark(&result.text, &format!("the network policy refused {hosts}"));
        }
        result.milliseconds = began.elapsed().as_millis() as u64;
        if self.journal.halt().is_cancelled() { Err(TurnError::Halted(Some(result))) } else { Ok(result) }
    }

    async fn dispatch(&mut self, tool_context: &Arc<ToolContext>, tool: Tool) -> Result<ToolResult, LinkError> {
        let link = tool_context.link();
        match tool {
            Tool::Bash(bash) => self.bash(tool_context, bash).await,
            Tool::Job(job) => self.job(tool_context, job).await,
            Tool::ReadFile(read) => self.call_file_tool(link.read_file(&read.path, read.offset, read.limit)).await,
            Tool::WriteFile(write) => self.call_file_tool(link.write_file(&write.path, &write.content)).await,
            Tool::EditFile(edit) => {
                self.call_file_tool(link.edit_file(&edit.path, &edit.old, &edit.new, edit.all == Some(true))).await
            }
            Tool::Grep(grep) => {
                let path = grep.path.as_deref();
                let glob = grep.glob.as_deref();
                self.call_file_tool(link.grep(&grep.pattern, path, glob, grep.ignore_case == Some(true))).await
            }
            Tool::Glob(glob) => self.call_file_tool(link.glob(&glob.pattern, glob.path.as_deref())).await,
            Tool::PullRequest(request) => Ok(self.call_service(pull_request(tool_context, request)).await),
            Tool::Mcp(name, arguments) => {
                let call = tool_context.sandbox_info.relay.call(&name, arguments.into());
                let result = |called: Called| ToolResult { is_error: called.is_error, ..ToolResult::done(called.text) };
                Ok(self.call_service(call.map_ok(result)).await)
            }
        }
    }

    /// A stop cannot undo a request to an outside service, so its outcome is then unknown.
    async fn call_service(&self, work: impl Future<Output = Result<ToolResult, String>>) -> ToolResult {
        match self.journal.halt().run_until_cancelled(work).await {
            Some(result) => result.unwrap_or_else(ToolResult::error),
            None => ToolResult::outcome_unknown("it was interrupted"),
        }
    }

    async fn call_file_tool(
        &self,
        work: impl Future<Output = Result<String, LinkError>>,
    ) -> Result<ToolResult, LinkError> {
        match self.journal.halt().run_until_cancelled(tokio::time::timeout(FILE_TOOL_TIME_MAX, work)).await {
            Some(Ok(text)) => text.map(ToolResult::done),
            Some(Err(_)) => Ok(ToolResult::error("This took too long, and was given up: ask for less.")),
            None => Ok(ToolResult::interrupted("")),
        }
    }

    async fn bash(&mut self, tool_context: &ToolContext, bash: Bash) -> Result<ToolResult, LinkError> {
        let timeout = match bash.timeout_seconds {
            None => DEFAULT_TIMEOUT,
            Some(seconds) if seconds > 0.0 => Duration::from_secs_f64(seconds.min(TIMEOUT_MAX.as_secs_f64())),
            Some(_) => return Ok(ToolResult::error("timeout_seconds must be more than 0, so nothing was run.")),
        };
        let command = tool_context.link().exec(&bash.command, timeout).await?;
        tokio::select! {
            biased;
            outcome = command.wait() => Ok(outcome?.into()),
            () = self.journal.halt().cancelled() => Ok(ToolResult::interrupted(&command.kill().await?.output)),
            () = self.steer_is_due() => {
                let id = tool_context.add_job(command.clone());
                self.jobs.push(command.clone());
                self.yielded = true;
                still_running(&command, id).await
            }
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

    async fn job(&self, tool_context: &ToolContext, Job { action, id }: Job) -> Result<ToolResult, LinkError> {
        let Some((command, finished)) = tool_context.job(id) else {
            return Ok(ToolResult::error(format!("There is no job {id}. Jobs end when the sandbox is restarted.")));
        };
        let mut steered = self.journal.steered();
        match action {
            _ if finished => Ok(command.wait().await?.into()),
            JobAction::End => {
                Ok(ToolResult::done(with_remark(&command.kill().await?.output, "the job has been ended")))
            }
            JobAction::Read => still_running(&command, id).await,
            JobAction::Wait => tokio::select! {
                outcome = command.wait() => Ok(outcome?.into()),
                () = self.journal.halt().cancelled() => Ok(ToolResult::interrupted(&command.output().await?)),
                _ = wait_for_steer(&mut steered) => still_running(&command, id).await,
            },
        }
    }
}

async fn pull_request(
    tool_context: &ToolContext,
    PullRequest { title, body, draft }: PullRequest,
) -> Result<ToolResult, String> {
    let publisher = tool_context.sandbox_info.publisher.as_ref().ok_or("This agent has no repository on GitHub.")?;
    let mut new = NewPullRequest::default();
    new.title = Some(title);
    new.body = body;
    new.draft = draft;
    let (opened, is_new) = publisher.publish(tool_context.link(), &new).await.map_err(|refusal| refusal.message)?;
    Ok(ToolResult::done(format!("{} {}", if is_new { "Opened" } else { "Updated" }, opened.url)))
}

async fn still_running(command: &Command, id: u64) -> Result<ToolResult, LinkError> {
    let remark = format!("still running, as background job {id}: use the job tool to wait for it, read it or end it");
    Ok(ToolResult::done(with_remark(&command.output().await?, &remark)))
}
