//! Reads the parts of a request, and refuses bad ones in the API's own words.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes};
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::request::Parts;
use futures_util::{Stream, StreamExt, stream};
use serde::de::DeserializeOwned;
use towline_accounts::Caller;
use towline_agents::Host;
use towline_wire::api::{Agent, Refusal, Slug, decode_body};

use super::{Answer, Refused};

pub(super) const BODY_BYTES_MAX: usize = 128 << 10;

/// For a start, which also carries instructions, variables and a set-up command, and for a pull request.
pub(super) const LARGE_BODY_BYTES_MAX: usize = 1 << 20;

/// A body that is too large is read on for so much more, as many clients see no answer until they have sent it all.
const DRAINED_BYTES_MAX: usize = 16 << 20;

const BODY_WAIT_MAX: Duration = Duration::from_secs(30);
/// A body that may be larger than 1 MiB has this much longer for each further one.
const WAIT_PER_MIB: Duration = Duration::from_secs(8);

/// How long a refused upload is read on.
const LINGER_MAX: Duration = Duration::from_secs(5);

/// Who asks, and the named parts of the path.
pub(super) struct Asking {
    pub host: Arc<Host>,
    pub caller: Caller,
    path: HashMap<String, String>,
}

impl Asking {
    /// Empty if the path is not text, which no id matches.
    pub fn path(&self, name: &str) -> &str {
        self.path.get(name).map_or("", String::as_str)
    }

    /// Resolves when a stream to this caller must end.
    pub async fn until_cut_off(self) {
        tokio::select! {
            () = self.caller.revoked() => {}
            () = self.host.closing() => {}
        }
    }

    /// For a request that may take long.
    pub async fn unless_revoked<T>(&self, work: impl Future<Output = Result<T, Refusal>>) -> Answer<T> {
        tokio::select! {
            outcome = work => Ok(outcome?),
            () = self.caller.revoked() => Err(Slug::InvalidToken.because("the token has been revoked").into()),
        }
    }

    pub async fn agent(&self) -> Answer<Agent> {
        Ok(self.host.agents.get(&self.caller, self.path("id")).await?)
    }
}

impl FromRequestParts<Arc<Host>> for Asking {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, host: &Arc<Host>) -> Answer<Self> {
        let caller = parts.extensions.remove().expect("every route under /api is authenticated");
        let path = Path::from_request_parts(parts, host).await.map(|Path(path)| path).unwrap_or_default();
        Ok(Self { host: host.clone(), caller, path })
    }
}

pub(super) fn query<T: DeserializeOwned>(uri: &axum::http::Uri) -> Answer<T> {
    Ok(Query::try_from_uri(uri).map_err(|error| Slug::InvalidRequest.because(error.body_text()))?.0)
}

pub(super) async fn json<T: DeserializeOwned>(body: Body, bytes_max: usize) -> Answer<T> {
    Ok(decode_body(&whole(body, bytes_max).await?)?)
}

pub(super) async fn whole(body: Body, bytes_max: usize) -> Answer<Vec<u8>> {
    let mut pieces = body.into_data_stream();
    let mut kept = Vec::new();
    let mut length = 0;
    let read = async {
        while length <= bytes_max + DRAINED_BYTES_MAX
            && let Some(piece) = pieces.next().await
        {
            let piece = piece?;
            length += piece.len();
            if length <= bytes_max {
                kept.extend_from_slice(&piece);
            }
        }
        Ok::<_, axum::Error>(())
    };
    let wait_max = BODY_WAIT_MAX + WAIT_PER_MIB * (bytes_max >> 20).saturating_sub(1) as u32;
    let whole = matches!(tokio::time::timeout(wait_max, read).await, Ok(Ok(())));
    if length > bytes_max {
        return Err(Slug::RequestTooLarge.because(format!("the body may be at most {} KiB", bytes_max >> 10)).into());
    }
    if !whole {
        return Err(Slug::InvalidRequest.because("the body did not arrive whole: send the request again").into());
    }
    Ok(kept)
}

/// A body of any size. If it is refused early, it is read on for a while, so that the client gets to see the answer.
pub(super) struct Upload(BodyDataStream);

impl Upload {
    pub fn pieces(body: Body) -> impl Stream<Item = Result<Bytes, axum::Error>> + Unpin {
        let mut upload = Self(body.into_data_stream());
        stream::poll_fn(move |context| upload.poll(context))
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<Bytes, axum::Error>>> {
        self.0.poll_next_unpin(context)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let mut rest = std::mem::replace(&mut self.0, Body::empty().into_data_stream());
        tokio::spawn(tokio::time::timeout(LINGER_MAX, async move { while let Some(Ok(_)) = rest.next().await {} }));
    }
}
