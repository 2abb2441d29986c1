//! A client for both of Towline's APIs.
//!
//! A [`Client`] speaks the HTTP API, whose agents outlive their callers. [`Client::connect`] opens the channel
//! protocol, where a [`Container`] lasts as long as its handle. Everything needs a Tokio runtime.
//!
//! ```no_run
//! use towline_client::Client;
//! use towline_client::wire::api::{Delivery, Message, Start};
//!
//! # async fn example() -> towline_client::Result<()> {
//! let client = Client::new("https://towline.example.com", "TOKEN")?;
//! let agent = client.start(&Start::new("Write a CSV parser.")).await?;
//! client.send(agent.id, &Message::new("In Rust.", Delivery::Steer)).await?;
//! # Ok(())
//! # }
//! ```

mod accounts;
mod agents;
mod attachments;
mod bisect;
mod chatgpt;
mod checkpoints;
mod client;
mod disk;
mod error;
mod events;
mod images;
mod inside;
mod listing;
mod orphans;
mod provider;
mod sse;
mod transcript;
mod work;

pub use bisect::{Bisection, Trial};
pub use checkpoints::Undone;
pub use client::Client;
pub use error::{Error, Result};
pub use events::{Event, Events};
pub use listing::{AccountEvent, Listing};
pub use provider::{Connection, Container, Controller, Input, Process, Tunnel};
pub use towline_wire as wire;
pub use transcript::Transcript;

/// What arrives piece by piece. Nothing follows an error.
pub type Streamed<T> = futures_util::stream::BoxStream<'static, Result<T>>;
