//! `rm`.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};
use tokio::io::{AsyncBufReadExt, BufReader, Stdin};
use towline_client::Client;
use towline_client::wire::api::Agent;

use crate::lookup::{Prefix, short};
use crate::place::Place;
use crate::print::{self, Line, Progress, Tone, text};

#[derive(clap::Args)]
pub struct Args {
    /// The agents
    #[arg(required = true, value_name = "ID")]
    ids: Vec<Prefix>,
    /// Do not ask about work that was not applied or pushed. Only a terminal is asked
    #[arg(short, long)]
    force: bool,
}

pub async fn erase(args: Args, place: &Place) -> Result<()> {
    let client = place.connect().await?;
    // Resolve every id first, so that a typo in one erases nothing.
    let mut agents = BTreeMap::new();
    for prefix in &args.ids {
        let agent = prefix.agent(&client).await?;
        agents.insert(agent.id, agent);
    }
    let asks = !args.force && can_ask();
    let mut answers = BufReader::new(tokio::io::stdin());
    let mut kept = Vec::new();
    for agent in agents.values() {
        if asks && !may_erase(&client, agent, &mut answers).await? {
            kept.push(short(agent.id));
            continue;
        }
        client.erase(agent.id).await?;
        print::hint(format!("Erased {}.", short(agent.id)));
    }
    ensure!(kept.is_empty(), "kept {}: `towline diff ID` shows an agent's work", kept.join(", "));
    Ok(())
}

pub async fn may_erase(client: &Client, agent: &Agent, answers: &mut BufReader<Stdin>) -> Result<bool> {
    let reason = match Progress::new("looking for unsaved work", None).during(client.unsaved(agent.id)).await {
        Ok(answer) if !answer.unsaved => return Ok(true),
        Ok(answer) => answer.reason.unwrap_or_default(),
        Err(error) => format!("It may have work that was not applied or pushed ({error})."),
    };
    print::note(
        &Line::of(Tone::Accent, short(agent.id)).and(Tone::Plain, format!("  {}", text::one_line(&agent.title))),
    );
    print::note(&Line::of(Tone::Warning, reason));
    confirm(answers).await
}

pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

pub async fn confirm(answers: &mut BufReader<Stdin>) -> Result<bool> {
    ask("Erase it for good?", answers).await
}

pub async fn ask(question: &str, answers: &mut BufReader<Stdin>) -> Result<bool> {
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = Vec::new();
    answers.read_until(b'\n', &mut answer).await?;
    Ok(matches!(&answer.trim_ascii().to_ascii_lowercase()[..], b"y" | b"yes"))
}
