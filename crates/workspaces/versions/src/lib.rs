//! The versions of a workspace's files.
//!
//! A workspace has a linear log of versions. Each lists the paths that changed since the one before it. Files' contents
//! are in `towline_content`.

mod brought;
mod log;
mod loose_files;
mod manifest;
mod prepared;
mod read;
mod recorder;
mod thin;
mod upload;
pub mod work;

pub use log::{Difference, VersionWriter};
pub use recorder::{LEAVE_OUT_OVER_BYTES, Reading, Recorder, Restored, Root};
pub use towline_content::{Content, ContentId, Piece, Pieces, Reader};
use towline_link::snapshot::Entry;
use towline_store::Store;
pub use towline_store::{Mark, Tally, WorkspaceRecord};
use towline_wire::api::{AccountId, Refusal, Slug};
pub use upload::{Merge, Upload};

/// Counts from 1. Version 0 has no files.
pub type Version = u64;

/// The versions that an agent's work is counted from, once a sync has given it newer files.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Synced {
    /// The user's tree alone. It takes the place of [`WorkspaceRecord::unpacked`].
    pub unpacked: Version,
    /// With what the set-up command made. It takes the place of [`WorkspaceRecord::base`].
    pub base: Version,
}

/// What a version holds for one path.
#[derive(Debug, Clone, PartialEq)]
pub struct Stored {
    pub entry: Entry,
    /// `ContentId::None` for all but written files.
    pub content: ContentId,
}

#[derive(Clone)]
pub struct Versions {
    store: Store,
    content: Content,
}

impl Versions {
    pub fn new(store: Store, content: Content) -> Self {
        Self { store, content }
    }

    /// `None` if the workspace has neither a version nor a mark, or has been removed.
    pub async fn record(&self, workspace: &str) -> Result<Option<WorkspaceRecord>> {
        Ok(self.store.workspace(workspace).await?)
    }

    /// Makes the workspace's record if it has none.
    pub async fn mark(&self, account: AccountId, workspace: &str, mark: Mark) -> Result<()> {
        Ok(self.store.mark_workspace(account, workspace, mark).await??)
    }

    pub fn reader(&self, account: AccountId) -> Reader {
        self.content.reader(account)
    }

    /// The sum of what `VersionWriter::set_tally` was given for these versions.
    pub async fn tally(&self, workspace: &str, after: Version, up_to: Version) -> Result<Tally> {
        Ok(self.store.tally(workspace, after, up_to).await?)
    }

    /// The compressed size of what the versions after the base have added and still use. It reads a row for each.
    pub async fn stored_bytes(&self, workspace: &str) -> Result<u64> {
        Ok(self.store.stored_bytes(workspace).await?)
    }

    /// Deletes the log, and frees the contents that only it used. The id cannot be used again.
    ///
    /// With an account, another account's workspace is left alone.
    pub async fn remove(&self, account: Option<AccountId>, workspace: &str) -> Result<()> {
        if let Some(account) = self.store.remove_workspace(account, workspace).await? {
            // Repacking takes room, and erasing is how a full disk is mended. A sweep finishes the work.
            if let Err(error) = self.content.collect(account, towline_content::Collect::Everything).await {
                tracing::warn!("cannot yet free all of an erased workspace's checkpoint data: {error}");
            }
        }
        Ok(())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Capturing again mends it.
    #[error("stored files that the checkpoint relied on were freed while it was being made")]
    Stale,
    /// The version that a writer was to follow is no longer the latest.
    #[error("the workspace gained another version while this one was being made")]
    Conflict,
    #[error("the agent has passed to another replica")]
    Fenced,
    /// Also for a workspace of another account.
    #[error("the workspace has been erased")]
    Removed,
    #[error("those files are no longer stored: the checkpoint has been thinned, or its agent erased")]
    NoVersion,
    #[error("the list of a checkpoint's files cannot be read: {0}")]
    Unreadable(String),
    /// A diff passes one of its limits. Asking again would not help.
    #[error("{0}")]
    TooLarge(String),
    /// The paths that a diff was limited to cannot be used.
    #[error("{0}")]
    BadPaths(String),
    #[error("cannot take the archive: {0}")]
    BadArchive(String),
    /// What a sandbox gave contradicts itself.
    #[error("{0}")]
    Damaged(String),
    /// The sandbox has refused, broken a limit, or ended.
    #[error(transparent)]
    Link(#[from] towline_link::LinkError),
    #[error(transparent)]
    Content(towline_content::Error),
    #[error(transparent)]
    Store(#[from] towline_store::Error),
}

type Result<T> = std::result::Result<T, Error>;

impl From<towline_content::Error> for Error {
    fn from(error: towline_content::Error) -> Self {
        match error {
            towline_content::Error::Store(error) => Self::Store(error),
            other => Self::Content(other),
        }
    }
}

impl From<towline_store::Rejected> for Error {
    fn from(rejected: towline_store::Rejected) -> Self {
        use towline_store::Rejected;
        match rejected {
            Rejected::Stale => Self::Stale,
            Rejected::Conflict => Self::Conflict,
            Rejected::Fenced => Self::Fenced,
            Rejected::Removed => Self::Removed,
            Rejected::NoVersion => Self::NoVersion,
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Removed | Error::NoVersion => Slug::NotFound.because(error),
            Error::TooLarge(_) | Error::BadPaths(_) | Error::BadArchive(_) => Slug::InvalidRequest.because(error),
            _ => Slug::Unavailable.because(error),
        }
    }
}
