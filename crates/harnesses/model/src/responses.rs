//! The Responses API, with nothing stored at the provider.
//!
//! A reasoning part's `replay` is `{"item":any}`, the reasoning item as it goes back. Or it is `{"phase":str}`, which
//! belongs to the text part after it.

mod item;
mod request;
mod stream;
mod tools;

pub(crate) use request::body;
pub(crate) use stream::Parser;
