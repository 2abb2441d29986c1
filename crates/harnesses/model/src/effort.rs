//! Finds the nearest effort that a model accepts.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Effort;

/// Assumed of a model whose efforts are unknown.
const USUAL_LEVELS: [Level; 4] = [Level::None, Level::Low, Level::Medium, Level::High];

/// An effort as providers name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Level {
    None,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

impl Level {
    /// The least of `accepted` that is enough, or else the most. `None` for a model that does not reason.
    pub fn nearest(effort: Effort, accepted: Option<&[Self]>) -> Option<Self> {
        let accepted = accepted.unwrap_or(&USUAL_LEVELS).iter().copied();
        accepted.clone().filter(|level| *level >= effort.into()).min().or(accepted.max())
    }
}

impl From<Effort> for Level {
    fn from(effort: Effort) -> Self {
        match effort {
            Effort::None => Self::None,
            Effort::Low => Self::Low,
            Effort::Medium => Self::Medium,
            Effort::High => Self::High,
            Effort::Max => Self::Max,
        }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
