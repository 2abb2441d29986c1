//! Drives one live sandbox's tracker: records its files as versions, and restores them.

mod capture;
mod restore;
mod slots;
mod watches;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::Mutex;
use towline_link::snapshot::{Change, LISTING_BYTES_MAX, STALE, listed_bytes};
use towline_link::{Link, LinkError};
use towline_wire::Failure;
use towline_wire::api::AccountId;

use self::slots::Slots;
use self::watches::Watches;
use crate::{Error, Stored, Version, VersionWriter, Versions};

/// A capture whose changed files hold more than this leaves out those in folders that git ignores.
pub const LEAVE_OUT_OVER_BYTES: u64 = 1 << 30;
/// How often a capture or a restore starts, if the tracker's index or the stored content changes beneath it.
const ATTEMPTS_MAX: usize = 3;

/// Which files a capture reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    Changed,
    /// After a power cut, when a file can have lost its content and kept its change time.
    Everything,
}

/// What a sandbox was started with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Root {
    Fresh,
    Kept,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Restored {
    /// With the latest version of the workspace that was restored from.
    Done(Version),
    /// The version has a file of the image that this root has changed or lost. Nothing was done: start the sandbox
    /// with fresh files, and restore there.
    NeedsFreshRoot,
}

/// Its methods take turns, and each finishes even if its caller is dropped.
#[derive(Clone)]
pub struct Recorder {
    state: Arc<Mutex<State>>,
    /// Also in the state, which a capture may hold for long.
    fence: Arc<AtomicU64>,
}

struct State {
    versions: Versions,
    account: AccountId,
    workspace: String,
    fence: Arc<AtomicU64>,
    link: Link,
    disk_bytes: u64,
    leave_out_over_bytes: u64,
    watches: Watches,
    /// A tracker that is loaded anew knows of none, and fills them again from the first.
    slots: Slots,
    /// What the tracker's index is known to be. A call takes it, and puts it back once its version is committed.
    index: Option<Index>,
}

#[derive(Clone, Copy)]
struct Index {
    token: u64,
    version: Version,
    /// At least the sum of [`listed_bytes`] over the version.
    listed_bytes: u64,
}

type Listing = BTreeMap<Vec<u8>, Stored>;

impl Versions {
    /// One for each live sandbox. It keeps the link open.
    pub fn recorder(&self, account: AccountId, workspace: &str, fence: u64, link: Link, disk_bytes: u64) -> Recorder {
        let fence = Arc::new(AtomicU64::new(fence));
        let state = State {
            versions: self.clone(),
            account,
            workspace: workspace.into(),
            fence: fence.clone(),
            link,
            disk_bytes,
            leave_out_over_bytes: LEAVE_OUT_OVER_BYTES,
            watches: Watches::new(),
            slots: Slots::default(),
            index: None,
        };
        Recorder { state: Arc::new(Mutex::new(state)), fence }
    }
}

impl Recorder {
    pub fn fence(&self) -> u64 {
        self.fence.load(Ordering::Relaxed)
    }

    /// For an owner that has raised the agent's fence itself, and kept the sandbox.
    pub fn raise_fence(&self, fence: u64) {
        self.fence.fetch_max(fence, Ordering::Relaxed);
    }

    /// Gives the latest version. If nothing has changed, nothing is written.
    pub async fn capture(&self, reading: Reading) -> Result<Version, Error> {
        let mut state = self.state.clone().lock_owned().await;
        to_the_end(async move {
            for _ in 1..ATTEMPTS_MAX {
                match state.capture(reading).await {
                    Err(error) if is_stale(&error) => {}
                    captured => return captured,
                }
            }
            state.capture(reading).await
        })
        .await
    }

    /// Makes the root equal to `version` of the workspace `from`, whatever it holds now. No process may be running.
    ///
    /// If `from` is the recorder's own, the result is appended to its log. If it is another of the account's, no log
    /// changes.
    pub async fn restore(&self, from: &str, version: Version, root: Root) -> Result<Restored, Error> {
        let mut state = self.state.clone().lock_owned().await;
        let from = from.to_owned();
        to_the_end(async move {
            for _ in 1..ATTEMPTS_MAX {
                match state.restore(&from, version, root).await {
                    Err(error) if is_stale(&error) => {}
                    restored => return restored,
                }
            }
            state.restore(&from, version, root).await
        })
        .await
    }

    /// Lowers the number of inotify watches that the sandbox is granted. With too few, each capture walks the root.
    pub async fn limit_watches(&self, watches_max: u32) {
        self.state.lock().await.watches.limit = watches_max;
    }

    /// Replaces [`LEAVE_OUT_OVER_BYTES`].
    pub async fn leave_out_over(&self, bytes: u64) {
        self.state.lock().await.leave_out_over_bytes = bytes;
    }
}

impl State {
    fn writer(&self) -> VersionWriter {
        self.versions.writer(self.account, &self.workspace, self.fence.load(Ordering::Relaxed))
    }

    async fn latest(&self, workspace: &str) -> Result<Version, Error> {
        Ok(self.versions.record(workspace).await?.map_or(0, |record| record.latest))
    }

    /// The tracker's index, if it is at `version`. One that may have grown too large is counted again by a new load.
    fn take_index(&mut self, version: Version) -> Option<Index> {
        self.index.take().filter(|index| index.version == version && index.listed_bytes <= 2 * LISTING_BYTES_MAX)
    }

    async fn load_index(&self, workspace: &str, version: Version) -> Result<(Index, Listing), Error> {
        let listing = match version {
            0 => Listing::new(),
            _ => self.versions.listing(self.account, workspace, version, |_| true).await?,
        };
        let listed_bytes = listing.iter().map(|(path, stored)| listed_bytes(path, Some(&stored.entry))).sum();
        if listed_bytes > LISTING_BYTES_MAX {
            let error = format!("the list of the sandbox's files is over {} MiB", LISTING_BYTES_MAX >> 20);
            return Err(LinkError::from(Failure::new("limit", error)).into());
        }
        let token = RandomState::new().hash_one(version);
        self.link.load_index(token, listing.iter().map(to_change)).await?;
        Ok((Index { token, version, listed_bytes }, listing))
    }
}

fn to_change((path, stored): (&Vec<u8>, &Stored)) -> Change {
    Change { path: path.clone(), entry: Some(stored.entry.clone()) }
}

fn is_stale(error: &Error) -> bool {
    match error {
        Error::Link(LinkError::Refused(failure)) => failure.kind().as_deref() == Some(STALE),
        error => matches!(error, Error::Stale),
    }
}

async fn to_the_end<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    match tokio::spawn(work).await {
        Ok(done) => done,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        Err(_) => Err(LinkError::lost("the server is stopping").into()),
    }
}
