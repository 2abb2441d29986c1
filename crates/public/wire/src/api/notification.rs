//! What a webhook and the `notify` command are told when a turn ends.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AccountId, Agent, TurnFailure, TurnId};

/// It has the shape that the Standard Webhooks specification recommends.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Notification {
    #[serde(rename = "type")]
    pub kind: NotificationKind,
    /// When the turn ended, as in RFC 3339.
    pub timestamp: String,
    pub data: NotificationData,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum NotificationKind {
    #[serde(rename = "turn.completed")]
    Completed,
    #[serde(rename = "turn.failed")]
    Failed,
    #[serde(rename = "turn.cancelled")]
    Cancelled,
    /// The turn has ended with the agent's `question`.
    #[serde(rename = "question.asked")]
    Question,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NotificationData {
    pub account: AccountId,
    /// As it was just then. It is `running` if a message waited for its turn.
    pub agent: Agent,
    /// Left out if the agent's first start failed or was stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn_id: Option<TurnId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<TurnFailure>,
}
