//! Which agent a command acts on: the one that its ID names, or else this repository's newest.
//!
//! Where an ID may be left out before other arguments, a word that can be an id is one. A word that is nearly an id is
//! refused, so that a slip never becomes a message to another agent.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use towline_client::Client;
use towline_client::wire::api::{Agent, AgentId};

use crate::lookup::{Prefix, SHORT_ID_CHARS, short};
use crate::print::{self, Line, Tone, text};
use crate::repository::Repository;

pub const HELP: &str = "The agent [default: this repository's newest]";

/// A name with fewer characters, such as `db` or `e2e`, may well begin some agent's id by chance.
const CHANCE_ID_CHARS: usize = 4;
/// How much of the line that names the chosen agent is shown.
const CHOICE_COLUMNS_MAX: usize = 120;

/// Wrong arguments that the parser cannot tell from right ones. The exit status is 2, as for those that it can.
#[derive(Debug)]
pub struct Misuse(pub String);

impl fmt::Display for Misuse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Misuse {}

/// Parses a word whose meaning depended on the others.
pub fn parse<T, E: fmt::Display>(word: &str, parser: impl FnOnce(&str) -> Result<T, E>) -> Result<T, Misuse> {
    parser(word).map_err(|cause| Misuse(format!("invalid value {word:?}: {cause}")))
}

// The default is this repository's newest agent. A doc comment here would become the help of commands.
#[derive(Debug, Clone, Default, PartialEq, clap::Args)]
pub struct Target {
    #[arg(help = HELP)]
    id: Option<Prefix>,
    /// What to write if the word was not meant as an id.
    #[arg(skip)]
    otherwise: Option<String>,
}

impl From<Prefix> for Target {
    fn from(id: Prefix) -> Self {
        Self { id: Some(id), otherwise: None }
    }
}

/// For what stands before the colon of `ID:PATH`, which may be nothing.
impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.is_empty() { Ok(Self::default()) } else { text.parse::<Prefix>().map(Self::from) }
    }
}

impl Target {
    /// Says on stderr which agent it is, if none was named or it may have been named by chance.
    pub async fn agent(&self, client: &Client) -> Result<Agent> {
        let Some(prefix) = &self.id else { return newest(client).await };
        match (prefix.find(client).await?, &self.otherwise) {
            // The `2` of `send 2` and the `a` of `send a test` may have been meant as text.
            (Ok(agent), Some(_)) if prefix.to_string().len() < CHANCE_ID_CHARS => {
                say_which(&agent, &format!("whose id starts with {prefix}"));
                Ok(agent)
            }
            (Ok(agent), _) => Ok(agent),
            (Err(cause), Some(otherwise)) => bail!("{cause}\n{otherwise}"),
            (Err(cause), None) => bail!(cause),
        }
    }

    pub async fn id(&self, client: &Client) -> Result<AgentId> {
        self.agent(client).await.map(|agent| agent.id)
    }

    fn named(word: &str) -> Result<Self, Misuse> {
        parse(word, Prefix::from_str).map(Self::from)
    }

    /// For `[ID] VALUE`, where the value is required: one word alone is the value. `name` is for when there is none.
    pub fn before_value(first: Option<String>, second: Option<String>, name: &str) -> Result<(Self, String), Misuse> {
        match (first, second) {
            (Some(id), Some(value)) => Ok((Self::named(&id)?, value)),
            (Some(value), None) => Ok((Self::default(), value)),
            (None, _) => Err(Misuse(format!("{name} is missing"))),
        }
    }

    /// For `[ID] [TEXT…]`. With no ID the text is one argument, since the first of several could be any mistyped id.
    pub fn before_text(first: Option<String>, rest: Vec<String>, name: &str) -> Result<(Self, Vec<String>), Misuse> {
        let Some(first) = first else { return Ok((Self::default(), rest)) };
        let otherwise = match rest.is_empty() {
            true => format!("If that is {name}, put the agent's ID before it."),
            false => format!("To leave the ID out, put all of {name} in one pair of quotes."),
        };
        match Self::named(&first) {
            Ok(named) => Ok((Self { otherwise: Some(otherwise), ..named }, rest)),
            Err(Misuse(cause)) if !rest.is_empty() || resembles_id(&first) => {
                Err(Misuse(format!("{cause}\n{otherwise}")))
            }
            Err(_) => Ok((Self::default(), vec![first])),
        }
    }

    /// For `[ID] [--] [PATH…]`.
    pub fn before_paths<P: AsRef<Path> + Clone>(word: Option<P>, rest: Vec<P>) -> Result<(Self, Vec<P>), Misuse> {
        let Some(word) = word else { return Ok((Self::default(), rest)) };
        let exists = word.as_ref().symlink_metadata().is_ok();
        let first = word.as_ref().to_string_lossy().into_owned();
        let otherwise = format!("If that is a path, write ./{first}");
        match Self::named(&first) {
            _ if is_escaped(&first, rest.len()) => Ok((Self::default(), [vec![word], rest].concat())),
            Ok(_) if exists && first.len() < CHANCE_ID_CHARS => {
                Err(Misuse(format!("{first} may be an id or a path: give more of the id, or write ./{first}")))
            }
            Ok(named) => Ok((Self { otherwise: Some(otherwise), ..named }, rest)),
            Err(Misuse(cause)) if !exists && resembles_id(&first) => Err(Misuse(format!("{cause}\n{otherwise}"))),
            Err(_) => Ok((Self::default(), [vec![word], rest].concat())),
        }
    }

    /// For `[ID] [--] [COMMAND…]`. With no ID the `--` is required.
    pub fn before_command(first: Option<String>, rest: Vec<String>) -> Result<(Self, Vec<String>), Misuse> {
        let Some(first) = first else { return Ok((Self::default(), rest)) };
        let otherwise = "To leave the ID out, write -- before the command.";
        match Self::named(&first) {
            _ if is_escaped(&first, rest.len()) => Ok((Self::default(), [vec![first], rest].concat())),
            Ok(named) => Ok((Self { otherwise: Some(otherwise.into()), ..named }, rest)),
            Err(Misuse(cause)) => Err(Misuse(format!("{cause}\n{otherwise}"))),
        }
    }
}

/// Whether `--` stands before `first`, which the parser does not tell. A script may put it before an ID.
fn is_escaped(first: &str, later_words: usize) -> bool {
    let after_dashes = std::env::args_os().skip_while(|word| word != "--").skip(1).count();
    after_dashes > later_words && !first.trim().is_empty() && !is_long_id(first)
}

fn is_long_id(word: &str) -> bool {
    word.len() >= SHORT_ID_CHARS && word.parse::<Prefix>().is_ok()
}

/// Whether `text` may be an id with a slip in it: a wrong character, a full stop that was copied along, the rest of
/// the line in its quotes, or nothing at all, as an unset shell variable gives.
fn resembles_id(text: &str) -> bool {
    let word = match text.split_whitespace().collect::<Vec<_>>()[..] {
        [] => return true,
        [word] => word.trim_matches(|sign: char| !sign.is_alphanumeric() && !"/*".contains(sign)),
        [first, ..] => return is_long_id(first),
    };
    let signs: Vec<_> = word.chars().filter(|sign| *sign != '-').collect();
    let wrong = signs.iter().filter(|sign| !sign.is_ascii_hexdigit()).count();
    let is_close = match signs.iter().position(char::is_ascii_digit) {
        Some(first_digit) => wrong * 2 <= signs.len() && (first_digit == 0 || signs.len() > 2),
        None => wrong <= 1 && signs.len() >= CHANCE_ID_CHARS,
    };
    is_close && !word.contains(['/', '.', '*'])
}

/// An agent of another worktree is taken only if this one has none.
async fn newest(client: &Client) -> Result<Agent> {
    let repository = Repository::at(Path::new("."))?
        .context("this folder is in no git repository, so give the agent's ID: `towline ls` lists them")?;
    for listings in repository.nearest_first() {
        let mut agents = Vec::new();
        for listing in listings {
            agents.extend(client.agents(&listing.limit(1)).await?.agents);
        }
        if let Some(agent) = agents.into_iter().max_by_key(|agent| agent.created_at) {
            say_which(&agent, "this repository's newest");
            return Ok(agent);
        }
    }
    bail!("this repository has no agent, or only archived ones: give an ID from `towline ls`, or start one")
}

fn say_which(agent: &Agent, why: &str) {
    let line = Line::of(Tone::Dim, "Agent ").and(Tone::Accent, short(agent.id));
    let line = line.and(Tone::Dim, format!(", {why}: {}", text::one_line(&agent.title)));
    print::note(&line.clipped(CHOICE_COLUMNS_MAX));
}

#[test]
fn a_slip_in_an_id_is_told_from_a_word() {
    let slips = ["", " ", "3f9x", "3f9a1c2e.", "`3f9a`", "3fqq", "3x", "abcdefg", "3f9a;c2e", "3f9a1c2e fix it"];
    assert_eq!(slips.iter().find(|text| !resembles_id(text)), None);
    let words = ["-", "yes", "y", "done", "add a test", "o3", "openai/gpt-5.5", "a.c", "./db", "src", "db*", "続けて"];
    assert_eq!(words.iter().find(|text| resembles_id(text)), None);
}
