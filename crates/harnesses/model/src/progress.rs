//! What all formats track while a reply arrives: its events, its size and how it stopped.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::iter;

use serde_json::Value;

use crate::counts::Counts;
use crate::failure::Failure;
use crate::price::Tariff;
use crate::{Event, Finish, Message, Part, Reply, ToolCall};

/// All that is kept of one reply. The longest that a model writes today is about 1 MiB.
const REPLY_BYTES_MAX: usize = 16 << 20;
/// Tool calls in one reply.
const TOOL_CALLS_MAX: usize = 256;
/// A longer tool call id is replaced, since providers refuse it in the history.
const ID_BYTES_MAX: usize = 64;
/// The length of an id made here: the only one that Mistral's chat templates accept.
const MADE_ID_CHARS: usize = 9;

#[derive(Default)]
pub(crate) struct Progress {
    pub events: VecDeque<Event>,
    pub counts: Counts,
    /// The finish reason. Usage may still follow it.
    pub stop: Option<Finish>,
    /// The stream has said that nothing follows.
    pub over: bool,
    bytes: usize,
    /// What is kept beside what the model has written.
    opaque_bytes: usize,
    calls: usize,
    /// Hashes of the tool call ids in use. A collision only replaces an id that was fine.
    ids: Vec<u64>,
}

impl Progress {
    pub fn after(history: &[Message<'_>]) -> Self {
        let ids = history.iter().filter_map(|message| match message {
            Message::ToolResult { id, .. } => Some(hash(id)),
            _ => None,
        });
        Self { ids: ids.collect(), ..Self::default() }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Counts bytes that are about to be kept.
    pub fn keep(&mut self, bytes: usize) -> Result<(), Failure> {
        self.bytes += bytes;
        within(self.bytes + self.opaque_bytes, REPLY_BYTES_MAX, "bytes in one reply")
    }

    /// The same for bytes that say nothing of how many tokens the reply has.
    pub fn keep_opaque(&mut self, bytes: usize) -> Result<(), Failure> {
        self.opaque_bytes += bytes;
        self.keep(0)
    }

    /// Adds a fragment to `text`, and emits it as an event.
    pub fn append(&mut self, text: &mut String, fragment: &str, event: fn(String) -> Event) -> Result<(), Failure> {
        if !fragment.is_empty() {
            self.keep(fragment.len())?;
            text.push_str(fragment);
            self.events.push_back(event(fragment.into()));
        }
        Ok(())
    }

    pub fn begin_call(&mut self) -> Result<(), Failure> {
        self.calls += 1;
        within(self.calls, TOOL_CALLS_MAX, "tool calls in one reply")?;
        self.events.push_back(Event::ToolCallBegun);
        Ok(())
    }

    /// Gives a call the unique id and the name that it needs to be answered and sent back.
    pub fn settle(&mut self, mut call: ToolCall) -> ToolCall {
        while call.id.trim().is_empty() || call.id.len() > ID_BYTES_MAX || self.ids.contains(&hash(&call.id)) {
            call.id = iter::repeat_with(fastrand::alphanumeric).take(MADE_ID_CHARS).collect();
        }
        self.ids.push(hash(&call.id));
        if call.name.is_empty() {
            call.name = "unnamed".into();
        }
        call
    }

    pub fn into_reply(self, mut parts: Vec<Part>, tariff: &Tariff) -> Reply {
        let is_answer = |part: &Part| match part {
            Part::Text { text } => !text.trim().is_empty(),
            Part::ToolCall(_) => true,
            Part::Reasoning { .. } | Part::Refusal { .. } => false,
        };
        let finish = match self.stop.unwrap_or(Finish::Complete) {
            _ if parts.iter().any(|part| matches!(part, Part::Refusal { .. })) => Finish::Refused,
            Finish::Complete if !parts.iter().any(is_answer) => Finish::Empty,
            finish => finish,
        };
        if finish == Finish::Refused {
            parts.retain(|part| !matches!(part, Part::ToolCall(_)));
        }
        // A call that was cut before its arguments began must not look like a whole call that has none.
        let whole =
            parts.len().saturating_sub(usize::from(matches!(finish, Finish::OutputLimit | Finish::Interrupted)));
        for part in &mut parts[..whole] {
            if let Part::ToolCall(call) = part
                && call.arguments.trim().is_empty()
            {
                call.arguments = "{}".into();
            }
        }
        Reply { parts, usage: (!self.counts.is_empty()).then(|| tariff.usage(&self.counts)), finish }
    }
}

pub(crate) fn within(count: usize, limit: usize, what: &'static str) -> Result<(), Failure> {
    if count > limit { Err(Failure::TooLarge { what, limit }) } else { Ok(()) }
}

/// Loose servers use an absent member, a null and an empty string alike.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn hash(id: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    id.hash(&mut hasher);
    hasher.finish()
}
