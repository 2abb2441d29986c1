//! Files' contents, compressed and stored once for each account.
//!
//! An **object** is up to a few hundred KiB of bytes, named by their BLAKE3 hash: a small file, a chunk of a large one, or
//! a list of chunks. Objects are stored in **packs**. The store has a row for each pack, and none for an object, so each
//! account in use has an index in memory. A version records which objects of which packs it uses, and the rest is freed.

mod bodies;
mod collect;
mod file;
mod index;
mod layout;
mod pack;
mod reader;
mod writer;

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub use collect::Collect;
pub use file::{ContentId, Piece};
pub use layout::Layout;
use parking_lot::Mutex;
pub use reader::{Pieces, Reader};
use serde::{Deserialize, Serialize};
use towline_store::Store;
use towline_wire::api::AccountId;
use uuid::Uuid;
pub use writer::Writer;

use crate::bodies::Bodies;
use crate::index::Index;

/// An index that has not been used for so long is dropped.
const INDEX_IDLE_MAX: Duration = Duration::from_secs(15 * 60);
const SWEEP_PERIOD: Duration = Duration::from_secs(3600);

/// The name of an object.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Hash([u8; 32]);

impl Hash {
    fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }
}

#[derive(Clone)]
pub struct Content(Arc<Inner>);

struct Inner {
    store: Store,
    bodies: Bodies,
    indexes: Mutex<HashMap<AccountId, Arc<Index>>>,
    /// The bodies that were found missing or damaged. Their objects are stored anew when they are next seen.
    damaged: Arc<Mutex<HashSet<Uuid>>>,
}

impl Content {
    /// New packs that are not small go to the bucket of `url` if there is one, or else into a shared store, or else into
    /// `folder`. It sweeps in the background, until it is dropped.
    pub async fn open(store: Store, folder: &Path, url: Option<&str>) -> Result<Self> {
        let text = |(name, value): (OsString, OsString)| Some((name.into_string().ok()?, value.into_string().ok()?));
        Self::open_with(store, folder, url, &Vec::from_iter(std::env::vars_os().filter_map(text))).await
    }

    /// Takes the bucket's `AWS_` settings from `variables`, and not from the environment.
    pub async fn open_with(
        store: Store,
        folder: &Path,
        url: Option<&str>,
        variables: &[(String, String)],
    ) -> Result<Self> {
        let bodies = Bodies::open(store.clone(), folder, url, variables).await?;
        let inner = Arc::new(Inner { store, bodies, indexes: Mutex::default(), damaged: Arc::default() });
        Self(inner.clone()).note_missing().await?;
        let weak = Arc::downgrade(&inner);
        tokio::spawn(async move {
            let mut swept_at: Option<tokio::time::Instant> = None;
            while let Some(content) = weak.upgrade().map(Self) {
                content
                    .0
                    .indexes
                    .lock()
                    .retain(|_, index| Arc::strong_count(index) > 1 || index.idle() < INDEX_IDLE_MAX);
                if swept_at.is_none_or(|at| at.elapsed() >= SWEEP_PERIOD) {
                    swept_at = Some(tokio::time::Instant::now());
                    if let Err(error) = content.sweep(SystemTime::now()).await {
                        tracing::warn!("cannot free unused checkpoint data: {error}");
                    }
                }
                drop(content);
                tokio::time::sleep(INDEX_IDLE_MAX / 3).await;
            }
        });
        Ok(Self(inner))
    }

    pub fn reader(&self, account: AccountId) -> Reader {
        Reader::new(self.clone(), self.index(account))
    }

    pub fn writer(&self, account: AccountId) -> Writer {
        Writer::new(self.clone(), self.index(account))
    }

    /// Catches up with what other replicas have stored and freed.
    pub async fn refresh(&self, account: AccountId) -> Result<()> {
        self.index(account).refresh().await
    }

    fn index(&self, account: AccountId) -> Arc<Index> {
        let new = || Arc::new(Index::new(self.0.store.clone(), account, self.0.damaged.clone()));
        let index = self.0.indexes.lock().entry(account).or_insert_with(new).clone();
        index.touch();
        index
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The account has no such object, or no longer.
    #[error("a file's content is not stored: its checkpoint has been thinned, or its agent erased")]
    Missing,
    #[error(
        "the checkpoint data in {place} is damaged ({cause}): restore it from a backup. New checkpoints do not need it"
    )]
    Damaged { place: String, cause: String },
    #[error("cannot {action} {place}: {cause}")]
    Storage { action: &'static str, place: String, cause: String },
    #[error("{0}")]
    Setting(String),
    #[error(transparent)]
    Store(#[from] towline_store::Error),
}

type Result<T> = std::result::Result<T, Error>;

/// Runs work that would hold up an async thread.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work).await).await
}

/// Passes a task's panic on. A task is cancelled only when the runtime shuts down, which ends its waiter too.
async fn joined<T>(outcome: std::result::Result<T, tokio::task::JoinError>) -> T {
    match outcome.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_)) => std::future::pending().await,
    }
}

fn unix_seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}
