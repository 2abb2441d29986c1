//! Writes to one session's thread in the editor, which shows text as Markdown.

use std::cell::RefCell;
use std::rc::Rc;

use serde_json::{Value, json};
use uuid::Uuid;

use super::rpc;
use crate::print::{self, Line, Palette};

pub const USER: &str = "user_message_chunk";
pub const AGENT: &str = "agent_message_chunk";
pub const THOUGHT: &str = "agent_thought_chunk";

pub struct Chat {
    pub session: Uuid,
    /// The kind and the id of the message that the thread ends in, if it ends in one.
    open: RefCell<Option<(&'static str, String)>>,
}

impl Chat {
    pub fn new(session: Uuid) -> Rc<Self> {
        Rc::new(Self { session, open: RefCell::default() })
    }

    pub fn update(&self, update: Value) {
        if update["sessionUpdate"] == "tool_call" {
            self.end_message();
        }
        rpc::notify("session/update", json!({"sessionId": self.session, "update": update}));
    }

    /// For when the editor has shown something else since, such as a prompt.
    pub fn end_message(&self) {
        self.open.take();
    }

    /// Adds `text` to the message with this id.
    pub fn text(&self, kind: &'static str, message: &str, text: &str) {
        // Editors that do not know message ids join all the chunks of a kind.
        let before = self.open.replace(Some((kind, message.into())));
        let gap = if before.is_some_and(|before| before.0 == kind && before.1 != message) { "\n\n" } else { "" };
        let content = json!({"type": "text", "text": format!("{gap}{text}")});
        self.update(json!({"sessionUpdate": kind, "messageId": message, "content": content}));
    }

    /// A whole message, in Markdown.
    pub fn say(&self, markdown: &str) {
        self.text(AGENT, &Uuid::new_v4().to_string(), markdown);
    }

    /// Plain text from Towline. It is quoted, which sets it apart from what the model says.
    pub fn remark(&self, text: &str) {
        if !text.trim().is_empty() {
            self.say(&quoted(text));
        }
    }

    /// Does `work`, and shows as remarks what it would say on stderr in a terminal.
    pub async fn showing_notes<T>(self: &Rc<Self>, work: impl Future<Output = T>) -> T {
        let chat = self.clone();
        print::with_notes_to(move |line: &Line| chat.remark(&line.painted(Palette::None)), work).await
    }
}

/// A block that no line of `text` can end.
pub fn fenced(language: &str, text: &str) -> String {
    let longest = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}", text.trim_end_matches(['\r', '\n']))
}

/// Only `code` keeps its meaning. Little else is escaped, since Neovim shows the backslashes.
fn quoted(text: &str) -> String {
    let lines = text.trim().lines().map(|line| {
        let line = print::text::safe(line.trim());
        let has_code = line.matches('`').count().is_multiple_of(2) && !line.contains("``");
        let mut escaped = String::from("> ");
        let mut in_code = false;
        let mut before = None;
        for character in line.chars() {
            in_code ^= has_code && character == '`';
            let is_markup = match character {
                '\\' | '[' | '<' | '*' | '&' | '~' => true,
                '`' => !has_code,
                '_' => !before.is_some_and(char::is_alphanumeric),
                '#' | '>' | '-' | '+' | '=' => before.is_none(),
                _ => false,
            };
            escaped.extend((is_markup && !in_code).then_some('\\').into_iter().chain([character]));
            before = Some(character);
        }
        escaped
    });
    lines.collect::<Vec<_>>().join("  \n")
}

#[test]
fn text_stays_text() {
    assert_eq!(fenced("", "a\n````\n"), "`````\na\n````\n`````");
    assert_eq!(quoted("# ![x](y) a_b `<c>`\n`<img>"), "> \\# !\\[x](y) a_b `<c>`  \n> \\`\\<img>");
}
