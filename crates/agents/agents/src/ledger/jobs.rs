//! Shows the result of a background job when it ends, during a turn or after it.

use towline_harness::{EndedJob, Record};

use super::Ledger;
use super::checkpoints::label;

/// How much of the end of its output is shown. The model can have all of it.
const TAIL_LINES: usize = 20;
const TAIL_BYTES: usize = 4 << 10;

fn describe(EndedJob { id, command, result }: &EndedJob) -> String {
    let how = result.exit_code.map_or_else(|| "has ended".into(), |code| format!("has ended with exit code {code}"));
    let output = result.text.trim_end();
    let by_lines = output.rmatch_indices('\n').nth(TAIL_LINES - 1).map_or(0, |(at, _)| at + 1);
    let start = by_lines.max(output.ceil_char_boundary(output.len().saturating_sub(TAIL_BYTES)));
    let cut = if start > 0 { "[…]\n" } else { "" };
    format!("Job {id} {how}: {}\n{cut}{}", label(command), &output[start..]).trim_end().into()
}

impl Ledger {
    pub fn job_ended(&mut self, job: &EndedJob) {
        match &mut self.state.turn {
            Some(turn) => turn.ended_jobs.push(describe(job)),
            None => self.record_late(&[Record::Notice { kind: "job", message: describe(job) }]),
        }
        self.show_ended_jobs();
    }

    /// Not while a reply streams, since all that follows its first part is then replaced.
    pub(super) fn show_ended_jobs(&mut self) {
        let turn = self.state.turn.as_mut().filter(|turn| turn.attempt_from.is_none());
        for message in turn.map(|turn| std::mem::take(&mut turn.ended_jobs)).unwrap_or_default() {
            self.notice("job", message);
        }
    }
}
