//! `towline doctor`: what this host allows, and how to mend it.

mod checks;
pub mod model;
mod probe;

use std::process::{Command, ExitCode};

use anyhow::{Context, Result, anyhow};
use towline_embedded::diagnose;
use towline_engine::Kind;
use towline_runtime::{Finding, Verdict};
use towline_settings::{LiveSettings, Settings};

use crate::place::Place;
use crate::print::{self, Line, Tone};

pub fn run(place: &Place) -> Result<ExitCode> {
    let folder = place.folder()?;
    folder.create()?;
    let settings = LiveSettings::open(&folder, false).map_err(|error| anyhow!(error))?.current();
    // On the data folder's disk, as that is where sandboxes will be.
    let scratch = tempfile::Builder::new().prefix("doctor-").tempdir_in(folder.path());
    let scratch = scratch.with_context(|| format!("could not write in {}", folder.path().display()))?;
    let open = async |identity| crate::runtime::open(&settings.runtime, identity, scratch.path()).await;
    let mut findings = match settings.runtime.kind {
        Kind::Embedded => tokio::runtime::Runtime::new()?.block_on(diagnose(scratch.path(), &settings.lent()?)),
        _ => tokio::runtime::Runtime::new()?.block_on(towline_engine::diagnose(&settings.runtime, open)),
    };
    let data =
        Finding { topic: "data", verdict: Verdict::Good, detail: folder.path().display().to_string(), remedy: None };
    findings.extend([git(), model(&settings), data]);

    let width = findings.iter().map(|finding| finding.topic.len()).max().unwrap_or(0);
    for Finding { topic, verdict, detail, remedy } in &findings {
        let (tone, mark) = match verdict {
            Verdict::Good => (Tone::Good, "ok    "),
            Verdict::Weaker => (Tone::Warning, "note  "),
            Verdict::Broken => (Tone::Bad, "broken"),
        };
        print::line(&Line::of(tone, mark).and(Tone::Plain, format!(" {topic:width$}  {detail}")))?;
        for line in remedy.iter().flat_map(|remedy| remedy.lines()) {
            print::line(&Line::of(Tone::Dim, format!("{:indent$}{line}", "", indent = mark.len() + width + 3)))?;
        }
    }
    let broken = findings.iter().any(|finding| finding.verdict == Verdict::Broken);
    Ok(if broken { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn finding(topic: &'static str, found: Result<String, (&str, String)>) -> Finding {
    match found {
        Ok(detail) => Finding { topic, verdict: Verdict::Good, detail, remedy: None },
        Err((detail, remedy)) => {
            Finding { topic, verdict: Verdict::Weaker, detail: detail.into(), remedy: Some(remedy) }
        }
    }
}

fn git() -> Finding {
    let version = Command::new("git").arg("--version").output().ok().filter(|output| output.status.success());
    let version = version.map(|output| String::from_utf8_lossy(&output.stdout).trim().to_owned());
    finding("git", version.ok_or(("not found, so agents can start only with an empty workspace", "install git".into())))
}

fn model(settings: &Settings) -> Finding {
    let chosen = settings.providers().choose(None).map(|model| format!("the default is {model}"));
    finding("model", chosen.map_err(|error| ("there is no default", error.to_string())))
}
