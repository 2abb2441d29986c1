//! Model providers behind one stream type.
//!
//! [`Providers::choose`] settles on a model, [`Models::call`] asks it once, and the [`Call`] yields [`Event`]s until
//! the whole [`Reply`] or a [`ModelError`]. Retries, summaries and tools are the caller's.

mod anthropic;
mod backoff;
mod call;
mod clients;
mod content;
mod context_window;
mod conversation;
mod counts;
mod credentials;
mod decoder;
mod effort;
mod endpoint;
mod error;
mod estimate;
mod facts;
mod failure;
mod fallback;
mod finish;
#[cfg(fuzzing)]
pub mod fuzzing;
mod id;
mod named;
mod openai;
mod plan;
mod price;
mod progress;
mod providers;
mod relay;
mod responses;
mod table;
mod target;

pub use backoff::Backoff;
pub use call::Call;
pub use clients::Models;
pub use conversation::{Block, Effort, Event, Message, Part, Picture, Reply, Request, ToolCall, ToolSpec, Usage};
pub use credentials::{BEARER, CLAUDE_SUBSCRIPTION_PREFIX};
pub use endpoint::{Api, Format};
pub use error::{ChoiceError, ModelError};
pub use facts::{Facts, Reasoning};
pub use finish::Finish;
pub use id::ModelId;
pub use named::NamedProvider;
pub use plan::{AccessTokens, PLAN_USAGE_URL, Plan};
pub use providers::Providers;
pub use relay::{Cost, Relayed, RelayedBody};
pub use table::{AddedModels, AddedModelsError};
