//! Pulls and imports images, and keeps their layers unpacked for sandboxes to lie over.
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
pub use pull::{Access, Progress};

type Result<T> = std::result::Result<T, Error>;

/// What the locks here guard is whole between any two statements.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| Error::Unavailable(cause.to_string()))?
}
