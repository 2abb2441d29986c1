//! Serves the channel protocol at `/provider` and the HTTP API under `/api`, on one port. Knows no SQL and no engine.

mod api;
mod listener;
mod provider;

pub use api::openapi;
pub use listener::Server;
