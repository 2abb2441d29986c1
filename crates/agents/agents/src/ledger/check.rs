//! What becomes of a turn once its check has run.

use towline_wire::api::FailureReason;

use super::{Ledger, RunningCall};

/// How often in one turn a failure goes back to the model.
const RETURNS_MAX: u32 = 3;

impl Ledger {
    /// `failure` says how the command ended, with the end of its output.
    pub fn checked(&mut self, command: &str, failure: Option<String>) {
        self.state.check_passed = Some(failure.is_none());
        let Some(failure) = failure else { return self.notice("check", format!("The check passed: {command}")) };
        let turn = self.turn();
        turn.failed_checks += 1;
        if turn.failed_checks > RETURNS_MAX {
            let cause = format!(
                "the check `{command}` still fails, after the model has had {RETURNS_MAX} more tries: it {failure}"
            );
            return self.fail(FailureReason::Other.because(cause), RunningCall::Unknown, false);
        }
        turn.answered = false;
        turn.note = Some(format!(
            "The work is not done: the user's check must pass, and it fails. Fix the cause, and do not weaken the check.\n\n\
             `{command}` {failure}"
        ));
        self.notice("check", format!("The check `{command}` {failure}"));
    }
}
