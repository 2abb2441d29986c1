//! The Messages API.
//!
//! A reasoning part's `replay` is `{"signature":str}` for a thinking block, and `{"redacted":str}` for a redacted one.

mod capabilities;
mod request;
mod stream;

pub(crate) use capabilities::{Claude, DEFAULT_MODEL};
pub(crate) use request::{body, headers};
pub(crate) use stream::Parser;
