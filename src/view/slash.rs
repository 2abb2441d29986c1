//! The commands that can be typed in the terminal view, such as `/undo`.

mod parse;
mod work;

use anyhow::Result;
use towline_client::wire::api::{Agent, AgentId, Fork, ModelChange, Rewind};

pub use self::parse::{COMMANDS, Typed, parse};
use super::checkpoints::{self, Rewound};
use crate::link::Link;
use crate::lookup::short;
use crate::print::{Line, Tone, usage};

/// How many of the newest checkpoints `/steps` lists.
const STEPS_SHOWN_MAX: usize = 30;

const KEYS: [(&str, &str); 9] = [
    ("Enter", "sends, or steers the running turn"),
    ("Tab", "queues for a turn of its own"),
    ("@, then Tab", "completes a path in the workspace"),
    ("Alt-Enter", "starts a new line"),
    ("Ctrl-G", "opens the message in $VISUAL or $EDITOR"),
    ("↑", "takes a waiting message back"),
    ("Esc", "stops the turn"),
    ("Ctrl-R", "resumes it"),
    ("Ctrl-D", "leaves, and the agent works on"),
];

#[derive(Debug, PartialEq, Eq)]
pub enum SlashCommand {
    Help,
    Diff(Vec<String>),
    Apply { paths: Vec<String>, conflicts: bool },
    Steps,
    Undo,
    Rewind(u64),
    Fork(Option<u64>),
    Model(ModelChange),
    Cost,
}

/// What a finished request leaves for the user.
#[derive(Default)]
pub struct Reply {
    pub lines: Vec<Line>,
    /// For the input line.
    pub draft: Option<String>,
}

impl SlashCommand {
    pub async fn run(self, link: Link, id: AgentId) -> Result<Reply> {
        let client = link.client();
        let mut draft = None;
        let lines = match self {
            Self::Help => help(),
            Self::Diff(paths) => work::diff(&client, id, &paths).await?,
            Self::Apply { paths, conflicts } => work::apply(&link, id, &paths, conflicts).await?,
            Self::Steps => {
                let all = client.checkpoints(id).await?;
                let hidden = all.len().saturating_sub(STEPS_SHOWN_MAX);
                let mut lines = checkpoints::table(&all[hidden..]);
                if hidden > 0 {
                    lines.insert(1, Line::of(Tone::Dim, format!("… {hidden} more: towline steps {}", short(id))));
                }
                lines
                    .push(Line::of(Tone::Dim, "/rewind N goes back to one, and /fork N starts another agent from it."));
                lines
            }
            Self::Cost => {
                let summary = usage::summary(&client.agent(id).await?);
                vec![Line::of(Tone::Dim, summary.as_deref().unwrap_or("No model has been called yet."))]
            }
            Self::Model(change) if change == ModelChange::default() => vec![model(&client.agent(id).await?)],
            Self::Model(change) => vec![model(&client.change_model(id, &change).await?)],
            Self::Undo => {
                let (rewound, messages) = checkpoints::undo(&client, &client.agent(id).await?).await?;
                draft = Some(messages.join("\n"));
                report(rewound)
            }
            Self::Rewind(number) => {
                report(checkpoints::rewind(&client, &client.agent(id).await?, &Rewind::to(number)).await?)
            }
            Self::Fork(number) => {
                let fork = number.into_iter().fold(Fork::default(), Fork::at);
                let new = short(checkpoints::fork(&link, id, fork).await?.id);
                vec![Line::of(Tone::Dim, format!("Forked as {new}. To talk to it: towline attach {new}"))]
            }
        };
        Ok(Reply { lines, draft })
    }
}

fn report(Rewound { summary, way_back }: Rewound) -> Vec<Line> {
    let way_back = way_back.map(|number| format!("/rewind {number} takes this back."));
    [summary].into_iter().chain(way_back).map(|text| Line::of(Tone::Dim, text)).collect()
}

fn help() -> Vec<Line> {
    let row = |what: &str, purpose: &str| Line::of(Tone::Accent, format!("{what:29}")).and(Tone::Plain, purpose);
    let commands =
        COMMANDS.iter().map(|command| row(&format!("{} {}", command.name, command.arguments), command.purpose));
    commands.chain([Line::default()]).chain(KEYS.iter().map(|(key, purpose)| row(key, purpose))).collect()
}

fn model(agent: &Agent) -> Line {
    let model = agent.model.as_deref().unwrap_or("the agent's own choice");
    let effort =
        agent.effort.as_ref().map_or_else(|| "its default effort".into(), |effort| format!("the effort {effort}"));
    Line::of(Tone::Dim, format!("The model is {model}, with {effort}."))
}
