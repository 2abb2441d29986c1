//! `run` and `start`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use towline_checkout::Checkout;
use towline_client::wire::api::{ATTEMPTS_MAX, Start};
use towline_project::PersonalFiles;

use super::attach::{ViewFlags, exit_code, say_agent_works_on};
use super::attempts::Attempts;
use super::bring;
use super::launch::{current_checkout, follow_clone, launch, say_what_is_lent};
use super::lending::{Expected, database_url};
use super::organize::mark_seen;
use super::project::Project;
use super::results::Results;
use super::settings::Settings;
use crate::draft::Draft;
use crate::link::Link;
use crate::place::Place;
use crate::print::{self, Line, Tone};
use crate::signals::Signals;
use crate::view::{Stay, is_interactive};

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

pub async fn run(mut args: RunArgs, place: &Place, signals: &mut Signals) -> Result<ExitCode> {
    // Check all that can be checked locally before an agent is made.
    let (mut files, project) = files(&mut args.settings, place)?;
    args.view.lent.mcp = args.view.lent.mcp.or_else(|| project.mcp());
    let results = Results::prepare(args.patch, args.apply)?;
    args.settings.unattended |= args.attempts > 1 || !is_interactive(args.view.format);
    let (mut start, draft) = signals.unless(args.settings.start(args.view.lent.expected(), args.attempts)).await?;
    let lending = signals.unless(args.view.lent.prepare()).await?;
    let link = signals.unless(complete(&mut start, &draft, files.as_mut(), &args.settings, &project, place)).await?;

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
        let handed_over = async {
            mark_seen(&link.client(), &agent).await;
            results.deliver(&link, &agent).await
        };
        signals.unless(handed_over).await?;
    }
    Ok(exit_code(&agent))
}

pub async fn start(mut args: StartArgs, place: &Place, signals: &mut Signals) -> Result<ExitCode> {
    let (mut files, project) = files(&mut args.settings, place)?;
    // On `run` these two take a value. Here it would be read as the task, and a password would go to the model.
    let words = &args.settings.task;
    let is_url = |word: &String| database_url(word).is_ok_and(|url| url.starts_with("postgres") && url.contains("://"));
    ensure!(
        !(args.postgres && words.iter().any(is_url)),
        "--postgres takes no URL or variable here: give that to `towline attach`"
    );
    let is_file = |word: &String| word.ends_with(".json") && Path::new(word).is_file();
    ensure!(!(args.mcp && words.iter().any(is_file)), "--mcp takes no file here: give that to `towline attach`");
    args.settings.unattended |= !std::io::stdin().is_terminal() && !std::io::stderr().is_terminal();
    let (mut start, draft) =
        signals.unless(args.settings.start(Expected { postgres: args.postgres, mcp: args.mcp }, 1)).await?;
    let link = signals.unless(complete(&mut start, &draft, files.as_mut(), &args.settings, &project, place)).await?;
    let brought = start.bring.iter().map(|paths| format!("Came along: {}.", towline_workspaces::name_some(paths)));
    let remarks: Vec<_> = brought.chain(files.iter().flat_map(|checkout| checkout.remarks.clone())).collect();
    let (agent, warnings) = launch(&link.client(), &start, files, signals).await?;
    remarks.iter().for_each(print::hint);
    if let Some(file) = project.mcp().filter(|_| !args.mcp) {
        let file = file.display();
        print::hint(format!(
            "It has no MCP tools. For those, start with --mcp, and run `towline attach --mcp {file}`."
        ));
    }
    warnings.iter().for_each(|warning| print::note(&Line::of(Tone::Warning, warning)));
    if args.json { print::json(&agent) } else { print::line(&Line::plain(agent.id.to_string())) }?;
    Ok(ExitCode::SUCCESS)
}

fn attempts(text: &str) -> Result<usize, String> {
    let count = text.trim().parse().ok().filter(|count| (1..=ATTEMPTS_MAX).contains(count));
    count.ok_or_else(|| format!("write a number from 1 to {ATTEMPTS_MAX}"))
}

/// The working tree that goes in, if one does, and its project file, from which `settings` take what they lack.
fn files(settings: &mut Settings, place: &Place) -> Result<(Option<Checkout>, Project)> {
    if !settings.uploads() {
        return Ok((None, Project::default()));
    }
    let checkout = current_checkout("run this inside one, or pass --empty or --repository")?;
    let project = if settings.no_project_file { Project::default() } else { Project::load(&checkout, place)? };
    settings.take_defaults(&project)?;
    Ok((Some(checkout), project))
}

/// Reaches the server, and adds to `start` what depends on that.
pub async fn complete(
    start: &mut Start,
    draft: &Draft,
    files: Option<&mut Checkout>,
    settings: &Settings,
    project: &Project,
    place: &Place,
) -> Result<Link> {
    project.file.fill(start);
    let link = Link::for_start(place, start).await?;
    start.attachments = link.upload(draft).await?;
    if let Some(folder) =
        PersonalFiles::folder(|name| std::env::var_os(name)).filter(|it| it.is_dir() && start.harness.is_none())
    {
        let PersonalFiles { files, warnings } = PersonalFiles::read(&folder);
        warnings.iter().for_each(|warning| print::note(&Line::of(Tone::Warning, warning)));
        start.personal_files = Some(files);
    }
    start.image = settings.image(&link.client(), project).await?;
    if let Some(checkout) = files {
        bring::choose(&link.client(), start, checkout, &settings.sandbox, &project.file).await?;
    }
    Ok(link)
}
