//! `run` and `start`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use towline_checkout::Checkout;
use towline_client::wire::api::ATTEMPTS_MAX;

use super::attach::{ViewFlags, exit_code, say_agent_works_on};
use super::attempts::Attempts;
use super::launch::{current_checkout, follow_clone, launch, say_what_is_lent};
use super::lending::{Expected, database_url};
use super::results::Results;
use super::settings::Settings;
use crate::link::Link;
use crate::place::Place;
use crate::print::{self, Line, Tone};
use crate::signals::Signals;
use crate::view::Stay;

#[derive(clap::Args)]
pub struct RunArgs {
    /// Apply the changes to this working tree if the turn completes. Of several attempts: the passing one with the smallest diff
    #[arg(long)]
    apply: bool,
    /// Give the task to N agents at once, each with the next --model, and compare them
    #[arg(long, value_name = "N", default_value = "1", hide_default_value = true, value_parser = attempts)]
    attempts: usize,
    /// Where to save the patch [default: a temporary file]
    #[arg(long, value_name = "FILE")]
    patch: Option<PathBuf>,
    #[command(flatten)]
    view: ViewFlags,
    #[command(flatten)]
    settings: Settings,
}

#[derive(clap::Args)]
pub struct StartArgs {
    /// Set DATABASE_URL in the sandbox, for `towline attach --postgres VARIABLE` to serve
    #[arg(long)]
    postgres: bool,
    /// Give the agent the MCP tools that `towline attach --mcp FILE` serves
    #[arg(long)]
    mcp: bool,
    /// Print the agent as JSON, in place of its id
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: Settings,
}

pub async fn run(args: RunArgs, place: &Place, signals: &mut Signals) -> Result<ExitCode> {
    // Check all that can be checked locally before an agent is made.
    let files = files(&args.settings)?;
    let results = Results::prepare(args.patch, args.apply)?;
    let mut start = signals.unless(args.settings.start(args.view.lent.expected(), args.attempts)).await?;
    let lending = signals.unless(args.view.lent.prepare()).await?;
    let link = signals.unless(Link::for_start(place, &mut start)).await?;
    start.image = signals.unless(args.settings.image(&link.client())).await?;

    let (agent, _) = launch(&link.client(), &start, files, signals).await?;
    let id = agent.id;
    signals.unless(say_what_is_lent(&link.client(), &start)).await?;
    signals.unless(follow_clone(&link.client(), &agent)).await.inspect_err(|_| say_agent_works_on(id))?;
    print::note(&Line::default());
    if args.attempts > 1 {
        let attempts = Attempts { link: &link, first: id, count: args.attempts, json: args.view.format.json };
        return attempts.run(lending, results, signals).await;
    }
    let agent = args.view.show(&link, id, lending, Stay::UntilIdle, signals).await?;
    if agent.status.is_active() {
        say_agent_works_on(id);
    } else {
        signals.unless(results.deliver(&link, &agent)).await?;
    }
    Ok(exit_code(agent.status))
}

pub async fn start(args: StartArgs, place: &Place, signals: &mut Signals) -> Result<ExitCode> {
    let files = files(&args.settings)?;
    // On `run` these two take a value. Here it would be read as the task, and a password would go to the model.
    let words = &args.settings.task;
    let is_url = |word: &String| database_url(word).is_ok_and(|url| url.starts_with("postgres") && url.contains("://"));
    ensure!(
        !(args.postgres && words.iter().any(is_url)),
        "--postgres takes no URL or variable here: give that to `towline attach`"
    );
    let is_file = |word: &String| word.ends_with(".json") && Path::new(word).is_file();
    ensure!(!(args.mcp && words.iter().any(is_file)), "--mcp takes no file here: give that to `towline attach`");
    let mut start = signals.unless(args.settings.start(Expected { postgres: args.postgres, mcp: args.mcp }, 1)).await?;
    let link = signals.unless(Link::for_start(place, &mut start)).await?;
    start.image = signals.unless(args.settings.image(&link.client())).await?;
    let (agent, warnings) = launch(&link.client(), &start, files, signals).await?;
    warnings.iter().for_each(|warning| print::note(&Line::of(Tone::Warning, warning)));
    if args.json { print::json(&agent) } else { print::line(&Line::plain(agent.id.to_string())) }?;
    Ok(ExitCode::SUCCESS)
}

fn attempts(text: &str) -> Result<usize, String> {
    let count = text.trim().parse().ok().filter(|count| (1..=ATTEMPTS_MAX).contains(count));
    count.ok_or_else(|| format!("write a number from 1 to {ATTEMPTS_MAX}"))
}

fn files(settings: &Settings) -> Result<Option<Checkout>> {
    settings.uploads().then(|| current_checkout("run this inside one, or pass --empty or --repository")).transpose()
}
