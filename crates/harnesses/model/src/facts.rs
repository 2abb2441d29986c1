//! What is known of a model.

use crate::{Effort, ModelId, Providers};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Facts {
    /// How many tokens of input it takes. `None` for a model that is not in the table, as those on local servers are not.
    pub context_tokens: Option<u64>,
    /// `None` if that is unknown.
    pub sees_pictures: Option<bool>,
    /// Whether it is trained on the tool `apply_patch`.
    pub prefers_patches: bool,
    pub has_price: bool,
}

impl Providers {
    pub fn facts(&self, model: &ModelId) -> Facts {
        Facts {
            context_tokens: model.known_context_tokens(),
            sees_pictures: None,
            prefers_patches: false,
            has_price: false,
        }
    }

    /// For the user, if the model cannot be given this effort: what it gets instead.
    pub fn effort_remark(&self, _model: &ModelId, _effort: Effort) -> Option<String> {
        None
    }
}
