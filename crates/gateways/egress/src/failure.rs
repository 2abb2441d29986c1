//! Why the proxy did not serve a request. The messages are for the agent and its user.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, PROXY_AUTHENTICATE};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::Full;
use hyper::ext::ReasonPhrase;

use crate::target::Target;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("refused {0}: this agent has no network; the user can start one with --network public or --network {0}")]
    NoNetwork(Target),
    #[error("refused {0}: it is not in this agent's list of hosts; the user can start one with it in --network")]
    NotListed(Target),
    #[error(
        "refused {0}: it is not a public address; the operator can admit it in the server's TOWLINE_EGRESS_ALLOW, or egress_allow in its settings.toml"
    )]
    NotPublic(Target),
    #[error("could not look up {0}: {1}")]
    Unresolved(Target, String),
    #[error("could not reach {0}: {1}")]
    Unreachable(Target, String),
    #[error("gave up on {0}: it did not answer in time")]
    TimedOut(Target),
    #[error("could not reach {0}: the server's upstream proxy answered {1}; the operator can check its settings")]
    Upstream(Target, StatusCode),
    #[error("hides the error page for {0}, which may quote the upstream proxy's password; the status is {1}")]
    Withheld(Target, StatusCode),
    #[error("is an HTTP proxy here: send CONNECT host:port, or a request other than TRACE for a whole http(s) URL")]
    Malformed,
    #[error("needs this proxy's password")]
    Unauthorized,
    #[error("has too many connections from this client; close some and try again")]
    Busy,
}

impl Failure {
    /// The target, if it was a rule that stopped the request.
    pub fn refused(&self) -> Option<&Target> {
        match self {
            Self::NoNetwork(target) | Self::NotListed(target) | Self::NotPublic(target) => Some(target),
            _ => None,
        }
    }

    pub fn response(&self) -> Response<Full<Bytes>> {
        let message = format!("Towline {self}").replace(|letter: char| !letter.is_ascii_graphic(), " ");
        let mut response = Response::new(Full::from(format!("{message}\n")));
        *response.status_mut() = match self {
            Self::NoNetwork(_) | Self::NotListed(_) | Self::NotPublic(_) => StatusCode::FORBIDDEN,
            Self::Upstream(_, StatusCode::FORBIDDEN) => StatusCode::FORBIDDEN,
            Self::Unresolved(..) | Self::Unreachable(..) | Self::Upstream(..) => StatusCode::BAD_GATEWAY,
            Self::Withheld(_, status) => *status,
            Self::TimedOut(_) => StatusCode::GATEWAY_TIMEOUT,
            Self::Malformed => StatusCode::BAD_REQUEST,
            Self::Unauthorized => StatusCode::PROXY_AUTHENTICATION_REQUIRED,
            Self::Busy => StatusCode::SERVICE_UNAVAILABLE,
        };
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        if matches!(self, Self::Unauthorized) {
            response.headers_mut().insert(PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"Towline\""));
        }
        // Of the answer to a CONNECT, most programs show only the status line.
        response.extensions_mut().insert(ReasonPhrase::try_from(message).expect("the words are printable"));
        response
    }
}
