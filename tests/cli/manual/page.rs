//! Reads a page into the things that its reader does.
//!
//! In a `console` block, a line that begins with `$ ` is a command, and the lines below it are what it prints. In an
//! `sh` block each line is a command that must succeed. Any other block needs `file` or `not-run` before it.
//!
//! HTML comments hold directives, one on each line, quoted as in a shell:
//!
//! | directive | |
//! |---|---|
//! | `reply PART…` | the model's next reply. Parts are `say TEXT`, `run COMMAND`, `tool NAME JSON`, `hang`, and `if TEXT`, which keeps it for a request that holds the text |
//! | `hung` | waits until the model has come to the last `hang` |
//! | `setup COMMAND` | runs a command that the page leaves to its prose |
//! | `type TEXT SCREEN` | types a line into the next block's last command, once the screen shows `SCREEN` |
//! | `exits STATUS` | the next block's last command fails with this status |
//! | `file PATH` | the next block is saved as this file |
//! | `not-run REASON` | the next block is not run. Its `towline` commands must still parse |

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

pub enum Item {
    Directive(Vec<String>),
    Block { language: String, text: String },
}

pub struct Command {
    pub line: usize,
    pub text: String,
    /// `None` where the page does not show it.
    pub output: Option<String>,
}

/// Each item comes with the number of its first line.
pub fn items(page: &str) -> Vec<(usize, Item)> {
    let mut items = Vec::new();
    for (event, range) in Parser::new(page).into_offset_iter() {
        let first = page[..range.start].matches('\n').count() + 1;
        let source = page[range].trim();
        match event {
            Event::Start(Tag::HtmlBlock) => {
                let comment = source.strip_prefix("<!--").and_then(|rest| rest.strip_suffix("-->"));
                for (line, text) in (first..).zip(comment.unwrap_or_default().lines()) {
                    let words = shlex::split(text).unwrap_or_else(|| panic!("line {line} has an open quote"));
                    items.extend((!words.is_empty()).then_some((line, Item::Directive(words))));
                }
            }
            Event::Start(Tag::CodeBlock(kind)) => {
                let CodeBlockKind::Fenced(language) = kind else { panic!("the code at line {first} has no fence") };
                let inside = source.lines().skip(1).take_while(|line| line.trim() != "```");
                let text = inside.flat_map(|line| [line, "\n"]).collect();
                items.push((first, Item::Block { language: language.into_string(), text }));
            }
            _ => {}
        }
    }
    items
}

/// The commands of a block whose fence is at line `fence`. A block in another language has none.
pub fn commands(fence: usize, language: &str, block: &str) -> Vec<Command> {
    let mut commands: Vec<Command> = Vec::new();
    for (line, text) in (fence + 1..).zip(block.lines()) {
        match (language, text.strip_prefix("$ ")) {
            ("sh", _) => commands.push(Command { line, text: text.into(), output: None }),
            ("console", Some(text)) => commands.push(Command { line, text: text.into(), output: Some(String::new()) }),
            ("console", None) => {
                let output = commands.last_mut().and_then(|command| command.output.as_mut());
                // An agent's own commands begin with `$ ` too, so a page indents those.
                output.unwrap_or_else(|| panic!("line {line} follows no command")).extend([text, "\n"]);
            }
            _ => {}
        }
    }
    commands
}
