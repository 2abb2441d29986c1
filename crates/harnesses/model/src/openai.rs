//! Chat Completions, as OpenAI and its many imitators speak it.
//!
//! A reasoning part's `replay` is `{"field"?:str,"details"?:[any]}`: the member that its text came in, and the
//! `reasoning_details`. Or it is `{"tool_call":id,"extra_content":any}`, which holds Gemini's thought signature.

mod calls;
mod content;
mod reasoning;
mod request;
mod stream;

pub(crate) use request::body;
pub(crate) use stream::Parser;

/// The model that OpenAI recommends for demanding coding.
pub(crate) const DEFAULT_MODEL: &str = "gpt-6.3-astra";
/// The newest that takes tools in Chat Completions without having its reasoning turned off.
pub(crate) const DEFAULT_CHAT_MODEL: &str = "gpt-5.5";
