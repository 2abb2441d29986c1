//! Serves the channel protocol at `/provider`, the HTTP API under `/api` and the console at `/`, on one port. Knows no
//! SQL and no engine.

mod api;
mod backlog;
mod console;
mod forward;
mod health;
mod listener;
mod peer;
mod provider;
mod refused;

pub use api::openapi;
pub use listener::Server;
pub use peer::peer_uid;
