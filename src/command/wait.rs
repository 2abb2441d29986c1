//! `wait`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use towline_client::wire::api::{Agent, AgentResult, Status};

use super::attach::{exit_code, suggest, suggest_with};
use super::organize::mark_seen;
use super::results::{set_up_failed, suggest_mending};
use crate::link::Link;
use crate::place::Place;
use crate::print::{self, Line, Tone};
use crate::target::Target;
use crate::view;

/// How long one request is held. A reverse proxy commonly gives up on a silent one after a minute.
const HOLD: Duration = Duration::from_secs(50);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    id: Target,
    /// Print the agent and its answer as JSON
    #[arg(long)]
    json: bool,
}

pub async fn wait(args: Args, place: &Place) -> Result<ExitCode> {
    let link = Link::for_work(place).await?;
    let Agent { id, status: at_first, .. } = args.id.agent(&link.client()).await?;
    let result = loop {
        let result = link.retry(|client| async move { client.result(id, HOLD).await }).await?;
        if !result.agent.status.is_active() {
            break result;
        }
    };
    if at_first.is_active() {
        view::notify(&result.agent, false);
    }
    let printed = if args.json { print::json(&result) } else { report(&result) };
    mark_seen(&link.client(), &result.agent).await;
    match printed {
        // A reader that wanted only the first line must still learn how the turn ended.
        Err(error) if !error.is::<print::Closed>() => Err(error),
        _ => Ok(exit_code(&result.agent)),
    }
}

fn report(AgentResult { agent, answer }: &AgentResult) -> Result<()> {
    let lines = |text: &str| text.lines().try_for_each(|line| print::line(&Line::plain(line)));
    lines(answer.as_deref().unwrap_or_default())?;
    if let Some(question) = &agent.question {
        lines(&question.text)?;
        question.choices.iter().zip(1..).try_for_each(|(choice, number)| lines(&format!("  {number}. {choice}")))?;
        suggest_with("send", agent.id, "TEXT", "answer its question");
    } else if agent.status == Status::Failed {
        let cause = agent.failure.as_ref().map_or("", |failure| &failure.message);
        format!("The turn failed: {cause}").lines().for_each(|line| print::note(&Line::of(Tone::Bad, line)));
        if set_up_failed(agent) {
            suggest_mending(agent);
        }
    } else if agent.status == Status::Cancelled {
        print::hint("The turn was stopped.");
        suggest("resume", agent.id, "carry it on");
    }
    Ok(())
}
