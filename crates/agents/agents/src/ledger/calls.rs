//! A tool call's way from the model's reply to its one result.

use towline_harness::{Record, ToolResult};
use towline_wire::api::{CheckpointKind, Part, ToolOutput, ToolPart, ToolState};

use super::Ledger;
use super::checkpoints::label;
use super::state::{CallState, OpenCall};

/// What became of the call that was [`CallState::Running`] when its turn was cut short.
#[derive(Debug, Clone)]
pub(crate) enum RunningCall {
    NeverStarted,
    Finished(ToolResult),
    Unknown,
}

/// A call in a few words: its command, or its tool and what that works on.
fn describe(call: &ToolPart) -> String {
    let argument = ["command", "path", "pattern", "title"].into_iter().find_map(|name| call.input[name].as_str());
    match (call.name(), argument) {
        ("bash", Some(command)) => label(command),
        (name, argument) => label(&format!("{name} {}", argument.unwrap_or_default())),
    }
}

impl Ledger {
    pub fn has_open_call(&self) -> bool {
        !self.open_calls().is_empty()
    }

    fn open_calls(&self) -> &[OpenCall] {
        self.state.turn.as_ref().map_or(&[], |turn| &turn.calls)
    }

    fn id_of(&self, call: &OpenCall) -> &str {
        if let Part::Tool(tool) = &self.row(call.row).parts[call.part] { &tool.tool_call_id } else { "" }
    }

    pub(super) fn open_call(&mut self, row: u64, part: usize, state: CallState) {
        self.turn().calls.push(OpenCall { row, part, state });
        self.start_next_call();
    }

    fn start_next_call(&mut self) {
        if let Some(next) = self.turn().calls.first_mut().filter(|next| next.state == CallState::Queued) {
            next.state = CallState::Running;
        }
    }

    pub(super) fn show_progress(&mut self, id: &str, tail: &str) {
        if let Some(&OpenCall { row, part, .. }) = self.open_calls().iter().find(|call| self.id_of(call) == id)
            && let Part::Tool(call) = self.rows.part(row, part)
        {
            call.progress = Some(tail.into());
        }
    }

    /// Closes the call, and writes its result into the transcript.
    pub(super) fn show_result(&mut self, id: &str, result: &ToolResult) {
        let Some(index) = self.open_calls().iter().position(|call| self.id_of(call) == id) else { return };
        let OpenCall { row, part, .. } = self.turn().calls.remove(index);
        self.start_next_call();
        let Part::Tool(call) = self.rows.part(row, part) else { return };
        let description = describe(call);
        let ToolResult { text, exit_code, is_error, milliseconds, pictures } = result.clone();
        let pictures = pictures.iter().filter_map(|picture| picture.id.parse().ok()).collect();
        call.progress = None;
        if is_error {
            call.state = ToolState::OutputError;
            call.error_text = Some(text);
        } else {
            call.state = ToolState::OutputAvailable;
            call.output = Some(ToolOutput { exit_code, text, milliseconds: Some(milliseconds), pictures });
        }
        self.turn().step.get_or_insert((description, 0)).1 += 1;
    }

    /// Begins a checkpoint if the last call of a step has just had its result.
    pub(super) fn checkpoint_finished_step(&mut self) {
        let Some(turn) = self.state.turn.as_mut().filter(|turn| turn.calls.is_empty()) else { return };
        let Some((first, calls)) = turn.step.take() else { return };
        // A guest's model calls are not recorded one by one, so its steps are counted here.
        self.state.steps += u64::from(self.handover.has_output);
        let label = if calls > 1 { format!("{first} (and {} more)", calls - 1) } else { first };
        self.begin_checkpoint(CheckpointKind::Step, label);
    }

    /// Gives every open call its one result, when the harness cannot.
    pub(super) fn answer_calls(&mut self, running: RunningCall, because: &str) {
        for call in self.open_calls().to_vec() {
            let id = self.id_of(&call).to_owned();
            let result = match (call.state, &running) {
                (CallState::Running, RunningCall::Finished(result)) => result.clone(),
                (CallState::Running, RunningCall::Unknown) | (CallState::RunningInGuest, _) => {
                    ToolResult::outcome_unknown(because)
                }
                (CallState::Running, RunningCall::NeverStarted) | (CallState::Queued, _) => {
                    ToolResult::never_started(because)
                }
            };
            match call.state {
                CallState::RunningInGuest => self.show_result(&id, &result),
                _ => drop(self.record(&Record::Result { id, result })),
            }
        }
    }

    /// Release 0.1.0 kept no list of a turn's open calls, so they are found in its rows.
    pub(super) fn find_calls_of_first_release(&mut self) {
        let Some(turn) = self.state.turn.as_mut().filter(|turn| turn.calls.is_empty()) else { return };
        let state = if turn.side_by_side { CallState::RunningInGuest } else { CallState::Queued };
        let mut rows = std::mem::take(&mut turn.unsettled);
        rows.extend(turn.row.filter(|row| !rows.contains(row)));
        for row in rows {
            for part in 0..self.row(row).parts.len() {
                if matches!(&self.row(row).parts[part], Part::Tool(call) if call.state == ToolState::InputAvailable) {
                    self.open_call(row, part, state);
                }
            }
        }
    }
}
