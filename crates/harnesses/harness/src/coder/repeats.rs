//! Notices a model that makes the same failing call again and again, alone or in a cycle of calls. No I/O.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;
use towline_model::ToolCall;
use towline_wire::api::{FailureReason, TurnFailure};

use crate::ToolResult;

/// In how many steps a call must fail alike for the model to be told, and for the turn to fail.
const WARN_AT_STEPS: u32 = 3;
const FAIL_AT_STEPS: u32 = 10;

/// Past this many different calls, the older ones are forgotten.
const REMEMBERED_CALLS_MAX: usize = 16 << 10;

/// A call is known by a hash of its tool, its arguments and its result, so one whose result changes is no repeat.
#[derive(Default)]
pub(super) struct Repeats {
    seen: HashSet<u64>,
    /// In how many steps each call has failed, since something last happened that could have mended it.
    failures: HashMap<u64, u32>,
    /// The calls that have failed in this step, and their tools.
    in_step: HashMap<u64, String>,
}

impl Repeats {
    pub fn observe(&mut self, call: &ToolCall, result: &ToolResult) {
        if self.seen.len() == REMEMBERED_CALLS_MAX {
            *self = Self::default();
        }
        let signature = signature(call, result);
        let is_new = self.seen.insert(signature);
        let may_have_changed_things = match call.name.as_str() {
            "read_file" | "grep" | "glob" | "plan" | "ask" => false,
            "edit_file" | "apply_patch" => !result.is_error,
            "write_file" => is_new && !result.is_error,
            _ => is_new,
        };
        if may_have_changed_things {
            // Each failure so far counts once, so that a cycle's first round is not lost to the calls that follow it.
            self.failures.values_mut().for_each(|steps| *steps = 1);
        }
        if result.is_error || result.exit_code.is_some_and(|code| code != 0) {
            self.in_step.insert(signature, call.name.clone());
        }
    }

    /// Gives a warning for the model, if one is due.
    pub fn end_step(&mut self) -> Result<Option<String>, TurnFailure> {
        let counted = self.in_step.drain().map(|(signature, tool)| {
            let steps = self.failures.entry(signature).or_default();
            *steps += 1;
            (*steps, tool)
        });
        match counted.max() {
            Some((steps @ FAIL_AT_STEPS.., tool)) => Err(FailureReason::Model.because(format!(
                "the model is stuck: it has made the same {tool:.64} call {steps} times, and each failed in the same \
                 way; send a message that tells it how to go on"
            ))),
            Some((steps @ WARN_AT_STEPS.., tool)) => Ok(Some(format!(
                "You have made the same {tool:.64} call {steps} times, and each failed in the same way. Do not repeat \
                 it: find the cause, try another way, or tell the user what stops you. To wait for something, loop \
                 within one command. At {FAIL_AT_STEPS} times the turn fails."
            ))),
            _ => Ok(None),
        }
    }
}

fn signature(call: &ToolCall, result: &ToolResult) -> u64 {
    let mut hasher = DefaultHasher::new();
    // The spacing and the order of the arguments make no difference.
    match serde_json::from_str::<Value>(&call.arguments) {
        Ok(arguments) => arguments.hash(&mut hasher),
        Err(_) => call.arguments.hash(&mut hasher),
    }
    (&call.name, result.exit_code).hash(&mut hasher);
    // The file that has a long output whole gets a new name each time.
    result.text.lines().filter(|line| !line.starts_with("[… output cut here")).for_each(|line| line.hash(&mut hasher));
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs `cycle` 20 times, a call to a step. A call is its tool, arguments and result, and `#` in them is the round.
    /// Gives the rounds of the first warning and of the failure.
    fn rounds(cycle: &[(&str, &str, &str)]) -> (Option<u32>, Option<u32>) {
        let mut repeats = Repeats::default();
        let mut warned = None;
        for round in 1..=20 {
            for (name, arguments, text) in cycle {
                let numbered = |text: &str| text.replace('#', &round.to_string());
                let call = ToolCall { id: round.to_string(), name: (*name).into(), arguments: numbered(arguments) };
                let result = ToolResult { text: numbered(text), is_error: *text != "ok", ..ToolResult::default() };
                repeats.observe(&call, &result);
                match repeats.end_step() {
                    Ok(warning) => warned = warned.or(warning.map(|_| round)),
                    Err(_) => return (warned, Some(round)),
                }
            }
        }
        (warned, None)
    }

    #[test]
    fn a_failing_call_is_caught_alone_between_reads_and_in_a_cycle() {
        let edit = ("edit_file", "a", "no match");
        assert_eq!(rounds(&[edit]), (Some(3), Some(10)));
        assert_eq!(rounds(&[edit, ("plan", "#", "ok")]), (Some(3), Some(10)));
        assert_eq!(rounds(&[("bash", "a", "no\n[… output cut here: #.log …]\nno")]), (Some(3), Some(10)));
        assert_eq!(rounds(&[edit, ("read_file", "#", "ok")]), (Some(3), Some(10)));
        assert_eq!(rounds(&[("bash", "a", "no"), ("bash", "b", "no"), ("bash", "ls", "ok")]), (Some(3), Some(10)));
    }

    #[test]
    fn a_test_between_edits_a_poll_that_changes_and_a_success_are_left_alone() {
        let test = ("bash", "make", "failed");
        for cycle in [
            &[test, ("edit_file", "a", "ok")][..],
            &[test, ("apply_patch", "a", "ok")],
            &[test, ("write_file", "#", "ok")],
            &[test, ("bash", "sed -i #", "ok")],
            &[("bash", "poll", "# left")],
            &[("bash", "sleep 1", "ok")],
        ] {
            assert_eq!(rounds(cycle), (None, None), "{cycle:?}");
        }
    }
}
