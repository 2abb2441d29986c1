//! Writes docs/commands.md from the parser, and fails when the committed page differs from it.

use clap::{Arg, Command, CommandFactory};

use super::Cli;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/commands.md");
/// When the same commands share this many flags, those get a section of their own. Fewer are repeated.
const SHARED_FLAGS_MIN: usize = 5;

const INTRODUCTION: &str = "\
# Commands

<!-- Generated from the parser by `UPDATE_DOCS=1 cargo test --bin towline reference`. -->

`ID` names an agent, and `[ID]` may be [left out](cli.md#naming-an-agent). [The command line](cli.md) has the keys and
the exit statuses. Every command takes these flags:

";

/// A command that has no subcommands.
struct Entry {
    /// Such as `image pull`.
    name: String,
    usage: String,
    about: String,
    /// One item of a Markdown list for each argument and flag.
    items: Vec<String>,
}

#[test]
fn the_committed_page_matches_the_parser() {
    let page = page();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PATH, &page).unwrap();
    }
    let committed = std::fs::read_to_string(PATH).unwrap();
    assert!(committed.lines().eq(page.lines()), "docs/commands.md is stale: run this test with UPDATE_DOCS=1");
}

fn page() -> String {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    let entries = entries(&root, "");
    let mut page = INTRODUCTION.to_owned();
    page.extend(root.get_arguments().filter(|arg| arg.is_global_set()).map(item));

    let shared = shared_flags(&entries);
    for entry in &entries {
        page += &format!("\n## {}\n\n`{}`\n\n{}.", entry.name, entry.usage, entry.about);
        let mut own: Vec<&str> = entry.items.iter().map(String::as_str).collect();
        for (names, items) in shared.iter().filter(|(names, _)| names.contains(&entry.name.as_str())) {
            let anchor = heading(names).to_lowercase().replace(',', "").replace(' ', "-");
            page += &format!(" It also takes [shared flags](#{anchor}).");
            own.retain(|item| !items.contains(item));
        }
        page += if own.is_empty() { "\n" } else { "\n\n" };
        page.extend(own);
    }
    for (names, items) in shared {
        page += &format!("\n## {}\n\n{}", heading(&names), items.concat());
    }
    page
}

fn entries(parent: &Command, prefix: &str) -> Vec<Entry> {
    let mut found = Vec::new();
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        let name = format!("{prefix}{}", command.get_name());
        if command.has_subcommands() {
            found.extend(entries(command, &format!("{name} ")));
            continue;
        }
        let usage = command.clone().render_usage().to_string();
        found.push(Entry {
            name,
            usage: usage.trim_start_matches("Usage: ").replace(" [OPTIONS]", ""),
            about: escape(&command.get_about().expect("every command has a doc comment").to_string()),
            items: command.get_arguments().filter(|arg| is_listed(arg)).map(item).collect(),
        });
    }
    found
}

/// The introduction covers the global flags and an optional `ID`.
fn is_listed(arg: &Arg) -> bool {
    !(arg.is_hide_set() || arg.is_global_set() || arg.get_id() == "help" || arg.to_string() == "[ID]")
}

/// The names of some commands, with the items that just those commands have.
fn shared_flags(entries: &[Entry]) -> Vec<(Vec<&str>, Vec<&str>)> {
    let mut groups: Vec<(Vec<&str>, Vec<&str>)> = Vec::new();
    for item in entries.iter().flat_map(|entry| &entry.items) {
        let takers = entries.iter().filter(|entry| entry.items.contains(item));
        let names: Vec<&str> = takers.map(|entry| entry.name.as_str()).collect();
        match groups.iter_mut().find(|(known, _)| *known == names) {
            Some((_, items)) if items.contains(&item.as_str()) => {}
            Some((_, items)) => items.push(item.as_str()),
            None => groups.push((names, vec![item.as_str()])),
        }
    }
    groups.retain(|(names, items)| names.len() > 1 && items.len() >= SHARED_FLAGS_MIN);
    groups
}

fn heading(names: &[&str]) -> String {
    format!("Flags of {}", names.join(", "))
}

fn item(arg: &Arg) -> String {
    let mut help = arg.get_help().map(ToString::to_string).unwrap_or_default();
    if arg.get_action().takes_values() {
        if let ([default], false) = (arg.get_default_values(), arg.is_hide_default_value_set()) {
            help += &format!(" [default: {}]", default.to_string_lossy());
        }
        let values = arg.get_possible_values();
        let names: Vec<&str> =
            values.iter().filter(|value| !value.is_hide_set()).map(|value| value.get_name()).collect();
        if !names.is_empty() {
            help += &format!(" [values: {}]", names.join(", "));
        }
    }
    if let Some(variable) = arg.get_env() {
        help += &format!(" [env: {}]", variable.to_string_lossy());
    }
    let short = arg.get_short().filter(|_| arg.get_long().is_some()).map(|short| format!("-{short}, "));
    format!("- `{}{arg}`: {}\n", short.unwrap_or_default(), escape(help.trim()))
}

/// Outside backticks, help is plain text, in which Markdown must not find emphasis or HTML.
fn escape(help: &str) -> String {
    let pieces = help.split('`').enumerate().map(|(index, piece)| {
        if index % 2 == 0 { piece.replace('*', "\\*").replace('<', "\\<") } else { piece.to_owned() }
    });
    pieces.collect::<Vec<_>>().join("`")
}
