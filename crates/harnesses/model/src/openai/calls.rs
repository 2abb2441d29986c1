//! Joins tool call fragments. Servers leave out, repeat or never advance both the index and the id, so neither alone
//! says where one call ends and the next begins.

use std::borrow::Cow;

use serde_json::{Value, json};

use crate::failure::Failure;
use crate::progress::{Progress, text};
use crate::{Part, ToolCall};

#[derive(Default)]
pub(super) struct Calls(Vec<Partial>);

#[derive(Default)]
struct Partial {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    nesting: Nesting,
    extra_content: Option<Value>,
}

struct Fragment<'a> {
    index: Option<u64>,
    id: &'a str,
    name: &'a str,
    arguments: Cow<'a, str>,
}

impl Calls {
    pub fn fragment(&mut self, index: Option<u64>, value: &Value, progress: &mut Progress) -> Result<(), Failure> {
        let arguments = match &value["function"]["arguments"] {
            Value::Null => "".into(),
            Value::String(arguments) => arguments.into(),
            arguments => arguments.to_string().into(),
        };
        let fragment = Fragment { index, id: text(&value["id"]), name: text(&value["function"]["name"]), arguments };
        let extra_content = value.get("extra_content").filter(|extra| !extra.is_null());
        let size = fragment.id.len() + fragment.name.len() + fragment.arguments.len();
        let size = size + extra_content.map_or(0, |extra| extra.to_string().len());
        if size == 0 {
            return Ok(());
        }
        let at = match self.nearest(&fragment) {
            Some(at) if !self.0[at].is_followed_by(&fragment) => at,
            nearest => {
                progress.begin_call()?;
                // The fragment that named this call looked like a repeat of the last call's name.
                let name = nearest.filter(|_| fragment.name.is_empty()).map(|at| self.0[at].name.clone());
                let name = name.unwrap_or_default();
                progress.keep(name.len())?;
                self.0.push(Partial { index, name, ..Partial::default() });
                self.0.len() - 1
            }
        };
        progress.keep(size)?;
        self.0[at].absorb(&fragment);
        if let Some(extra_content) = extra_content {
            self.0[at].extra_content = Some(extra_content.clone());
        }
        Ok(())
    }

    pub fn append_to(self, parts: &mut Vec<Part>, progress: &mut Progress) {
        for Partial { id, name, arguments, extra_content, .. } in self.0 {
            let call = progress.settle(ToolCall { id, name, arguments });
            if let Some(extra_content) = extra_content {
                let replay = json!({"tool_call": call.id, "extra_content": extra_content});
                parts.push(Part::Reasoning { text: String::new(), replay: Some(replay) });
            }
            parts.push(Part::ToolCall(call));
        }
    }

    /// The call that a fragment continues or follows.
    fn nearest(&self, fragment: &Fragment<'_>) -> Option<usize> {
        let same_index = |call: &Partial| fragment.index.is_none() || call.index == fragment.index;
        let by_id = || self.0.iter().rposition(|call| same_index(call) && call.id == fragment.id);
        let is_bare = fragment.id.is_empty() && fragment.name.is_empty();
        (if fragment.id.is_empty() { None } else { by_id() })
            .or_else(|| self.0.iter().rposition(same_index))
            .or_else(|| self.0.len().checked_sub(1).filter(|_| is_bare))
    }
}

impl Partial {
    /// Whether the fragment begins another call.
    fn is_followed_by(&self, fragment: &Fragment<'_>) -> bool {
        if !self.name.is_empty() && !fragment.name.is_empty() {
            let other_id = !fragment.id.is_empty() && !self.id.is_empty() && fragment.id != self.id;
            let rest_of_name = self.arguments.is_empty() && fragment.id.is_empty() && !self.id.is_empty();
            if other_id || (fragment.name != self.name && !rest_of_name) {
                return true;
            }
        }
        self.nesting.closed
            && fragment.arguments.trim_start().starts_with('{')
            && !self.is_repeated_by(fragment)
            && !self.is_placeholder_for(fragment)
    }

    /// Some servers send the whole call again at the end, and it must not run twice.
    fn is_repeated_by(&self, fragment: &Fragment<'_>) -> bool {
        self.nesting.closed && !self.id.is_empty() && fragment.id == self.id && fragment.arguments == self.arguments
    }

    /// Some servers open a call with `{}`, and then stream the real arguments.
    fn is_placeholder_for(&self, fragment: &Fragment<'_>) -> bool {
        self.arguments == "{}" && fragment.name.is_empty() && !fragment.arguments.trim().is_empty()
    }

    fn absorb(&mut self, fragment: &Fragment<'_>) {
        if self.is_repeated_by(fragment) {
            return;
        }
        if self.is_placeholder_for(fragment) {
            (self.arguments, self.nesting) = Default::default();
        }
        if self.id.is_empty() {
            self.id = fragment.id.into();
        }
        if self.name != fragment.name {
            self.name.push_str(fragment.name);
        }
        self.arguments.push_str(&fragment.arguments);
        self.nesting.scan(&fragment.arguments);
    }
}

/// Notices the end of a JSON object in one pass. A parse after each fragment would take quadratic time.
#[derive(Default)]
struct Nesting {
    depth: usize,
    in_string: bool,
    escaped: bool,
    closed: bool,
}

impl Nesting {
    fn scan(&mut self, fragment: &str) {
        for byte in fragment.bytes() {
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' => self.escaped = self.in_string,
                b'"' => self.in_string = !self.in_string,
                b'{' if !self.in_string => self.depth += 1,
                b'}' if !self.in_string => {
                    self.depth = self.depth.saturating_sub(1);
                    self.closed = self.depth == 0;
                }
                _ => {}
            }
        }
    }
}
