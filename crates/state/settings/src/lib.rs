//! What a server is configured by: its data folder, its settings file, and the variables that shells hand to it.

mod folder;
mod named_providers;
mod reserve;
mod settings;
pub mod shells;
mod webhook;

pub use folder::{DataFolder, OpenError};
pub use reserve::Reserve;
pub use settings::{LiveSettings, Settings};
pub use webhook::Webhook;
