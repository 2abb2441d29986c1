//! The slash commands that an editor offers.

use agent_client_protocol_schema::v1::ContentBlock;
use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use towline_client::wire::api::ModelChange;

use crate::typed;
use crate::view::slash::{self, SlashCommand, Typed};

/// Each one's name, description, and the hint for what may follow it.
const COMMANDS: [(&str, &str, Option<&str>); 8] = [
    ("apply", "Merge the agent's changes into your working tree", Some("[--conflicts] [PATH…]")),
    ("diff", "Show the agent's changes", Some("[PATH…]")),
    ("undo", "Take the agent's files and conversation back to before your last message", None),
    ("sync", "Merge your working tree into the agent's work", None),
    ("resume", "Send the messages that were missed, or carry a stopped or failed turn on", None),
    ("model", "Show the model, or change it or its effort between turns", Some("[PROVIDER/NAME] [EFFORT]")),
    ("cost", "Show what the model's calls have cost", None),
    ("help", "List these commands", None),
];

#[derive(Debug, PartialEq)]
pub enum Command {
    Apply { paths: Vec<String>, conflicts: bool },
    Diff { paths: Vec<String> },
    Undo,
    Sync,
    Resume,
    Model(ModelChange),
    Cost,
    Help,
}

pub fn advertisement() -> Value {
    let commands = COMMANDS.map(|(name, description, hint)| match hint {
        Some(hint) => json!({"name": name, "description": description, "input": {"hint": hint}}),
        None => json!({"name": name, "description": description}),
    });
    json!({"sessionUpdate": "available_commands_update", "availableCommands": commands})
}

/// In Markdown.
pub fn help() -> String {
    let item = |(name, description, hint): (&str, &str, Option<&str>)| {
        format!("- `{}`: {description}", format!("/{name} {}", hint.unwrap_or_default()).trim_end())
    };
    COMMANDS.map(item).join("\n")
}

impl Command {
    /// `None` for a prompt that is for the model, such as one that starts with a path. Only the first text counts, since
    /// editors add blocks of their own about the open file.
    pub fn of(prompt: &[ContentBlock]) -> Result<Option<Self>> {
        let mut blocks = prompt.iter().skip_while(|block| !matches!(block, ContentBlock::Text(_)));
        let Some(ContentBlock::Text(first)) = blocks.next() else { return Ok(None) };
        let command = Self::parse(&first.text)?;
        // The user has mentioned that file, or the editor has added it. A guess could apply more than was asked for.
        let goes_on_in_file = first.text.ends_with(' ')
            && matches!(blocks.next(), Some(ContentBlock::ResourceLink(_) | ContentBlock::Resource(_)));
        ensure!(
            !(goes_on_in_file && matches!(command, Some(Self::Apply { .. }))),
            "write the paths after /apply as plain text, not as mentions, and end it with no space"
        );
        Ok(command)
    }

    /// The commands that the terminal has too are read as they are there.
    fn parse(text: &str) -> Result<Option<Self>> {
        let lowercase = typed::clean(text).to_lowercase();
        let mut words = lowercase.split_whitespace();
        let name = words.next().unwrap_or_default();
        Ok(Some(match (name, slash::parse(text)) {
            ("/sync" | "/resume", _) if words.next().is_some() => bail!("write {name} with nothing after it"),
            ("/sync", _) => Self::Sync,
            ("/resume", _) => Self::Resume,
            (_, Typed::Message | Typed::Doubtful(_)) => return Ok(None),
            (_, Typed::Misused(usage)) => bail!(usage),
            (_, Typed::Command(command)) => match command {
                SlashCommand::Apply { paths, conflicts } => Self::Apply { paths, conflicts },
                SlashCommand::Diff(paths) => Self::Diff { paths },
                SlashCommand::Undo => Self::Undo,
                SlashCommand::Model(change) => Self::Model(change),
                SlashCommand::Cost => Self::Cost,
                SlashCommand::Help => Self::Help,
                SlashCommand::Steps | SlashCommand::Rewind(_) | SlashCommand::Fork(_) => {
                    bail!("an editor has no /steps, /rewind or /fork: run that command of `towline` in a terminal")
                }
            },
        }))
    }
}

#[test]
fn a_command_is_told_from_a_path_and_from_prose() {
    let apply = Command::Apply { paths: vec!["a b".into()], conflicts: true };
    assert_eq!(Command::parse("\u{feff} /Apply 'a b' --conflicts\r\n").unwrap(), Some(apply));
    for message in ["/etc/hosts is wrong", "/diff/a.txt", "please /undo", "/"] {
        assert_eq!(Command::parse(message).unwrap(), None, "{message}");
    }
    for wrong in ["/undo that", "/apply --force", "/diff 'a", "/model a b", "/sync it", "/fork"] {
        assert!(Command::parse(wrong).is_err(), "{wrong}");
    }
}
