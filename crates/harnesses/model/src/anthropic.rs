//! The Messages API.
//!
//! A reasoning part's `replay` is `{"signature":str}` for a thinking block, and `{"redacted":str}` for a redacted one.
//! A progress update is `{"signature":str,"update":str}`, and the text part after it has the same words for the user.

mod request;
mod stream;
mod thinking;

pub(crate) use request::body;
pub(crate) use stream::Parser;
pub(crate) use thinking::{budget_tokens, headers, is_adaptive, shows_updates};

/// The model that Anthropic recommends for long coding tasks.
pub(crate) const DEFAULT_MODEL: &str = "claude-opus-5-6";
