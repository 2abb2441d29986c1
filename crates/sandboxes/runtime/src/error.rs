//! Errors, grouped by what the caller should do about them.

use std::io;
use std::path::Path;

/// Why a sandbox could not be started or removed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// [`Files::Kept`](crate::Files::Kept) was asked for, and there are none. Starting afresh will work.
    #[error("the sandbox's files are gone")]
    FilesGone,
    /// The request is at fault, and will fail again.
    #[error("{0}")]
    Invalid(String),
    /// The host does not let this user make sandboxes.
    #[error("this host forbids sandboxes: could not {step}: {cause}; `towline doctor` says how to allow them")]
    Forbidden { step: String, cause: io::Error },
    /// A system call failed. `step` names it and its path.
    #[error("could not {step}: {cause}{}", remedy(cause))]
    Failed { step: String, cause: io::Error },
    /// The launcher or the proxy ended, or fell silent, before the link was up.
    #[error("the sandbox did not come up: {0}; `towline doctor` checks the host")]
    NotUp(String),
    /// Docker, Podman or Kubernetes refused, or did not answer.
    #[error("{0}")]
    Engine(String),
    /// A server with a higher [`Spec::fence`](crate::Spec::fence) holds the name.
    #[error("another server has taken the sandbox over")]
    Superseded,
    /// The runtime was closed.
    #[error("the server is shutting down")]
    Closed,
}

fn remedy(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(libc::ENOSPC | libc::EDQUOT) => "; make room on the data folder's disk",
        Some(libc::EMFILE) => "; raise the server's limit on open files (`ulimit -n`)",
        Some(libc::ENOSYS) => "; sandboxes need Linux 5.14 or later",
        Some(libc::EACCES | libc::EPERM) => "; check that the server's user may do so",
        _ => "",
    }
}

/// Names the step that a failed system call belonged to. `step` completes the message "could not …".
pub trait During<T>: Sized {
    fn during(self, step: &str) -> Result<T, Error>;
    fn during_at(self, step: &str, path: impl AsRef<Path>) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, step: &str) -> Result<T, Error> {
        self.map_err(|cause| Error::Failed { step: step.to_owned(), cause: cause.into() })
    }

    fn during_at(self, step: &str, path: impl AsRef<Path>) -> Result<T, Error> {
        self.map_err(|cause| Error::Failed { step: format!("{step} {}", path.as_ref().display()), cause: cause.into() })
    }
}

impl Error {
    pub fn needs_another_runtime() -> Error {
        Error::Invalid("the sandbox's image or mounts need another runtime than this one".into())
    }

    /// For the steps at which a host's policy on user namespaces shows itself. `ENOSPC` is the kernel's answer when
    /// a `user.max_*_namespaces` limit is reached.
    pub fn or_forbidden(self) -> Error {
        match self {
            Error::Failed { step, cause }
                if matches!(cause.raw_os_error(), Some(libc::EPERM | libc::EACCES | libc::ENOSPC | libc::EINVAL)) =>
            {
                Error::Forbidden { step, cause }
            }
            other => other,
        }
    }
}

/// An error with all of its causes.
pub fn causes(error: &dyn std::error::Error) -> String {
    let sources = std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string);
    sources.fold(error.to_string(), |text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") })
}
