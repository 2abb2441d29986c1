//! `send` and `withdraw`.

use std::io::{self, IsTerminal};

use anyhow::{Result, bail};
use towline_client::wire::api::{Delivery, Fate, Role, Row};

use crate::draft::{AttachFlags, Draft};
use crate::link::Link;
use crate::lookup::{Prefix, short};
use crate::place::Place;
use crate::print::{self, Line, Progress, Tone, text};
use crate::target::{self, Target};
use crate::typed;

/// How much of a message is repeated to name it.
const PREVIEW_COLUMNS_MAX: usize = 100;

#[derive(clap::Args)]
pub struct SendArgs {
    #[arg(help = target::HELP)]
    id: Option<String>,
    /// The message, as one argument if there is no ID [default: standard input]
    text: Vec<String>,
    /// Wait for the running turn to end, in place of joining it
    #[arg(short, long)]
    queue: bool,
    #[command(flatten)]
    attach: AttachFlags,
}

#[derive(clap::Args)]
pub struct WithdrawArgs {
    #[command(flatten)]
    id: Target,
    /// The start of the message's id [default: the newest message that waits or was missed]
    message: Option<Prefix>,
}

pub async fn send(args: SendArgs, place: &Place) -> Result<()> {
    let (target, words) = Target::before_text(args.id, args.text, "the message")?;
    let link = Link::for_work(place).await?;
    // Before the text, so that a wrong id does not cost what was typed.
    let id = target.id(&link.client()).await?;
    let text = typed::words_or_stdin(&words, "the message").await?;
    let delivery = if args.queue { Delivery::Queue } else { Delivery::Steer };
    let draft = Draft::new(&text, &args.attach.files)?;
    let sending = link.send(id, &draft, delivery);
    let sent = Progress::new("waiting for the agent to take the message", None).during(sending).await?;
    if !io::stdout().is_terminal() {
        return print::line(&Line::plain(sent.message_id.to_string()));
    }
    // Alone, it would look like an agent's id.
    let (message, agent) = (short(sent.message_id), short(id));
    print::line(&Line::plain(format!("Sent message {message}. `towline wait {agent}` prints the answer.")))
}

pub async fn withdraw(args: WithdrawArgs, place: &Place) -> Result<()> {
    let client = place.connect().await?;
    let id = args.id.id(&client).await?;
    let rows = client.rows(id).await?;
    let message = choose(&rows, args.message.as_ref())?;
    client.withdraw(id, message.id).await?;
    let line = Line::of(Tone::Dim, format!("Withdrew {}: ", short(message.id)));
    print::note(&line.and(Tone::Plain, text::one_line(&message.text())).clipped(PREVIEW_COLUMNS_MAX));
    Ok(())
}

fn choose<'a>(rows: &'a [Row], prefix: Option<&Prefix>) -> Result<&'a Row> {
    let newest_first = || rows.iter().rev().filter(|row| row.role == Role::User);
    let Some(prefix) = prefix else {
        let waiting = newest_first().find(|row| row.metadata.delivery.is_some());
        return match waiting.or_else(|| newest_first().find(|row| row.metadata.fate == Some(Fate::Missed))) {
            Some(row) => Ok(row),
            None => bail!("no message is waiting: the agent has taken them all, and `towline stop` ends its turn"),
        };
    };
    match newest_first().filter(|row| prefix.matches(row.id)).collect::<Vec<_>>()[..] {
        [row] => Ok(row),
        [] => bail!("no message has an id that starts with {prefix}: `towline log` lists the waiting ones"),
        _ => bail!("several messages have an id that starts with {prefix}: give more of it"),
    }
}
