//! The slash commands that an editor offers.

use agent_client_protocol_schema::v1::ContentBlock;
use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::typed;

/// Each one's name, description, and the hint for what may follow it.
const COMMANDS: [(&str, &str, Option<&str>); 7] = [
    ("apply", "Merge the agent's changes into your working tree", Some("[--conflicts] [PATH…]")),
    ("diff", "Show the agent's changes", Some("[PATH…]")),
    ("undo", "Take the agent's files and conversation back to before your last message", None),
    ("sync", "Merge your working tree into the agent's work", None),
    ("resume", "Send the messages that were missed, or carry a stopped or failed turn on", None),
    ("model", "Show the model, or change it between turns", Some("[PROVIDER/NAME]")),
    ("cost", "Show what the model's calls have cost", None),
];

#[derive(Debug, PartialEq)]
pub enum Command {
    Apply { paths: Vec<String>, conflicts: bool },
    Diff { paths: Vec<String> },
    Undo,
    Sync,
    Resume,
    Model(Option<String>),
    Cost,
}

pub fn advertisement() -> Value {
    let commands = COMMANDS.map(|(name, description, hint)| match hint {
        Some(hint) => json!({"name": name, "description": description, "input": {"hint": hint}}),
        None => json!({"name": name, "description": description}),
    });
    json!({"sessionUpdate": "available_commands_update", "availableCommands": commands})
}

impl Command {
    /// `None` for a prompt that is for the model, such as one that starts with a path. Only the first text counts, since
    /// editors add blocks of their own about the open file.
    pub fn of(prompt: &[ContentBlock]) -> Result<Option<Self>> {
        let text =
            prompt.iter().find_map(|block| if let ContentBlock::Text(it) = block { Some(&it.text) } else { None });
        Self::parse(text.map_or("", String::as_str))
    }

    fn parse(text: &str) -> Result<Option<Self>> {
        let text = typed::clean(text);
        let Some(text) = text.trim().strip_prefix('/') else { return Ok(None) };
        let (name, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        let Some((name, _, hint)) = COMMANDS.into_iter().find(|(known, ..)| known.eq_ignore_ascii_case(name)) else {
            return Ok(None);
        };
        let usage = || format!("write /{name} {}", hint.unwrap_or("with nothing after it"));
        let mut words = shlex::split(rest).with_context(usage)?;
        let conflicts = name == "apply" && words.extract_if(.., |word| word == "--conflicts").count() > 0;
        Ok(Some(match (name, words.len()) {
            _ if words.iter().any(|word| word.starts_with("--")) => bail!(usage()),
            ("apply", _) => Self::Apply { paths: words, conflicts },
            ("diff", _) => Self::Diff { paths: words },
            ("undo", 0) => Self::Undo,
            ("sync", 0) => Self::Sync,
            ("resume", 0) => Self::Resume,
            ("model", 0 | 1) => Self::Model(words.pop()),
            ("cost", 0) => Self::Cost,
            _ => bail!(usage()),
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
    for wrong in ["/undo that", "/apply --force", "/diff 'a", "/model a b"] {
        assert!(Command::parse(wrong).is_err(), "{wrong}");
    }
}
