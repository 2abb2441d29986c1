//! The caller's MCP servers and vault, as a container and the built-in agent reach them.
//!
//! Every request becomes one server channel. This knows nothing of scopes or sandboxes, and trusts neither side.

mod caller;
mod cancellation;
mod endpoint;
mod handshake;
mod limiter;
mod notifications;
mod rpc;
mod schema;
mod stateless;
mod tools;
mod vault;

use std::sync::Arc;

use axum::Router;
use axum::routing::post;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use towline_wire::channel::ServerChannel;

pub use tools::{Called, Tool};

/// One server channel's responses, whole and in order. It ends at the channel's finish, and with none at all the
/// request was not served. Dropping it abandons the channel, which cancels an MCP request.
pub type Responses = BoxStream<'static, Bytes>;

/// Clones share their limits, so a container should have one.
#[derive(Clone)]
pub struct Relay {
    ask: Arc<dyn Fn(ServerChannel) -> Responses + Send + Sync>,
    limiter: limiter::Limiter,
    in_flight: cancellation::InFlight,
}

impl Relay {
    pub fn new(ask: impl Fn(ServerChannel) -> Responses + Send + Sync + 'static) -> Relay {
        Relay { ask: Arc::new(ask), limiter: limiter::Limiter::new(), in_flight: Default::default() }
    }

    /// `/mcp` and `/vault/*`, with no fallback.
    pub fn router(&self) -> Router {
        let mcp = post(endpoint::post).get(endpoint::get);
        let router = Router::new().route("/mcp", mcp.clone()).route("/mcp/", mcp);
        router.merge(vault::routes()).with_state(self.clone())
    }
}
