//! Durable agents: their inboxes, turns, histories and recovery. [`Host`] opens a data folder, and has one service for
//! each family of requests. Nothing here knows a route under `/api`, or a frame.

mod account_feed;
mod actor;
mod agent_spec;
mod attachments;
mod checkpoint_lookup;
mod feed;
mod harness_config;
mod host;
mod installed;
mod launcher;
mod ledger;
mod listeners;
mod metrics;
mod notifier;
mod requests;
mod search;
mod thinning;
mod variables;
mod work_count;

pub use account_feed::AccountEvent;
pub use feed::Event;
pub use host::Host;
pub use requests::{Joined, ListQuery};
