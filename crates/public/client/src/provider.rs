//! The channel protocol, on one WebSocket.
//!
//! One task owns the socket. Handles put frames in its `outbox`, and it sorts what arrives by the `routes` into one
//! `inbox` for each channel.

mod connection;
mod container;
mod exec;
mod handlers;
mod inbox;
mod outbox;
mod routes;
mod socket;
mod tunnel;
mod window;

pub use connection::Connection;
pub use container::Container;
pub use exec::{Controller, Process};
pub use tunnel::{Input, Tunnel};
