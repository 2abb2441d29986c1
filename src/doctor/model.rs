//! `towline doctor --model`: a few cheap calls to a real model, and what they show to work.

use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use towline_model::{Format, ModelId, Providers};
use towline_settings::LiveSettings;

use super::checks::{self, Outcome};
use super::probe::{Cost, Probe};
use crate::place::{Announcement, Place, shell_variables};
use crate::print::{self, Line, Tone, text};

const TOPIC_COLUMNS: usize = "tool result".len();

pub async fn run(place: &Place, name: &str) -> Result<ExitCode> {
    let providers = providers(place)?;
    if let Ok(ModelId::ChatGpt(_)) = name.parse() {
        bail!(
            "only the server holds a ChatGPT plan's tokens: try it with `towline run --empty --model {} hello`",
            name.trim()
        );
    }
    let model = providers.choose(Some(name))?;
    let api = match providers.format(&model) {
        Some(Format::Messages) => "the Messages API",
        Some(Format::Responses) => "the Responses API",
        Some(Format::ChatCompletions) => "Chat Completions",
        None => bail!("{model} calls no model: name one such as anthropic/NAME or openai/NAME"),
    };
    print::line(&Line::plain(format!("{model}, through {api}")))?;
    let mut report = Report { probe: Probe::new(providers, model), total: Cost::default(), is_broken: false };
    report.check_all().await?;
    print::line(&Line::plain(format!("In all: {}", report.total)))?;
    Ok(if report.is_broken { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// What the server that commands start would give an agent from this shell.
fn providers(place: &Place) -> Result<Providers> {
    if place.is_remote() {
        bail!("that server's keys stay on its machine: run this there, with no --url or TOWLINE_URL");
    }
    let folder = place.folder()?;
    // A server that a person runs takes no keys from other shells, and puts its environment before the file.
    let by_hand = Announcement::read(&folder).is_some_and(|server| !server.background);
    let settings = LiveSettings::open(&folder, !by_hand).map_err(|error| anyhow!(error))?.current();
    if by_hand {
        print::hint(
            "The server was started by hand, so its agents get the keys of its own environment, not this shell's.",
        );
        return Ok(settings.providers());
    }
    Ok(settings.shells.providers(&settings.shells.for_new_agent(Some(&shell_variables().variables))))
}

struct Report {
    probe: Probe,
    total: Cost,
    is_broken: bool,
}

impl Report {
    async fn check_all(&mut self) -> Result<()> {
        let (outcome, step) = match checks::tool_call(&mut self.probe).await {
            Ok(checked) => checked,
            Err(error) => {
                self.say("tool call", Outcome::Broken(error.to_string()))?;
                return print::line(&Line::of(Tone::Dim, "Nothing else was tried."));
            }
        };
        self.say("tool call", outcome)?;
        if let Some(step) = step {
            let [result, reasoning] = checks::result_and_reasoning(&mut self.probe, &step).await;
            self.say("tool result", result)?;
            self.say("reasoning", reasoning)?;
        } else {
            print::line(&Line::of(Tone::Dim, "Without that, a tool's result and reasoning were not tried."))?;
        }
        let outcome = checks::picture(&mut self.probe).await;
        self.say("picture", outcome)?;
        let outcome = checks::cache(&mut self.probe).await;
        self.say("cache", outcome)
    }

    /// Prints a check's line, with the cost of the calls since the last one.
    fn say(&mut self, topic: &str, outcome: Outcome) -> Result<()> {
        self.is_broken |= matches!(outcome, Outcome::Broken(_));
        let (tone, mark, detail) = match outcome {
            Outcome::Works(detail) => (Tone::Good, "ok    ", detail),
            Outcome::Broken(detail) => (Tone::Bad, "broken", detail),
            Outcome::DoesNotApply(detail) => (Tone::Dim, "n/a   ", detail),
        };
        let cost = std::mem::take(&mut self.probe.cost);
        self.total.add(cost);
        let line =
            Line::of(tone, mark).and(Tone::Plain, format!(" {topic:TOPIC_COLUMNS$}  {}", text::one_line(&detail)));
        print::line(&if cost.tokens > 0 { line.and(Tone::Dim, format!(" ({cost})")) } else { line })
    }
}
