//! Chat Completions, as OpenAI and its many imitators speak it.
//!
//! A reasoning part's `replay` is `{"field"?:str,"details"?:[any]}`: the member that its text came in, and the
//! `reasoning_details`. Or it is `{"tool_call":id,"extra_content":any}`, which holds Gemini's thought signature.

mod calls;
mod capabilities;
mod reasoning;
mod request;
mod stream;

pub(crate) use capabilities::{DEFAULT_MODEL, Gpt};
pub(crate) use request::body;
pub(crate) use stream::Parser;
