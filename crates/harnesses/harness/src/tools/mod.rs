//! Runs a step's tool calls in the sandbox, and watches for a steer or a stop meanwhile.

mod arguments;
mod commands;
mod files;
mod paths;
mod pictures;
mod tool_set;
mod user;

use std::sync::Arc;

use futures_util::Stream;
use futures_util::stream::FuturesOrdered;
use serde_json::Value;
use tokio::time::Instant;
use towline_link::{Command, HeldCommand, LinkError};
use towline_model::ToolCall;
use towline_wire::api::NewPullRequest;

use self::arguments::{PullRequest, Reading, Tool};
pub(crate) use self::commands::Caller;
pub(crate) use self::paths::touched_paths;
pub(crate) use self::tool_set::{Offer, ToolSet};
use crate::tool_result::with_remark;
use crate::{Journal, Record, ToolContext, ToolResult, TurnError};

/// How many calls that only read run side by side.
const READS_AT_ONCE_MAX: usize = 8;

/// The tools of one turn.
pub(crate) struct TurnTools<'a> {
    journal: &'a dyn Journal,
    tool_set: &'a ToolSet,
    /// The jobs that this turn made, which a stop ends.
    jobs: Vec<Command>,
    /// The step's first call by its id, if that is a command which has not begun.
    held: Option<(String, HeldCommand)>,
    step_began: Instant,
    /// Whether the step's reply ran into the model's output limit.
    truncated: bool,
    /// Why the step's remaining calls are not started, if it has been cut short.
    cut_short: Option<&'static str>,
}

/// Calls that only read, which stand next to each other in a step.
pub(crate) struct Reads(Vec<Reading>);

impl<'a> TurnTools<'a> {
    pub fn new(journal: &'a dyn Journal, tool_set: &'a ToolSet) -> Self {
        Self {
            journal,
            tool_set,
            jobs: Vec::new(),
            held: None,
            step_began: Instant::now(),
            truncated: false,
            cut_short: None,
        }
    }

    pub fn begin_step(&mut self, truncated: bool) {
        self.step_began = Instant::now();
        self.truncated = truncated;
        self.cut_short = None;
    }

    pub async fn end_jobs(self) {
        for job in self.jobs {
            // It fails only with the sandbox, which ends the job too.
            job.kill().await.ok();
        }
    }

    /// Gives the call's result, and anything that is to be recorded before that.
    pub async fn run(&mut self, call: &ToolCall, caller: Caller) -> Result<(ToolResult, Option<Record>), TurnError> {
        if let Some(because) = self.cut_short {
            return Ok((ToolResult::never_started(because), None));
        }
        let tool = match self.tool_set.parse(call) {
            Ok(tool) => tool,
            Err(error) if self.truncated => {
                let error = format!("{error} The reply hit the output limit: send less at once.");
                return Ok((ToolResult::error(error), None));
            }
            Err(error) => return Ok((ToolResult::error(error), None)),
        };
        let tool_context = self.tool_context().await?;
        let link = tool_context.link();
        let began = Instant::now();
        let result = match tool {
            Tool::Plan(plan) => return Ok((user::plan(plan), None)),
            Tool::Ask(ask) => {
                let (result, asked) = user::ask(ask, self.tool_set.offer.is_unattended);
                self.cut_short = asked.is_some().then_some("your question to the user came first");
                return Ok((result, asked));
            }
            Tool::Bash(bash) => self.bash(&tool_context, &call.id, bash, caller).await,
            Tool::Job(job) => self.job(&tool_context, &call.id, job).await,
            Tool::Reading(reading) => self.read(&tool_context, reading).await,
            Tool::WriteFile(write) => self.change(link.write_file_keeping_unseen(&write.path, &write.content)).await,
            Tool::EditFile(edit) => {
                self.change(link.edit_file(&edit.path, &edit.old, &edit.new, edit.all == Some(true))).await
            }
            Tool::ApplyPatch(patch) => self.change(link.apply_patch(&patch.input)).await,
            Tool::PullRequest(request) => Ok(self.call_service(pull_request(&tool_context, request)).await),
            Tool::Mcp(name, arguments) => {
                Ok(self.call_service(self.call_mcp(&tool_context, &name, arguments.into())).await)
            }
        };
        Ok((self.conclude(&tool_context, began, result)?, None))
    }

    /// Those at the start of `calls`, if there are several.
    pub fn leading_reads(&self, calls: &[ToolCall]) -> Option<Reads> {
        let reading =
            |call| if let Ok(Tool::Reading(reading)) = self.tool_set.parse(call) { Some(reading) } else { None };
        let reads: Vec<_> = calls.iter().take(READS_AT_ONCE_MAX).map_while(reading).collect();
        (self.cut_short.is_none() && reads.len() > 1).then_some(Reads(reads))
    }

    /// Runs them side by side, and gives their results in order.
    pub fn run_reads<'s>(
        &'s self,
        tool_context: &'s ToolContext,
        Reads(reads): Reads,
    ) -> impl Stream<Item = Result<ToolResult, TurnError>> + Unpin + 's {
        let mut running = FuturesOrdered::new();
        for reading in reads {
            running.push_back(async move {
                let began = Instant::now();
                let result = self.read(tool_context, reading).await;
                self.conclude(tool_context, began, result)
            });
        }
        running
    }

    /// The sandbox, for a call that is about to start.
    pub async fn tool_context(&self) -> Result<Arc<ToolContext>, TurnError> {
        let tool_context = self.journal.tool_context().await?;
        if self.journal.halt().is_cancelled() { Err(TurnError::Halted(None)) } else { Ok(tool_context) }
    }

    fn conclude(
        &self,
        tool_context: &ToolContext,
        began: Instant,
        result: Result<ToolResult, LinkError>,
    ) -> Result<ToolResult, TurnError> {
        let mut result = result.unwrap_or_else(ToolResult::from);
        // Most programs show nothing of a proxy's refusal but its number.
        if let Some(hosts) = tool_context.sandbox_info.refused.take() {
            result.text = with_remark(&result.text, &format!("the network policy refused {hosts}"));
        }
        result.milliseconds = began.elapsed().as_millis() as u64;
        if self.journal.halt().is_cancelled() { Err(TurnError::Halted(Some(result))) } else { Ok(result) }
    }

    /// A stop cannot undo a request to an outside service, so its outcome is then unknown.
    async fn call_service(&self, work: impl Future<Output = Result<ToolResult, String>>) -> ToolResult {
        match self.journal.halt().run_until_cancelled(work).await {
            Some(result) => result.unwrap_or_else(ToolResult::error),
            None => ToolResult::outcome_unknown("it was interrupted"),
        }
    }

    async fn call_mcp(&self, tool_context: &ToolContext, tool: &str, arguments: Value) -> Result<ToolResult, String> {
        let called = tool_context.sandbox_info.relay.call(tool, arguments).await?;
        let mut result = ToolResult { is_error: called.is_error, ..ToolResult::done(called.text) };
        for (number, bytes) in (1..).zip(called.pictures) {
            match pictures::keep(tool_context, self.tool_set.offer.facts, &format!("{tool}-{number}"), bytes).await {
                Ok(picture) => result.pictures.push(picture),
                Err(why) => result.text = with_remark(&result.text, &format!("picture {number} is not shown: {why}")),
            }
        }
        Ok(result)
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
