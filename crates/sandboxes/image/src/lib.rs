//! Pulls and imports images, and keeps their layers unpacked for sandboxes' roots.
//!
//! Registries and archives are hostile. Nothing here knows of accounts, or starts a sandbox.

mod blob;
mod budget;
mod catalog;
mod describe;
mod digest;
mod error;
mod image;
mod images;
mod import;
mod layer;
mod login;
mod manifest;
mod name;
mod pull;
mod registry;
mod retry;
mod session;
mod stream;
mod tap;
mod unpack;

pub use describe::{Description, describe};
pub use error::Error;
pub use image::Image;
pub use images::Images;
pub use pull::Progress;

/// How a pull reaches a registry, and what it may bring.
pub struct Access {
    /// The URL of an HTTP proxy for every request of the pull, loopback included. It may hold a user and a password.
    pub proxy: Option<String>,
    /// Whether the pull is for the server's user. It may then use Docker's stored logins, and any layer that is here.
    pub stored_logins: bool,
    /// The most that the image may unpack to.
    pub bytes_max: u64,
}

type Result<T> = std::result::Result<T, Error>;

/// Ignores poisoning: no data here is left half-changed by a panic.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| Error::Unavailable(cause.to_string()))?
}
