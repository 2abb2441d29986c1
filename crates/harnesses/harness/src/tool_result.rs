//! The result of a tool call, and what the model is told of a call that did not finish.

use towline_link::{End, LinkError, Outcome};
use towline_model::Picture;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ToolResult {
    pub text: String,
    /// Of a command that ran to its end. One that is not 0 is no error of the tool.
    pub exit_code: Option<i32>,
    pub is_error: bool,
    pub milliseconds: u64,
    /// Shown to the model after the text.
    pub pictures: Vec<Picture>,
}

impl ToolResult {
    pub(crate) fn done(text: String) -> Self {
        Self { text, ..Self::default() }
    }

    pub(crate) fn error(text: impl Into<String>) -> Self {
        Self { text: text.into(), is_error: true, ..Self::default() }
    }

    pub fn never_started(because: &str) -> Self {
        Self::error(format!("This call was never started: {because}."))
    }

    pub fn outcome_unknown(because: &str) -> Self {
        Self::error(format!("This call's outcome is unknown: {because}. Check what it did before you repeat it."))
    }

    pub(crate) fn interrupted(output: &str) -> Self {
        Self::error(with_remark(output, "interrupted before it finished"))
    }

    pub(crate) fn for_model(&self) -> String {
        match self.exit_code {
            None | Some(0) if self.text.is_empty() => "[no output]".into(),
            None | Some(0) => self.text.clone(),
            Some(code) => with_remark(&self.text, &format!("exit code {code}")),
        }
    }
}

pub(crate) fn with_remark(output: &str, remark: &str) -> String {
    let separator = if output.is_empty() || output.ends_with('\n') { "" } else { "\n" };
    format!("{output}{separator}[{remark}]")
}

impl From<Outcome> for ToolResult {
    fn from(Outcome { end, output }: Outcome) -> Self {
        let remark = match end {
            End::Exited(code) => return Self { exit_code: Some(code), ..Self::done(output) },
            End::Signalled(signal) => {
                return Self { exit_code: Some(signal.saturating_add(128)), ..Self::done(output) };
            }
            End::TimedOut => "timed out, and was ended with all that it started",
            End::Killed => "ended before it finished",
            End::OutOfMemory => "killed for passing the sandbox's memory limit",
            End::OutOfDisk => "ended for passing the sandbox's disk limit; its files are kept, so remove some",
        };
        Self::error(with_remark(&output, remark))
    }
}

impl From<LinkError> for ToolResult {
    fn from(error: LinkError) -> Self {
        match error {
            LinkError::Refused(failure) => Self::error(failure.to_string()),
            LinkError::Lost(_) => Self::outcome_unknown("the sandbox died while it ran"),
        }
    }
}
