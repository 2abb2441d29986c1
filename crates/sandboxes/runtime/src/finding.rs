//! What `towline doctor` reports.

/// One line of `towline doctor`.
#[derive(Clone, Debug)]
pub struct Finding {
    pub topic: &'static str,
    pub verdict: Verdict,
    pub detail: String,
    /// What to do about it. It may have several lines.
    pub remedy: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Good,
    /// Sandboxes work, with a softer guarantee.
    Weaker,
    /// Sandboxes do not work.
    Broken,
}

impl Finding {
    pub fn new(topic: &'static str, verdict: Verdict, detail: impl ToString) -> Finding {
        Finding { topic, verdict, detail: detail.to_string(), remedy: None }
    }

    pub fn remedy(self, remedy: impl Into<String>) -> Finding {
        Finding { remedy: Some(remedy.into()), ..self }
    }
}
