//! Shows a transcript, whose rows change in place, in a chat, to which one can only add.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::rc::Rc;

use serde_json::{Value, json};
use towline_client::wire::api::{Agent, ContextUse, Fate, Notice, Part, Role, Row, RowId, ToolPart, TurnId};
use towline_client::{Event, Transcript};

use super::chat::{self, Chat, fenced};
use super::tree::Tree;
use super::{calls, options};
use crate::lookup::short;
use crate::print::{text, units};

pub struct Conversation {
    chat: Rc<Chat>,
    tree: Tree,
    transcript: Transcript,
    /// False until a stream's first status. Before it, rows arrive in creation order, not in conversation order.
    caught_up: bool,
    shown: Shown,
    /// The texts of prompts whose rows are still to come. The editor has shown them already.
    pub prompts: Vec<String>,
}

/// What the editor has been sent.
#[derive(Default)]
struct Shown {
    rows: HashMap<RowId, Vec<ShownPart>>,
    missed: HashSet<RowId>,
    /// A rewind has taken rows away, and that is still to be said.
    rewound: bool,
    failure: Option<String>,
    /// The newest turn after which the user was told of unapplied work.
    reminded: Option<Option<TurnId>>,
    /// The title, the usage and the options.
    facts: [Value; 3],
}

enum ShownPart {
    Prose(&'static str, String),
    /// The status is `None` until the editor knows the call.
    Call {
        id: String,
        status: Option<&'static str>,
        progress: Option<String>,
    },
    Other(mem::Discriminant<Part>),
}

impl Conversation {
    pub fn new(chat: Rc<Chat>, tree: Tree) -> Self {
        let transcript = Transcript::default();
        Self { chat, tree, transcript, caught_up: false, shown: Shown::default(), prompts: Vec::new() }
    }

    /// `None` while the stream has not caught up.
    pub fn agent(&self) -> Option<&Agent> {
        self.transcript.agent().filter(|_| self.caught_up)
    }

    pub fn disconnected(&mut self) {
        self.caught_up = false;
    }

    /// For an editor that has emptied its thread.
    pub fn replay(&mut self) {
        self.shown = Shown::default();
        self.prompts.clear();
        if let Some(agent) = self.agent().cloned() {
            self.caught_up = false;
            self.apply(Event::Status(agent));
        }
    }

    pub fn apply(&mut self, event: Event) {
        let changed = match &event {
            Event::Row(row) => {
                if row.metadata.fate.is_none() {
                    // A message that is put back can be missed again.
                    self.shown.missed.remove(&row.id);
                }
                if row.metadata.position.is_none() && self.shown.rows.remove(&row.id).is_some() {
                    self.shown.rewound = true;
                }
                Some(row.id)
            }
            Event::Delta(delta) => Some(delta.row_id),
            Event::Status(_) => None,
            _ => return,
        };
        self.transcript.apply(event);
        let transcript = mem::take(&mut self.transcript);
        match (changed, transcript.agent()) {
            (Some(id), _) if self.caught_up => {
                transcript
                    .row(id)
                    .filter(|row| row.metadata.position.is_some())
                    .into_iter()
                    .for_each(|row| self.row(row));
            }
            (None, Some(agent)) => {
                if mem::take(&mut self.shown.rewound) {
                    self.chat.remark("Rewound: the agent no longer knows the end of the conversation above.");
                }
                if !mem::replace(&mut self.caught_up, true) {
                    transcript.conversation(0).for_each(|row| self.row(row));
                }
                self.facts(agent);
                if !agent.status.is_active() {
                    self.turn_end(agent, transcript.rows());
                }
            }
            _ => {}
        }
        self.transcript = transcript;
    }

    /// Shows what is new in a row.
    fn row(&mut self, row: &Row) {
        let before = self.shown.rows.remove(&row.id);
        if row.role == Role::User && before.is_none() {
            self.message(row);
        }
        let mut shown = before.unwrap_or_default();
        let parts = if row.role == Role::User { &[][..] } else { &row.parts };
        let kept = shown.iter().zip(parts).take_while(|(shown, part)| shown.matches(part)).count();
        self.take_back(row, shown.split_off(kept));
        let mut is_running = false;
        for (index, part) in parts.iter().enumerate() {
            if index == shown.len() {
                shown.push(self.begin(part));
            }
            match (&mut shown[index], part, prose(part)) {
                (ShownPart::Prose(kind, said), _, Some((_, text))) if text.len() > said.len() => {
                    let new = &text[said.len()..];
                    self.chat.text(kind, &format!("{}-{index}", row.id), new);
                    said.push_str(new);
                }
                (ShownPart::Call { status, progress, .. }, Part::Tool(call), _) => {
                    // Calls run one after another.
                    let open = || if mem::replace(&mut is_running, true) { "pending" } else { "in_progress" };
                    let now = calls::outcome(call).unwrap_or_else(open);
                    if (*status != Some(now) || *progress != call.progress)
                        && self.call(row, call, now, status.is_some())
                    {
                        *status = Some(now);
                        progress.clone_from(&call.progress);
                    }
                }
                _ => {}
            }
        }
        self.shown.rows.insert(row.id, shown);
    }

    fn message(&mut self, row: &Row) {
        let mut text = row.text();
        if let Some(index) = self.prompts.iter().position(|prompt| *prompt == text) {
            self.prompts.remove(index);
            return;
        }
        text.extend(row.attachments().map(|file| format!("\n\n(attached: {})", file.filename)));
        self.chat.text(chat::USER, &row.id.to_string(), &text);
    }

    /// A retry or a rewind has taken these parts out of the row.
    fn take_back(&self, row: &Row, gone: Vec<ShownPart>) {
        if gone.iter().any(|part| matches!(part, ShownPart::Prose(chat::AGENT, said) if !said.is_empty())) {
            self.chat.remark("That answer was cut off, and does not count.");
        }
        for part in gone {
            if let ShownPart::Call { id, status: Some("pending" | "in_progress"), .. } = part {
                let id = call_id(row, &id);
                self.chat.update(json!({"sessionUpdate": "tool_call_update", "toolCallId": id, "status": "failed"}));
            }
        }
    }

    fn begin(&mut self, part: &Part) -> ShownPart {
        match (part, prose(part)) {
            (_, Some((kind, _))) => return ShownPart::Prose(kind, String::new()),
            (Part::Tool(call), _) => {
                return ShownPart::Call { id: call.tool_call_id.clone(), status: None, progress: None };
            }
            (Part::DataNotice { data: Notice { kind, message } }, _) => match kind.as_str() {
                "setup" => self.chat.say(&fenced("", message)),
                "failure" => self.failure(message),
                _ => self.chat.remark(message),
            },
            _ => {}
        }
        ShownPart::Other(mem::discriminant(part))
    }

    /// False if nothing was sent. A plan or a question is shown as such once it has been accepted, and not as a call.
    fn call(&self, row: &Row, call: &ToolPart, status: &str, is_known: bool) -> bool {
        match (calls::plan(call), calls::question(call), status) {
            (Some(plan), _, "completed") => self.chat.update(plan),
            (_, Some(question), "completed") => self.chat.say(&question),
            (None, None, _) | (.., "failed") => {
                let mut update = calls::describe(call, status, &self.tree);
                update["sessionUpdate"] = json!(if is_known { "tool_call_update" } else { "tool_call" });
                update["toolCallId"] = json!(call_id(row, &call.tool_call_id));
                self.chat.update(update);
            }
            _ => return false,
        }
        true
    }

    fn failure(&mut self, message: &str) {
        self.chat.remark(&format!("Failed: {message}"));
        self.shown.failure = Some(message.into());
    }

    fn facts(&mut self, agent: &Agent) {
        let cost = agent.usage.cost_usd.map(|amount| json!({"amount": amount, "currency": "USD"}));
        let usage = match agent.context {
            Some(ContextUse { tokens, limit: Some(limit) }) => {
                json!({"sessionUpdate": "usage_update", "used": tokens, "size": limit, "cost": cost})
            }
            _ => Value::Null,
        };
        let title = json!({"sessionUpdate": "session_info_update", "title": agent.title});
        let options = options::update(options::list(agent.model.as_deref(), agent.effort.as_deref()));
        for (shown, fact) in self.shown.facts.iter_mut().zip([title, usage, options]) {
            if !fact.is_null() && *shown != fact {
                self.chat.update(fact.clone());
                *shown = fact;
            }
        }
    }

    /// Says what no row shows: a failure outside any turn, missed messages, and work that waits to be applied.
    fn turn_end(&mut self, agent: &Agent, rows: &[Row]) {
        if let Some(failure) = agent.failure.as_ref().filter(|it| self.shown.failure.as_ref() != Some(&it.message)) {
            self.failure(&failure.message);
        }
        for row in rows.iter().filter(|row| row.metadata.fate == Some(Fate::Missed)) {
            if self.shown.missed.insert(row.id) {
                self.chat.remark(&format!("Not delivered: {}\n`/resume` sends it.", text::one_line(&row.text())));
            }
        }
        // A question stays the last thing in the thread.
        let is_due = agent.delivered.is_none() && agent.question.is_none();
        if let Some(changes) = agent.changes.as_ref().filter(|changes| is_due && changes.files > 0)
            && self.shown.reminded.replace(agent.turn_id) != Some(agent.turn_id)
        {
            self.chat.remark(&format!(
                "The agent's copy has changes to {} (+{} −{}). `/diff` shows them, and `/apply` brings them into your tree.",
                units::count(changes.files, "file"),
                changes.added,
                changes.removed
            ));
        }
    }
}

/// Some models number their calls anew in each answer.
fn call_id(row: &Row, call: &str) -> String {
    format!("{}-{call}", short(row.id))
}

fn prose(part: &Part) -> Option<(&'static str, &str)> {
    match part {
        Part::Text { text, .. } => Some((chat::AGENT, text)),
        Part::Reasoning { text, .. } => Some((chat::THOUGHT, text)),
        _ => None,
    }
}

impl ShownPart {
    /// False when the part that was shown has been discarded.
    fn matches(&self, part: &Part) -> bool {
        match (self, part, prose(part)) {
            // A server that was killed has lost the last of the text that it streamed.
            (Self::Prose(shown, said), _, Some((kind, text))) => {
                *shown == kind && (text.starts_with(said.as_str()) || said.starts_with(text))
            }
            (Self::Call { id, .. }, Part::Tool(call), _) => *id == call.tool_call_id,
            (Self::Other(kind), ..) => *kind == mem::discriminant(part),
            _ => false,
        }
    }
}
