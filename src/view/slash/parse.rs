//! Tells commands from messages.

use towline_client::wire::api::ModelChange;

use super::SlashCommand;
use crate::typed;

/// A word that is so many slips away from a command is taken for a mistake.
const TYPOS_MAX: usize = 2;
/// The folders at the root of a sandbox, which are paths however much they look like commands.
const ROOT_FOLDERS: [&str; 22] = [
    "/app", "/bin", "/boot", "/data", "/dev", "/etc", "/home", "/lib", "/lib64", "/media", "/mnt", "/nix", "/opt",
    "/proc", "/root", "/run", "/sbin", "/srv", "/sys", "/tmp", "/usr", "/var",
];

pub struct Description {
    pub name: &'static str,
    pub arguments: &'static str,
    pub purpose: &'static str,
}

const fn describe(name: &'static str, arguments: &'static str, purpose: &'static str) -> Description {
    Description { name, arguments, purpose }
}

pub const COMMANDS: [Description; 9] = [
    describe("/help", "", "lists the commands and keys"),
    describe("/diff", "[PATH…]", "shows the agent's changes"),
    describe("/apply", "[--conflicts] [PATH…]", "merges them into your working tree"),
    describe("/undo", "", "takes the last turn back"),
    describe("/steps", "", "lists the checkpoints"),
    describe("/rewind", "N", "goes back to a checkpoint"),
    describe("/fork", "[N]", "starts another agent from here, or N"),
    describe("/model", "[NAME] [EFFORT]", "shows or changes the model and effort"),
    describe("/cost", "", "shows the cost and the context's use"),
];

#[derive(Debug, PartialEq, Eq)]
pub enum Typed {
    Message,
    Command(SlashCommand),
    /// A command with the wrong arguments, and how to write it.
    Misused(String),
    /// What may be a mistyped command, and what to say about it.
    Doubtful(String),
}

pub fn parse(text: &str) -> Typed {
    let text = typed::clean(text);
    let Some(rest) = text.trim().strip_prefix('/') else { return Typed::Message };
    let (word, arguments) = rest.trim_start().split_once(char::is_whitespace).unwrap_or((rest.trim_start(), ""));
    let name = format!("/{}", word.to_lowercase());
    let Some(Description { arguments: usage, .. }) = COMMANDS.iter().find(|command| command.name == name) else {
        return doubt(&name, arguments.is_empty()).map_or(Typed::Message, Typed::Doubtful);
    };
    command(&name, arguments).map(Typed::Command).unwrap_or_else(|| {
        let usage = if usage.is_empty() { "by itself" } else { usage };
        Typed::Misused(format!("Write {name} {usage}. To send this as a message, start it with another word."))
    })
}

fn command(name: &str, arguments: &str) -> Option<SlashCommand> {
    let words: Vec<_> = arguments.split_whitespace().collect();
    let effort = |word: &str| typed::effort(word).ok();
    let model = |name: &str| ModelChange::default().model(name);
    Some(match (name, &words[..]) {
        ("/help", []) => SlashCommand::Help,
        ("/diff", _) => SlashCommand::Diff(paths(arguments)?),
        ("/apply", _) => {
            let (flags, paths): (Vec<_>, _) = paths(arguments)?.into_iter().partition(|word| word.starts_with("--"));
            let is_known = flags.iter().all(|flag| flag.eq_ignore_ascii_case("--conflicts"));
            is_known.then_some(SlashCommand::Apply { paths, conflicts: !flags.is_empty() })?
        }
        ("/undo", []) => SlashCommand::Undo,
        ("/steps", []) => SlashCommand::Steps,
        ("/rewind", [number]) => SlashCommand::Rewind(typed::checkpoint(number).ok()?),
        ("/fork", []) => SlashCommand::Fork(None),
        ("/fork", [number]) => SlashCommand::Fork(Some(typed::checkpoint(number).ok()?)),
        ("/model", []) => SlashCommand::Model(ModelChange::default()),
        ("/model", [level] | ["--effort", level]) if effort(level).is_some() => {
            SlashCommand::Model(ModelChange::default().effort(effort(level)?))
        }
        ("/model", [name, ..]) if name.starts_with('-') => return None,
        ("/model", [name]) => SlashCommand::Model(model(name)),
        ("/model", [name, level] | [name, "--effort", level]) => {
            SlashCommand::Model(model(name).effort(effort(level)?))
        }
        ("/cost", []) => SlashCommand::Cost,
        _ => return None,
    })
}

/// Quotes work as in a shell. After an `@`, a path is as completion writes it: bare, or as a JSON string.
fn paths(arguments: &str) -> Option<Vec<String>> {
    let mut paths = Vec::new();
    let mut rest = arguments.trim();
    while !rest.is_empty() {
        let (path, after) = match rest.strip_prefix('@') {
            Some(quoted) if quoted.starts_with('"') => {
                let mut strings = serde_json::Deserializer::from_str(quoted).into_iter::<String>();
                (strings.next()?.ok()?, &quoted[strings.byte_offset()..])
            }
            Some(bare) => {
                let (path, after) = bare.split_once(char::is_whitespace).unwrap_or((bare, ""));
                (path.to_owned(), after)
            }
            None => {
                let (word, after) = rest.split_at(shell_word_end(rest));
                // The empty quotes keep a `#` from beginning a comment.
                (shlex::split(&format!("''{word}"))?.pop()?, after)
            }
        };
        // An empty one would stand for every file.
        paths.push(Some(path).filter(|path| !path.is_empty())?);
        rest = after.trim_start();
    }
    Some(paths)
}

fn shell_word_end(text: &str) -> usize {
    let mut quote = None;
    let mut characters = text.char_indices();
    while let Some((index, character)) = characters.next() {
        match (quote, character) {
            (None | Some('"'), '\\') => _ = characters.next(),
            (None, '\'' | '"') => quote = Some(character),
            (None, _) if character.is_whitespace() => return index,
            _ => quote = quote.filter(|open| *open != character),
        }
    }
    text.len()
}

/// None for a path, and for a sentence whose first word is like no command.
fn doubt(name: &str, is_alone: bool) -> Option<String> {
    let is_path = name[1..].contains('/') || name.trim_end_matches('.').contains('.');
    if is_path || name == "/workspace" || ROOT_FOLDERS.contains(&name) {
        return None;
    }
    let slips = |command: &Description| match command.name {
        whole if name.len() > 2 && whole.starts_with(name) => 0,
        whole => strsim::osa_distance(name, whole),
    };
    let nearest = COMMANDS.iter().min_by_key(|command| slips(command)).filter(|command| slips(command) <= TYPOS_MAX);
    let advice = match nearest {
        Some(command) => format!("Did you mean {}?", command.name),
        None if is_alone => "/help lists them.".into(),
        None => return None,
    };
    Some(format!("{name} is not a command. {advice} Enter sends it as a message."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_taken_in_any_case_and_spacing() {
        let change = ModelChange::default;
        let cases = [
            ("\u{feff} /UNDO \r\n", SlashCommand::Undo),
            ("/ Help", SlashCommand::Help),
            ("/rewind  12", SlashCommand::Rewind(12)),
            ("/fork 0", SlashCommand::Fork(Some(0))),
            ("/Model openai/Qwen", SlashCommand::Model(change().model("openai/Qwen"))),
            ("/model HIGH", SlashCommand::Model(change().effort("high"))),
            ("/model a/b low", SlashCommand::Model(change().model("a/b").effort("low"))),
            ("/diff @src/ @\"a b\"", SlashCommand::Diff(vec!["src/".into(), "a b".into()])),
            (
                r#"/diff @it's @"a\n\"b" 'c d'e f\ g"#,
                SlashCommand::Diff(["it's", "a\n\"b", "c de", "f g"].map(Into::into).into()),
            ),
            ("/apply #draft#", SlashCommand::Apply { paths: vec!["#draft#".into()], conflicts: false }),
            ("/apply a --conflicts", SlashCommand::Apply { paths: vec!["a".into()], conflicts: true }),
        ];
        cases.into_iter().for_each(|(text, command)| assert_eq!(parse(text), Typed::Command(command)));
    }

    #[test]
    fn a_mistake_is_not_sent_and_a_path_is() {
        for text in
            ["/rewind", "/rewind -1", "/undo that", "/fork it", "/help me", "/apply --url", "/apply @", "/model a b"]
        {
            assert!(matches!(parse(text), Typed::Misused(_)), "{text}");
        }
        for text in ["/hlep", "/modle a/b", "/undo.", "/rew 3", "/compact", "/"] {
            assert!(matches!(parse(text), Typed::Doubtful(_)), "{text}");
        }
        for text in
            ["/etc/hosts is wrong", "/diff/a", "/help.md", "/tmp", "/root is full", "/users gives 500", "a /undo"]
        {
            assert_eq!(parse(text), Typed::Message, "{text}");
        }
    }
}
