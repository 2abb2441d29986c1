//! The rows under the conversation: what the agent is doing, the waiting messages, the input line and the keys.

use std::time::Duration;

use towline_client::Transcript;
use towline_client::wire::api::{Delivery, Part, Status};

use super::editor::{Editor, Layout};
use super::outbox::Outbox;
use super::renderer::is_in_progress;
use super::tool;
use crate::print::{Line, Tone, text, units, usage};

/// How many waiting messages are listed. The newest are.
const WAITING_SHOWN_MAX: usize = 4;
const PROGRESS_ROWS_MAX: usize = 6;
/// A longer input scrolls.
const INPUT_ROWS_MAX: usize = 8;

const PROMPT: &str = "› ";

/// The part of a session that the footer shows.
pub struct SessionState<'a> {
    pub transcript: &'a Transcript,
    pub outbox: &'a Outbox,
    pub connected: bool,
    pub stopping: bool,
}

impl SessionState<'_> {
    fn status(&self) -> Status {
        self.transcript.agent().map_or(Status::Starting, |agent| agent.status)
    }

    /// What is being waited for, if anything is.
    pub fn activity(&self) -> Option<Activity> {
        let newest = self.transcript.conversation(0).next_back();
        let in_progress = newest.and_then(|row| row.parts.iter().find(|part| is_in_progress(part)));
        let (name, call) = match (self.status(), in_progress) {
            _ if !self.connected => ("reconnecting".into(), None),
            (status, _) if !status.is_active() => return None,
            _ if self.stopping => ("stopping".into(), None),
            (Status::Starting, _) => ("preparing the sandbox".into(), None),
            (_, Some(Part::Tool(call))) => (tool::activity(call), Some(call.tool_call_id.clone())),
            (_, Some(Part::Text { .. })) => ("writing".into(), None),
            _ => ("thinking".into(), None),
        };
        Some(Activity { name, call })
    }
}

#[derive(PartialEq, Eq)]
pub struct Activity {
    pub name: String,
    /// Tells one command from the next.
    call: Option<String>,
}

pub struct Footer {
    pub rows: Vec<Line>,
    /// Row and column.
    pub cursor: (usize, usize),
}

impl Footer {
    /// `activity` comes with how long it has lasted. An open `menu` takes the place of the keys, since it changes them.
    pub fn new(
        state: &SessionState,
        activity: Option<(&str, Duration)>,
        editor: &Editor,
        menu: Option<Vec<Line>>,
        room: usize,
    ) -> Self {
        let mut rows = vec![Line::default()];
        rows.extend(progress(state).into_iter().map(|line| line.clipped(room)));
        rows.extend(activity.map(|(what, elapsed)| {
            let clock = if elapsed.as_secs() == 0 { String::new() } else { format!(" · {}", units::seconds(elapsed)) };
            let doing = Line::of(Tone::Accent, units::spinner(elapsed)).and(Tone::Dim, format!(" {what}"));
            doing.clipped(room.saturating_sub(text::width(&clock))).and(Tone::Dim, clock)
        }));
        rows.extend(waiting(state));

        let indent = text::width(PROMPT);
        let Layout { rows: input, cursor: (row, column) } = editor.layout(room.saturating_sub(indent));
        let first = (row + 1).saturating_sub(INPUT_ROWS_MAX);
        let cursor = (rows.len() + row - first, indent + column);
        rows.extend(input.iter().enumerate().skip(first).take(INPUT_ROWS_MAX).map(|(index, text)| {
            Line::of(Tone::Accent, if index == 0 { PROMPT } else { "  " }).and(Tone::Plain, text)
        }));
        rows.extend(menu.unwrap_or_else(|| vec![Line::of(Tone::Dim, format!("  {}", keys(state).join(" · ")))]));
        rows.extend(state.transcript.agent().and_then(usage::summary).map(|it| Line::of(Tone::Dim, format!("  {it}"))));
        Self { rows, cursor }
    }
}

/// The last lines that a running command has printed. Its result takes their place.
fn progress(state: &SessionState) -> Vec<Line> {
    let parts = state.transcript.conversation(0).next_back().into_iter().flat_map(|row| &row.parts);
    let mut tails = parts.filter_map(|part| if let Part::Tool(call) = part { call.progress.as_deref() } else { None });
    let lines: Vec<_> = tails.next().unwrap_or_default().trim_end().lines().collect();
    let last = &lines[lines.len().saturating_sub(PROGRESS_ROWS_MAX)..];
    last.iter().map(|line| Line::of(Tone::Dim, format!("  {}", text::settled(line)))).collect()
}

fn waiting(SessionState { transcript, outbox, .. }: &SessionState) -> Vec<Line> {
    let line =
        |label, text: &str| Line::of(Tone::Warning, format!("  {label}: ")).and(Tone::Plain, text::one_line(text));
    let unsent = outbox.unsent().rev().map(|text| line("sending", text));
    let stored = transcript.waiting().rev().map(|row| match row.metadata.delivery {
        Some(Delivery::Queue) => line("queued", &row.text()),
        _ => line("next", &row.text()),
    });
    let hidden = (unsent.len() + stored.len()).saturating_sub(WAITING_SHOWN_MAX);
    let mut lines: Vec<_> = unsent.chain(stored).take(WAITING_SHOWN_MAX).collect();
    lines.extend((hidden > 0).then(|| Line::of(Tone::Dim, format!("  … and {hidden} before these"))));
    lines.reverse();
    lines
}

fn keys(state: &SessionState) -> &'static [&'static str] {
    match state.status() {
        _ if state.transcript.agent().is_some_and(|agent| agent.retired) => &["retired", "ctrl-d leaves"],
        _ if state.transcript.agent().is_some_and(|agent| agent.question.is_some()) => {
            &["enter answers", "ctrl-d leaves"]
        }
        Status::Completed => &["enter sends", "/diff", "/undo", "/help", "ctrl-d leaves"],
        Status::Failed | Status::Cancelled => &["enter sends", "ctrl-r resumes", "/undo", "/help", "ctrl-d leaves"],
        _ if state.transcript.waiting().len() == 0 => &["enter steers", "tab queues", "esc stops", "ctrl-d leaves"],
        _ => &["enter steers", "tab queues", "↑ takes back", "esc stops", "ctrl-d leaves"],
    }
}
