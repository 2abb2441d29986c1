//! `run --attempts`: following several agents on one task, comparing them, and choosing one.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};
use towline_client::wire::api::{Agent, AgentId, DiffQuery, Diffstat, Status};

use super::attach::suggest;
use super::lending::Lending;
use super::organize::mark_seen;
use super::results::Results;
use crate::link::Link;
use crate::lookup::short;
use crate::print::{self, Line, Progress, Tone, text, units};
use crate::signals::{Signal, Signals};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long the server may take to make the next attempt, once all that exist have ended.
const NEXT_ATTEMPT_WAIT_MAX: Duration = Duration::from_secs(30);
/// Warnings about the database or the MCP servers that may wait to be shown. More are dropped.
const WARNINGS_MAX: usize = 16;

pub struct Attempts<'a> {
    pub link: &'a Link,
    pub first: AgentId,
    pub count: usize,
    pub json: bool,
}

struct Outcome {
    agent: Agent,
    /// None if the attempt's changes cannot be read, as when it never got a sandbox.
    stat: Option<Diffstat>,
}

impl Attempts<'_> {
    /// Succeeds if any attempt passes.
    pub async fn run(&self, lending: Lending, results: Results, signals: &mut Signals) -> Result<ExitCode> {
        let followed = self.follow(&lending, signals).await;
        lending.close().await;
        let (agents, interrupted) = followed?;
        let outcomes = signals.unless(self.outcomes(agents)).await?;
        let best = best(&outcomes).map(|outcome| &outcome.agent);
        print::note(&Line::default());
        if self.json {
            for Outcome { agent, stat } in &outcomes {
                print::json(&json!({ "agent": agent, "diffstat": stat, "best": best == Some(agent) }))?;
            }
        } else {
            print::table(HEADING, outcomes.iter().map(row)).iter().try_for_each(print::line)?;
        }
        print::note(&Line::default());
        if outcomes.len() < self.count {
            let text = format!("Only {} of the {} attempts could be started.", outcomes.len(), self.count);
            print::note(&Line::of(Tone::Warning, text));
        }
        match best.filter(|_| !interrupted) {
            Some(best) => {
                let verdict = if best.check.is_some() { "passes" } else { "has completed" };
                print::note(&Line::plain(format!("Attempt {} {verdict} with the smallest diff.", number(best))));
                signals.unless(results.deliver(self.link, best)).await?;
                Ok(ExitCode::SUCCESS)
            }
            None => {
                let why = if interrupted { "The attempts were stopped" } else { "No attempt passed" };
                print::note(&Line::of(Tone::Warning, format!("{why}, so nothing was saved or applied.")));
                suggest("log", self.first, "read an attempt");
                match outcomes.iter().any(|outcome| outcome.agent.checkpoint.is_some()) {
                    true => suggest("apply", self.first, "take its changes all the same"),
                    false => suggest("resume", self.first, "try the start again"),
                }
                Ok(if interrupted { Signal::INTERRUPT.exit_code() } else { ExitCode::FAILURE })
            }
        }
    }

    /// Returns the attempts once none is at work, and whether Ctrl-C stopped them. A second Ctrl-C leaves at once.
    async fn follow(&self, lending: &Lending, signals: &mut Signals) -> Result<(Vec<Agent>, bool)> {
        let (warn, mut warnings) = mpsc::channel(WARNINGS_MAX);
        let mut served = Vec::new();
        let mut known: Vec<Agent> = Vec::new();
        let mut interrupted = false;
        let mut last_activity = Instant::now();
        let progress = Progress::new(format!("running {}", units::count(self.count, "attempt")), None);
        let polling = async {
            loop {
                let mut agents = self.link.retry(|client| async move { client.attempts(self.first).await }).await?;
                agents.sort_by_key(number);
                for agent in &agents {
                    let before = known.iter().find(|before| before.id == agent.id);
                    if before.is_none() {
                        let (activity, active) = watch::channel(true);
                        served.push((agent.id, activity, lending.serve(self.link, agent.id, active, warn.clone())));
                    }
                    for (_, activity, _) in served.iter().filter(|(id, ..)| *id == agent.id) {
                        activity.send_replace(agent.status.is_active());
                    }
                    if before.is_none_or(|before| before.status.is_active() != agent.status.is_active()) {
                        progress.note(&news(agent));
                    }
                    if agent.status.is_active() {
                        last_activity = Instant::now();
                        if interrupted {
                            self.link.client().stop(agent.id).await?;
                        }
                    }
                }
                known = agents;
                // The others are forked from the first one's checkpoint 0, so without that none will come.
                let more_to_come = known.len() < self.count
                    && known.iter().any(|agent| agent.checkpoint.is_some())
                    && last_activity.elapsed() < NEXT_ATTEMPT_WAIT_MAX;
                if !more_to_come && known.iter().all(|agent| !agent.status.is_active()) {
                    return Ok((known, interrupted));
                }
                tokio::select! {
                    () = sleep(POLL_INTERVAL) => {}
                    Some(warning) = warnings.recv() => progress.note(&Line::of(Tone::Warning, warning)),
                    signal = signals.next() => match signal {
                        Signal::INTERRUPT if !interrupted => interrupted = true,
                        signal => return Err(signal.into()),
                    },
                }
            }
        };
        progress.during(polling).await
    }

    async fn outcomes(&self, agents: Vec<Agent>) -> Result<Vec<Outcome>> {
        let mut query = DiffQuery::default();
        query.renames = Some(true);
        let mut outcomes = Vec::new();
        for agent in agents {
            let stat = self.link.client().diffstat(agent.id, &query).await;
            // Without the size of a passing attempt, the choice could be wrong.
            let stat = if passes(&agent) { Some(stat?) } else { stat.ok() };
            mark_seen(&self.link.client(), &agent).await;
            outcomes.push(Outcome { agent, stat });
        }
        Ok(outcomes)
    }
}

fn number(agent: &Agent) -> u64 {
    agent.attempt.map_or(1, |attempt| attempt.number)
}

/// With no check, an attempt passes by completing its turn.
fn passes(agent: &Agent) -> bool {
    agent.status == Status::Completed && agent.check.as_ref().is_none_or(|check| check.passed == Some(true))
}

/// The passing attempt with the fewest changed lines. One that has changed nothing wins only if no other passes.
fn best(outcomes: &[Outcome]) -> Option<&Outcome> {
    outcomes.iter().filter(|outcome| passes(&outcome.agent)).min_by_key(|outcome| {
        let stat = outcome.stat.as_ref()?;
        Some((stat.files.is_empty(), stat.added() + stat.removed(), stat.files.len()))
    })
}

fn news(agent: &Agent) -> Line {
    let line = Line::of(Tone::Dim, format!("Attempt {} · ", number(agent))).and(Tone::Accent, short(agent.id));
    match (agent.status, &agent.failure) {
        (Status::Starting | Status::Running, _) => line.and(Tone::Dim, " · started"),
        (_, Some(failure)) => {
            let cause = failure.message.lines().next().unwrap_or_default();
            line.and(Tone::Bad, format!(" · failed: {}", text::settled(cause)))
        }
        (status, None) => line.and(Tone::Dim, format!(" · {status}")),
    }
}

const HEADING: [&str; 9] = ["N", "ID", "MODEL", "STATUS", "CHECK", "DIFF", "STEPS", "TOKENS", "COST"];

fn row(Outcome { agent, stat }: &Outcome) -> [print::Cell; 9] {
    let check = match agent.check.as_ref().map(|check| check.passed) {
        Some(Some(true)) => (Tone::Good, "passed"),
        Some(Some(false)) => (Tone::Bad, "failed"),
        Some(None) => (Tone::Dim, "not run"),
        None => (Tone::Dim, "none"),
    };
    let size =
        |stat: &Diffstat| format!("{} +{} -{}", units::count(stat.files.len(), "file"), stat.added(), stat.removed());
    [
        (Tone::Plain, number(agent).to_string()),
        (Tone::Accent, short(agent.id)),
        (Tone::Plain, agent.model.clone().unwrap_or_default()),
        (Tone::Plain, agent.status.to_string()),
        (check.0, check.1.into()),
        (Tone::Plain, stat.as_ref().map_or("unknown".into(), size)),
        (Tone::Plain, agent.steps.to_string()),
        (Tone::Plain, agent.usage.total_tokens.to_string()),
        (Tone::Plain, print::usage::cost(&agent.usage)),
    ]
}
