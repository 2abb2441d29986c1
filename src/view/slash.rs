//! The commands that can be typed in the terminal view, such as `/undo`.

use anyhow::{Result, anyhow};
use towline_client::wire::api::{AgentId, Fork, ModelChange, Rewind};

use super::checkpoints::{self, Rewound};
use crate::link::Link;
use crate::lookup::short;
use crate::print::{Line, Tone, usage};
use crate::typed;

/// How many of the newest checkpoints `/steps` lists.
const STEPS_SHOWN_MAX: usize = 30;

#[derive(Debug, PartialEq, Eq)]
pub enum SlashCommand {
    Steps,
    Undo,
    Rewind(u64),
    Fork(Option<u64>),
    Model(Option<String>),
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
    /// None for a message, which is any text whose first word is not the name of a command.
    pub fn parse(text: &str) -> Option<Result<Self>> {
        let written = typed::clean(text);
        let text = written.to_lowercase();
        let words: Vec<_> = text.split_whitespace().collect();
        let number = |word| typed::checkpoint(word).ok();
        let (command, usage) = match words[..] {
            ["/steps", ref rest @ ..] => (rest.is_empty().then_some(Self::Steps), "/steps by itself"),
            ["/undo", ref rest @ ..] => (rest.is_empty().then_some(Self::Undo), "/undo by itself"),
            ["/rewind", ref rest @ ..] => {
                let number = if let [word] = rest { number(word) } else { None };
                (number.map(Self::Rewind), "/rewind N, with a number from /steps")
            }
            ["/cost", ref rest @ ..] => (rest.is_empty().then_some(Self::Cost), "/cost by itself"),
            ["/model", ref rest @ ..] => {
                let name = written.split_whitespace().nth(1).map(Into::into);
                ((rest.len() <= 1).then_some(Self::Model(name)), "/model, or /model PROVIDER/NAME")
            }
            ["/fork"] => return Some(Ok(Self::Fork(None))),
            ["/fork", ref rest @ ..] => {
                let number = if let [word] = rest { number(word) } else { None };
                (number.map(|number| Self::Fork(Some(number))), "/fork, or /fork N with a number from /steps")
            }
            _ => return None,
        };
        Some(command.ok_or_else(|| anyhow!("Write {usage}. To send this as a message, start it with another word.")))
    }

    pub async fn run(self, link: Link, id: AgentId) -> Result<Reply> {
        let client = link.client();
        let mut draft = None;
        let lines = match self {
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
            Self::Model(name) => {
                let agent = match name {
                    Some(name) => client.change_model(id, &ModelChange::default().model(name)).await?,
                    None => client.agent(id).await?,
                };
                vec![Line::of(
                    Tone::Dim,
                    format!("The model is {}.", agent.model.as_deref().unwrap_or("the agent's own choice")),
                )]
            }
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

#[test]
fn only_the_names_of_commands_are_commands() {
    let parse = |text| SlashCommand::parse(text).map(Result::ok);
    assert_eq!(parse("\u{feff} /UNDO \r\n"), Some(Some(SlashCommand::Undo)));
    assert_eq!(parse("/rewind  12"), Some(Some(SlashCommand::Rewind(12))));
    assert_eq!([parse("/fork"), parse("/fork 0")], [None, Some(0)].map(|at| Some(Some(SlashCommand::Fork(at)))));
    assert_eq!(parse("/Model openai/Qwen"), Some(Some(SlashCommand::Model(Some("openai/Qwen".into())))));
    for mistake in ["/rewind", "/rewind -1", "/rewind 1 2", "/undo that", "/fork it"] {
        assert_eq!(parse(mistake), Some(None), "{mistake}");
    }
    for message in ["/etc/hosts is wrong", "/steps/one.rs", "/undone", "try /undo"] {
        assert_eq!(parse(message), None, "{message}");
    }
}
