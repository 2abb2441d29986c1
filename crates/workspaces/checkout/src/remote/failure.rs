//! Tells from git's error output whether a fetch was refused or may work later.

use std::io;

/// How much of git's error output goes into an error.
const QUOTE_CHARS_MAX: usize = 400;

const NO_SUCH_REF: [&str; 4] =
    ["not found in upstream", "couldn't find remote ref", "not our ref", "unadvertised object"];
const WANTS_CREDENTIALS: [&str; 3] = ["could not read Username", "could not read Password", "Authentication failed"];
/// curl's wording since 7.87, and its earlier one.
const PROXY_REFUSED: [&str; 2] = ["CONNECT tunnel failed, response 403", "HTTP code 403 from proxy"];
const NO_REPOSITORY: [&str; 5] = [
    "' not found",
    "' does not exist",
    "not appear to be a git repository",
    "is this a git repository?",
    "dubious ownership",
];

/// Why a remote could not be fetched. Each holds a whole message, which never has the token in it.
#[derive(Debug, thiserror::Error)]
pub enum RemoteError {
    /// The host refused or wants credentials, or there is no repository there.
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    NoSuchRef(String),
    /// The host answered 429.
    #[error("{0}")]
    RateLimited(String),
    /// No answer in time, or a fault of the host or of this machine. It may work later.
    #[error("{0}")]
    Unavailable(String),
}

pub fn not_started(cause: io::Error) -> RemoteError {
    RemoteError::Unavailable(match cause.kind() {
        io::ErrorKind::NotFound => "git is not installed on the server, or not on its PATH; install it".into(),
        _ => format!("cannot run git: {cause}"),
    })
}

pub fn explain(location: &str, stderr: &str, secrets: &[String]) -> RemoteError {
    // These lines are the host's free text, which could say anything.
    let own: Vec<&str> = stderr.lines().filter(|line| !line.starts_with("remote:") && !line.is_empty()).collect();
    let own = own.join(" ");
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| own.contains(phrase));
    let status = own.split_once("returned error: ").and_then(|(_, rest)| rest.get(..3)?.parse::<u16>().ok());
    let secrets = secrets.iter().filter(|secret| !secret.is_empty());
    let quote = secrets.fold(own.clone(), |words, secret| words.replace(secret, "***"));
    let quote: String = quote.chars().filter(|letter| !letter.is_control()).take(QUOTE_CHARS_MAX).collect();
    let denied = |reason: &str| RemoteError::Denied(format!("{location} {reason}"));
    match status {
        Some(300..400) => denied("redirects elsewhere; give the address that it has moved to"),
        Some(429) => RemoteError::RateLimited(format!("the rate limit of {location} is reached; try again later")),
        Some(status @ 400..500) if status != 408 => {
            denied(&format!("refused with HTTP {status}; check the address, and that the token may read it"))
        }
        None if says(&PROXY_REFUSED) => denied(
            "is not at a public address, or a proxy refuses it; the operator can admit it in the server's TOWLINE_EGRESS_ALLOW, or egress_allow in its settings.toml",
        ),
        None if says(&NO_SUCH_REF) => RemoteError::NoSuchRef(quote),
        None if says(&WANTS_CREDENTIALS) => denied("is private or does not exist; give a valid token that may read it"),
        None if says(&NO_REPOSITORY) => denied("is not a git repository that the server may read; check the address"),
        _ => RemoteError::Unavailable(format!("cannot fetch {location}: {quote}; try again later")),
    }
}
