//! `completions`: the scripts that clap generates, extended to ask this command for agents' ids.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Arg, Command, Parser};
use clap_complete::Shell;
use towline_client::{Client, Listing};

use crate::lookup::{Prefix, SHORT_ID_CHARS, short};
use crate::place::{Announcement, Place};
use crate::print::{self, Line, Palette, text};

/// How many agents are offered, newest first.
const CANDIDATES_MAX: usize = 50;
const TITLE_COLUMNS_MAX: usize = 60;
/// The shell is frozen while the server is asked.
const ANSWER_WAIT_MAX: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    #[arg(ignore_case = true)]
    shell: Shell,
    /// For the scripts: the words of a command line, up to the one at the cursor. Prints the agents that fit there
    #[arg(long, hide = true, num_args = 1.., allow_hyphen_values = true)]
    agents_after: Vec<OsString>,
}

pub async fn completions(args: Args, mut cli: Command) -> Result<()> {
    let words: Vec<_> = args.agents_after.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let Some((typed, before)) = words.split_last() else {
        return print::bytes(script(args.shell, &mut cli).as_bytes());
    };
    cli.build();
    let Some(position) = Position::after(&cli, before) else { return Ok(()) };
    // With nothing typed, a side of `cp` is as likely a local file.
    if position.precedes_path && typed.is_empty() {
        return Ok(());
    }
    // A failure must not spoil the command line.
    match tokio::time::timeout(ANSWER_WAIT_MAX, candidates(position, typed)).await {
        Ok(Ok(lines)) => print::bytes(lines.as_bytes()),
        _ => Ok(()),
    }
}

fn script(shell: Shell, cli: &mut Command) -> String {
    let mut generated = Vec::new();
    clap_complete::generate(shell, cli, "towline", &mut generated);
    let generated = String::from_utf8_lossy(&generated);
    match shell {
        Shell::Bash => {
            generated.replace("complete -F _towline ", "complete -F _towline_with_agents ")
                + include_str!("completions/agents.bash")
        }
        Shell::Zsh => {
            let start = [include_str!("completions/agents.zsh"), "_towline() {\n    _towline_agents && return\n"];
            generated.replacen("_towline() {\n", &start.join("\n"), 1)
        }
        Shell::Fish => generated.into_owned() + include_str!("completions/agents.fish"),
        _ => generated.into(),
    }
}

/// A place in a command line at which an agent's ID may stand.
#[derive(Debug, PartialEq)]
struct Position {
    wants_archived: bool,
    /// The ID is the start of `ID:PATH`.
    precedes_path: bool,
    /// The flags so far that say where the server is.
    server_flags: Vec<String>,
}

impl Position {
    fn after(cli: &Command, words: &[String]) -> Option<Self> {
        let mut command = cli;
        let mut operands = 0;
        let mut has_colon = false;
        let mut server_flags = Vec::new();
        // bash makes three words of `--flag=value`.
        let mut words = words.iter().filter(|word| *word != "=");
        while let Some(word) = words.next() {
            if word == "--" || command.get_name() == "orphans" {
                return None;
            } else if word.len() > 1 && word.starts_with('-') {
                let (name, joined) = word.split_once('=').map_or((&**word, None), |(name, value)| (name, Some(value)));
                let flag = command.get_arguments().find(|flag| is_named(flag, name));
                if let Some(flag) =
                    flag.filter(|flag| flag.get_action().takes_values() && !flag.is_require_equals_set())
                {
                    let value = joined.or_else(|| words.next().map(String::as_str))?;
                    server_flags.extend(flag.is_global_set().then(|| format!("{name}={value}")));
                }
            } else if let Some(subcommand) = command.find_subcommand(word) {
                command = subcommand;
            } else {
                operands += 1;
                has_colon |= word.contains(':');
            }
        }
        let first = command.get_positionals().next()?.get_id();
        let precedes_path = command.get_name() == "cp" && operands < 2 && !has_colon;
        (first == "ids" || (first == "id" && operands == 0) || precedes_path).then(|| Self {
            wants_archived: command.get_name() == "unarchive",
            precedes_path,
            server_flags,
        })
    }
}

fn is_named(flag: &Arg, name: &str) -> bool {
    flag.get_long().is_some_and(|long| name == format!("--{long}"))
        || flag.get_short().is_some_and(|short| name == format!("-{short}"))
}

#[derive(Parser)]
struct ServerFlags {
    #[command(flatten)]
    place: Place,
}

/// A line for each: its id, a tab, and its title with no control character.
async fn candidates(position: Position, typed: &str) -> Result<String> {
    let mut listing = Listing::default().limit(CANDIDATES_MAX);
    if !typed.is_empty() {
        listing = listing.prefix(&typed.parse::<Prefix>().map_err(anyhow::Error::msg)?.to_string());
    }
    if position.wants_archived {
        listing = listing.only_archived();
    }
    let flags = ServerFlags::try_parse_from(std::iter::once("towline".to_owned()).chain(position.server_flags))?;
    let agents = running_server(&flags.place).await?.agents(&listing).await?.agents;
    let colon = if position.precedes_path { ":" } else { "" };
    let lines = agents.iter().map(|agent| {
        let id = if typed.len() > SHORT_ID_CHARS { agent.id.to_string() } else { short(agent.id) };
        let title = Line::plain(text::one_line(&agent.title)).clipped(TITLE_COLUMNS_MAX);
        format!("{id}{colon}\t{}\n", title.painted(Palette::None))
    });
    Ok(lines.collect())
}

/// Unlike every command, this starts none.
async fn running_server(place: &Place) -> Result<Client> {
    if place.is_remote() {
        return place.connect().await;
    }
    let folder = place.folder()?;
    let server = Announcement::read(&folder).context("no server runs")?;
    Ok(Client::new(&server.url, folder.owner_token()?.context("there is no token")?)?)
}

#[test]
fn an_id_is_offered_only_where_one_may_stand() {
    let mut cli = <crate::cli::Cli as clap::CommandFactory>::command();
    cli.build();
    let after = |line: &str| Position::after(&cli, &line.split(' ').map(String::from).collect::<Vec<_>>());
    for line in ["attach", "send -q", "exec --at 3 -e A=b", "diff --color", "rm 3f9a", "wait --json", "cp a"] {
        assert!(after(line).is_some(), "{line}");
    }
    for line in ["run", "ls", "send 3f9a", "exec --", "exec --at", "orphans rm", "image rm", "cp :a", "nothing"] {
        assert_eq!(after(line), None, "{line}");
    }
    let server_flags = vec!["--data=/a".into(), "--url=b".into()];
    assert_eq!(
        after("--data = /a unarchive --url=b"),
        Some(Position { wants_archived: true, precedes_path: false, server_flags })
    );
}
