//! A turn's budget in money.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_wire::api::{FailureReason, TurnFailure};

/// An amount of US dollars above 0.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
#[schemars(inline)]
pub struct Dollars(f64);

impl TryFrom<f64> for Dollars {
    type Error = &'static str;

    fn try_from(dollars: f64) -> Result<Self, Self::Error> {
        if dollars > 0.0 { Ok(Self(dollars)) } else { Err("expected a number of US dollars above 0") }
    }
}

impl Dollars {
    /// Fails once `nanodollars` have used this budget up.
    pub(crate) fn check(self, nanodollars: u64) -> Result<(), TurnFailure> {
        let cause = || format!("the turn has used its budget of ${} (max_cost): send a message to go on", self.0);
        if nanodollars as f64 / 1e9 < self.0 { Ok(()) } else { Err(FailureReason::Budget.because(cause())) }
    }
}
