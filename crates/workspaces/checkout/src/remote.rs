//! Clones a repository for the server, with none of the server's settings or credentials.

mod failure;
mod group;
mod progress;
mod transport;

use std::fmt;
use std::ops::RangeInclusive;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use crate::git::{Config, as_path};
use crate::scratch::Scratch;
use crate::{Checkout, Error, Submodule};
pub use failure::RemoteError;
pub use progress::Progress;
use transport::Transport;

/// How long a remote may take to say that it is there.
const CHECK_TIME_MAX: Duration = Duration::from_secs(30);

/// How long a whole clone may take.
const FETCH_TIME_MAX: Duration = Duration::from_secs(30 * 60);

/// The longest name of a branch or a tag.
const REFERENCE_BYTES_MAX: usize = 1024;

/// From git's shortest abbreviation to a whole SHA-256.
const COMMIT_ID_DIGITS: RangeInclusive<usize> = 4..=64;

/// A repository that the server fetches.
#[derive(Clone, Default)]
pub struct Remote {
    /// An http(s) URL or an absolute path.
    pub location: String,
    /// Sent as GitHub takes it: HTTP Basic, with the user `x-access-token`. No redirect is followed with it.
    pub token: Option<String>,
    /// The URL of an HTTP proxy that all traffic goes through, to loopback and after a redirect too.
    /// Without one, the server's own proxy variables apply to every host but loopback.
    pub proxy: Option<String>,
    pub progress: Arc<Progress>,
}

impl Remote {
    /// Whether the repository is there and may be read.
    pub async fn check(&self) -> Result<(), RemoteError> {
        within(CHECK_TIME_MAX, async {
            let transport = Transport::to(self).await?;
            transport.run(list(&transport, "HEAD")).await.map(drop)
        })
        .await
    }

    /// Clones at `reference` (a branch, a tag or a commit), or else at the default branch. A failure that may pass
    /// is tried again a few times.
    ///
    /// The clone is in a new folder under `scratch`, which is removed when the checkout or this future is dropped.
    /// Dropping the future kills git and its children, and so does the death of this process.
    pub async fn fetch(&self, reference: Option<&str>, scratch: &Path) -> Result<Checkout, RemoteError> {
        let transport = Transport::to(self).await?;
        let folder = Scratch::inside(scratch);
        let folder = folder.map_err(|cause| RemoteError::Unavailable(Error::scratch(scratch)(cause).to_string()))?;
        let root = folder.path().join("tree");
        self.progress.watch(&root);
        let cloning = Cloning { transport: &transport, root: &root };
        match reference.filter(|reference| *reference != "HEAD") {
            Some(reference) => {
                within(FETCH_TIME_MAX, cloning.at(reference)).await?;
                within(FETCH_TIME_MAX, cloning.add_default_branch()).await?;
            }
            None => within(FETCH_TIME_MAX, cloning.at_default_branch()).await?,
        }
        Ok(Checkout::at(root, Some(folder)))
    }

    /// Clones a submodule of a fetched tree into its folder, which is left empty after a failure.
    pub async fn fetch_submodule(&self, parent: &Checkout, submodule: &Submodule) -> Result<(), RemoteError> {
        let transport = Transport::to(self).await?;
        let root = parent.root().join(as_path(&submodule.prefix));
        if !root.canonicalize().is_ok_and(|real| real == root) {
            return Err(RemoteError::Denied("its folder is behind a link".into()));
        }
        self.progress.watch(&root);
        let cloning = Cloning { transport: &transport, root: &root };
        let cloned = within(FETCH_TIME_MAX, cloning.detached_at(&submodule.commit, true)).await;
        if cloned.is_err() && tokio::fs::remove_dir_all(&root).await.is_ok() {
            tokio::fs::create_dir(&root).await.ok();
        }
        cloned
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Whatever comes before an `@` may be a password.
        let location = self.location.rsplit('@').next().unwrap_or_default();
        formatter.debug_struct("Remote").field("location", &location).finish_non_exhaustive()
    }
}

struct Cloning<'a> {
    transport: &'a Transport,
    root: &'a Path,
}

impl Cloning<'_> {
    async fn at_default_branch(&self) -> Result<(), RemoteError> {
        self.clone_with(&["--single-branch"]).await?;
        // Git makes an empty clone when HEAD names a branch that was never pushed, even if there are others.
        let branches = || list(self.transport, "refs/heads/*");
        if self.commit("HEAD").await.is_none() && !self.transport.run_with_retries(branches).await?.is_empty() {
            let location = &self.transport.location;
            return Err(RemoteError::NoSuchRef(format!("{location} has no default branch; name one of its branches")));
        }
        Ok(())
    }

    async fn at(&self, reference: &str) -> Result<(), RemoteError> {
        let missing = || {
            let location = &self.transport.location;
            RemoteError::NoSuchRef(format!("{location} has no branch, tag or commit {reference:?}; check the name"))
        };
        if !is_plain(reference) {
            return Err(missing());
        }
        let is_id = COMMIT_ID_DIGITS.contains(&reference.len()) && reference.bytes().all(|b| b.is_ascii_hexdigit());
        let mut outcome = self.clone_with(&["--single-branch", &format!("--branch={reference}")]).await;
        if matches!(outcome, Err(RemoteError::NoSuchRef(_))) && (is_id || reference.starts_with("refs/")) {
            outcome = self.detached_at(reference, is_id).await;
        }
        outcome.map_err(|error| if matches!(error, RemoteError::NoSuchRef(_)) { missing() } else { error })
    }

    /// Adds the remote's default branch to a clone of another, so that the two can be compared.
    async fn add_default_branch(&self) -> Result<(), RemoteError> {
        let ask = || {
            let mut list = self.transport.git(Path::new("/"), "ls-remote");
            list.args(["--symref", "--", &self.transport.location, "HEAD"]);
            list
        };
        let listed = self.transport.run_with_retries(ask).await?;
        let default = listed.strip_prefix("ref: refs/heads/").and_then(|rest| rest.split('\t').next());
        let Some(default) = default.filter(|name| is_plain(name)) else { return Ok(()) };
        let tracking = format!("refs/remotes/origin/{default}");
        if self.commit(&tracking).await.is_none() {
            self.fetch(&format!("+refs/heads/{default}:{tracking}")).await?;
        }
        let mut point = Config::Empty.git(self.root, "symbolic-ref");
        point.args(["refs/remotes/origin/HEAD", &tracking]);
        self.transport.run(point).await.map(drop)
    }

    async fn fetch(&self, refspec: &str) -> Result<(), RemoteError> {
        let fetch = || {
            let mut fetch = self.transport.git(self.root, "fetch");
            fetch.args(["--quiet", "--no-auto-gc", "--no-recurse-submodules", "--", "origin", refspec]);
            fetch
        };
        self.transport.run_with_retries(fetch).await.map(drop)
    }

    /// For what `clone --branch` cannot name. An abbreviated id can only be looked for in a clone of every branch.
    async fn detached_at(&self, reference: &str, is_id: bool) -> Result<(), RemoteError> {
        self.clone_with(&["--no-checkout"]).await?;
        let mut commit = if is_id { self.commit(reference).await } else { None };
        if commit.is_none() {
            self.fetch(reference).await?;
            commit = self.commit("FETCH_HEAD").await;
        }
        let commit = commit.ok_or_else(|| RemoteError::NoSuchRef(reference.into()))?;
        let mut checkout = Config::Empty.git(self.root, "checkout");
        checkout.args(["--quiet", "--force", "--detach", &commit]);
        self.transport.run(checkout).await.map(drop)
    }

    async fn clone_with(&self, options: &[&str]) -> Result<(), RemoteError> {
        let clone = || {
            let mut clone = self.transport.git(Path::new("/"), "clone");
            // Without `--no-local`, git would link to every object of a source on this disk, reachable or not.
            clone.args(["--quiet", "--no-local", "--template="]).args(options);
            clone.arg("--").arg(&self.transport.location).arg(self.root);
            clone
        };
        self.transport.run_with_retries(clone).await.map(drop)
    }

    async fn commit(&self, name: &str) -> Option<String> {
        let mut parse = Config::Empty.git(self.root, "rev-parse");
        parse.args(["--verify", "--quiet", &format!("{name}^{{commit}}")]);
        self.transport.run(parse).await.ok()
    }
}

fn list(transport: &Transport, pattern: &str) -> Command {
    let mut list = transport.git(Path::new("/"), "ls-remote");
    list.args(["--", &transport.location, pattern]);
    list
}

/// Whether git would take `reference` as one name, and not as an option, a refspec or an expression.
fn is_plain(reference: &str) -> bool {
    (1..=REFERENCE_BYTES_MAX).contains(&reference.len())
        && !reference.starts_with(['-', '+'])
        && !reference.contains(|letter: char| letter.is_control() || " :?*[\\^~".contains(letter))
        && !["..", "@{", "//", "/."].iter().any(|forbidden| reference.contains(forbidden))
        && !reference.ends_with(['/', '.'])
}

async fn within(limit: Duration, work: impl Future<Output = Result<(), RemoteError>>) -> Result<(), RemoteError> {
    let late =
        |_| RemoteError::Unavailable(format!("the repository's host did not finish in {limit:?}; try again later"));
    tokio::time::timeout(limit, work).await.map_err(late)?
}
