//! `steps`, `rewind`, `undo` and `fork`.

use anyhow::{Result, bail};
use towline_client::wire::api::{AgentId, Fork, Rewind, RewindOnly};

use super::attach::{suggest, suggest_with};
use crate::draft::Draft;
use crate::link::Link;
use crate::lookup::short;
use crate::place::Place;
use crate::print::{self, Line, Progress, Tone};
use crate::target::{self, Target};
use crate::typed;
use crate::view::checkpoints::{self, Rewound};

#[derive(clap::Args)]
pub struct StepsArgs {
    #[command(flatten)]
    id: Target,
    /// Print one JSON object for each checkpoint
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
#[command(override_usage = "towline rewind [OPTIONS] [ID] <N>")]
pub struct RewindArgs {
    #[arg(help = target::HELP, allow_negative_numbers = true)]
    id: Option<String>,
    /// The checkpoint, from `towline steps`
    #[arg(value_name = "N", allow_negative_numbers = true)]
    checkpoint: Option<String>,
    /// Take only the files back, and keep the conversation
    #[arg(long, conflicts_with = "conversation")]
    files: bool,
    /// Take only the conversation back, and keep the files
    #[arg(long)]
    conversation: bool,
}

#[derive(clap::Args)]
pub struct ForkArgs {
    #[arg(help = target::HELP)]
    id: Option<String>,
    /// A message for the fork, or - to read it from standard input [default: the fork waits, idle]
    text: Vec<String>,
    /// The checkpoint to start from [default: the agent as it is now]
    #[arg(long, value_name = "N", value_parser = typed::checkpoint, allow_negative_numbers = true)]
    at: Option<u64>,
    /// The fork's model [default: the agent's]
    #[arg(short, long)]
    model: Option<String>,
}

pub async fn steps(args: StepsArgs, place: &Place) -> Result<()> {
    let client = place.connect().await?;
    let all = client.checkpoints(args.id.id(&client).await?).await?;
    if args.json {
        return all.iter().try_for_each(print::json);
    }
    if all.is_empty() {
        print::hint("No checkpoints yet. The first is made when the agent is ready for its task.");
        return Ok(());
    }
    checkpoints::table(&all).iter().try_for_each(print::row)
}

pub async fn rewind(args: RewindArgs, place: &Place) -> Result<()> {
    let (target, number) = Target::before_value(args.id, args.checkpoint, "the checkpoint's number")?;
    let mut rewind = Rewind::to(target::parse(&number, typed::checkpoint)?);
    let client = place.connect().await?;
    let agent = target.agent(&client).await?;
    rewind.only = args.files.then_some(RewindOnly::Files).or(args.conversation.then_some(RewindOnly::Conversation));
    report(agent.id, Progress::new("rewinding", None).during(checkpoints::rewind(&client, &agent, &rewind)).await?);
    Ok(())
}

pub async fn undo(id: &Target, place: &Place) -> Result<()> {
    let client = place.connect().await?;
    let agent = id.agent(&client).await?;
    let (rewound, messages) = Progress::new("rewinding", None).during(checkpoints::undo(&client, &agent)).await?;
    let printed = messages.iter().flat_map(|text| text.lines()).try_for_each(|line| print::line(&Line::plain(line)));
    report(agent.id, rewound);
    printed
}

fn report(id: AgentId, Rewound { summary, way_back }: Rewound) {
    print::hint(summary);
    if let Some(number) = way_back {
        suggest_with("rewind", id, &number.to_string(), "take this back");
    }
    suggest("attach", id, "go on from here");
}

pub async fn fork(args: ForkArgs, place: &Place) -> Result<()> {
    let (target, words) = Target::before_text(args.id, args.text, "the message")?;
    if let ([word], None) = (&words[..], args.at)
        && let Ok(number) = typed::checkpoint(word)
    {
        bail!("to fork from checkpoint {number}, write --at {number}. To send only that number, give --at as well");
    }
    let link = Link::for_work(place).await?;
    let parent = target.id(&link.client()).await?;
    let mut fork = Fork::default();
    fork.checkpoint = args.at;
    fork.model = typed::given(args.model);
    if !words.is_empty() {
        let draft = Draft::new(&typed::words_or_stdin(&words, "the message").await?, &[])?;
        fork.attachments = link.upload(&draft).await?;
        fork.task = Some(draft.text);
    }
    let agent = Progress::new("forking", None).during(checkpoints::fork(&link, parent, fork)).await?;
    let origin = agent.fork_of.map(|origin| format!(" at checkpoint {}", origin.checkpoint)).unwrap_or_default();
    let line = Line::of(Tone::Dim, "Agent ").and(Tone::Accent, short(agent.id));
    print::note(&line.and(Tone::Dim, format!(" is a fork of {}{origin}.", short(parent))));
    suggest("attach", agent.id, if words.is_empty() { "talk to it" } else { "watch it work" });
    print::line(&Line::plain(agent.id.to_string()))
}
