//! `bisect`.

use anyhow::{Result, bail, ensure};
use towline_client::wire::channel::Exec;
use towline_client::{Bisection, Trial};

use super::attach::suggest_with;
use crate::lookup::short;
use crate::place::Place;
use crate::print::{self, Line, Progress, Tone, text, units};
use crate::target::{self, Misuse, Target};
use crate::typed;

/// How many lines from the end of the failing run's output are shown.
const OUTPUT_LINES_MAX: usize = 12;
/// How much of a checkpoint's label is shown with each run.
const LABEL_COLUMNS_MAX: usize = 70;

#[derive(clap::Args)]
#[command(override_usage = "towline bisect [OPTIONS] [ID] -- <COMMAND>...")]
pub struct Args {
    #[arg(help = target::HELP)]
    id: Option<String>,
    /// Set a variable. NAME alone passes on this shell's value
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = typed::variable)]
    env: Vec<(String, String)>,
    /// The program and its arguments, which no shell reads. Any exit status but 0 is a failure
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
}

pub async fn bisect(args: Args, place: &Place) -> Result<()> {
    let (target, command) = Target::before_command(args.id, args.command)?;
    ensure!(!command.is_empty(), Misuse("the command is missing: write it after --".into()));
    let client = place.connect().await?;
    let id = target.id(&client).await?;
    let mut exec = Exec::new(command);
    exec.env = args.env.into_iter().collect();
    let progress = Progress::new("running the command", None);
    let mut has_started = false;
    let tried = |trial: &Trial| {
        has_started |= trial.has_started;
        progress.note(&verdict(trial));
    };
    let found = progress.during(client.bisect(id, &exec, tried)).await?;
    let trial = match &found {
        Bisection::FailsAtFirst(trial) if !has_started => {
            let cause = String::from_utf8_lossy(&trial.output);
            bail!(
                "{cause}\nIt starts neither now nor at the first checkpoint. For a shell command, write -- sh -c 'COMMAND'"
            )
        }
        Bisection::PassesAtLast(trial) => {
            bail!(
                "the command passes at the newest checkpoint, {}, so there is no break to find",
                trial.checkpoint.number
            )
        }
        Bisection::FailsAtFirst(trial) | Bisection::Found { first_failing: trial, .. } => trial,
    };
    let number = trial.checkpoint.number;
    show_output(trial, &short(id));
    if let Bisection::Found { last_passing, .. } = found {
        print::note(&Line::plain(format!("It passes at checkpoint {last_passing}, and fails at {number}.")));
        suggest_with("diff", id, &format!("--from {last_passing} --to {number}"), "see what changed");
        suggest_with("rewind", id, &last_passing.to_string(), "go back to before it");
    } else {
        let text = format!("It already fails at the first checkpoint, {number}, so no step of the agent's broke it.");
        print::note(&Line::of(Tone::Warning, text));
    }
    if let Some(bytes) = trial.checkpoint.left_out_bytes {
        let text = format!("Checkpoint {number} lacks {} of build output, which may be the cause.", units::size(bytes));
        print::note(&Line::of(Tone::Warning, text));
    }
    print::line(&Line::plain(number.to_string()))
}

fn verdict(trial: &Trial) -> Line {
    let Trial { checkpoint, exit_code, .. } = trial;
    let line = match trial.passed() {
        true => Line::of(Tone::Good, format!("✓ {} passes", checkpoint.number)),
        false => Line::of(Tone::Bad, format!("✗ {} fails with {exit_code}", checkpoint.number)),
    };
    line.and(Tone::Dim, format!(" · {}", text::one_line(&checkpoint.label))).clipped(LABEL_COLUMNS_MAX)
}

fn show_output(trial: &Trial, id: &str) {
    let output = String::from_utf8_lossy(&trial.output);
    let lines: Vec<_> = output.trim_end().lines().collect();
    let hidden = lines.len().saturating_sub(OUTPUT_LINES_MAX);
    if !lines.is_empty() {
        let number = trial.checkpoint.number;
        print::hint(format!(
            "Its output at {number} ends as follows. `towline exec {id} --at {number} -- CMD…` shows it all."
        ));
    }
    lines[hidden..].iter().for_each(|line| print::note(&Line::plain(format!("  {}", text::settled(line)))));
}
