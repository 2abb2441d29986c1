//! Errors, grouped by what the caller should do about them.

use std::fmt::Display;
use std::io;

/// How much of a registry's or an archive's own words an error repeats.
const QUOTED_CHARS_MAX: usize = 400;

/// Each holds a sentence for the user.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The name or the image is at fault, and will fail again.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    /// By the registry, or by the proxy's policy.
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    InUse(String),
    /// The network or the disk failed. A later try may work.
    #[error("{0}")]
    Unavailable(String),
}

impl Error {
    /// `step` completes the message "could not …". An error of this crate's that `cause` only carries comes out as it was.
    pub(crate) fn during(step: impl Display, cause: impl Into<io::Error>) -> Error {
        use rustix::io::Errno;
        let cause = match cause.into().downcast::<Error>() {
            Ok(own) => return own,
            Err(cause) => cause,
        };
        let text = format!("could not {step}: {}", quoted(&cause));
        match Errno::from_io_error(&cause) {
            Some(Errno::NOSPC | Errno::DQUOT) => {
                Error::Unavailable(format!("{text}; make room on the data folder's disk"))
            }
            Some(Errno::OPNOTSUPP) => Error::Unavailable(format!("{text}; keep the data folder on ext4, XFS or Btrfs")),
            None | Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG | Errno::INVAL) => {
                Error::Invalid(text)
            }
            Some(_) => Error::Unavailable(text),
        }
    }
}

impl From<towline_runtime::Error> for Error {
    fn from(error: towline_runtime::Error) -> Error {
        Error::Unavailable(quoted(error))
    }
}

/// Text from outside, cut short and made safe for a terminal.
pub(crate) fn quoted(text: impl Display) -> String {
    let printable = |letter: char| if letter.is_control() { ' ' } else { letter };
    text.to_string().trim().chars().take(QUOTED_CHARS_MAX).map(printable).collect()
}
