//! Reaches a server, in a revision of MCP that it speaks: one with a handshake, or 2026-07-28, which has none.

use reqwest::header::HeaderMap;
use reqwest::{Url, redirect};
use rmcp::model::ProtocolVersion;
use rmcp::service::{ClientInitializeError, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientLifecycleMode, ClientServiceExt, RoleClient, ServiceExt};

use crate::changes::ChangeListener;
use crate::child::Child;
use crate::config::Program;

/// Redirects within the server's origin. Any other would take its headers elsewhere, and is not followed.
const REDIRECTS_MAX: usize = 5;
const STATELESS: ProtocolVersion = ProtocolVersion::V_2026_07_28;

pub type Session = RunningService<RoleClient, ChangeListener>;

/// The handshake is tried first, since some older programs exit or fall silent on any other first message. One that
/// refuses it is started again. `child` gets the process, also when this fails.
pub async fn program(
    program: &Program,
    listener: &ChangeListener,
    child: &mut Option<Child>,
) -> Result<Session, String> {
    use ClientInitializeError::{JsonRpcError, UncorrelatedErrorResponse};
    let (started, pipes) = Child::start(program)?;
    *child = Some(started);
    let refusal = match listener.clone().serve(pipes).await {
        Err(refusal @ (JsonRpcError(_) | UncorrelatedErrorResponse { .. })) => explain(&refusal, true),
        session => return session.map_err(|error| explain(&error, true)),
    };
    if let Some(refused) = child.take() {
        refused.close().await;
    }
    let (started, pipes) = Child::start(program)?;
    *child = Some(started);
    let discover = ClientLifecycleMode::Discover { preferred_versions: vec![STATELESS] };
    let session = listener.clone().serve_with_lifecycle(pipes, discover).await;
    session.map_err(|error| both(refusal, &explain(&error, true)))
}

/// The newer revision is tried first: a server that has both often keeps no sessions, and without one the older can
/// neither cancel a call nor hear of a change.
pub async fn url(url: &Url, headers: &HeaderMap, listener: &ChangeListener) -> Result<Session, String> {
    let either = ClientLifecycleMode::Auto { preferred_versions: vec![STATELESS], legacy_version: None };
    let stateless = match listener.clone().serve_with_lifecycle(http(url, headers)?, either).await {
        Ok(session) => return Ok(session),
        Err(ClientInitializeError::LegacyFallbackFailed { discover, .. }) => explain(&discover, false),
        Err(error) => explain(&error, false),
    };
    // The library falls back only on a refusal that it knows, and older servers refuse in many ways.
    let session = listener.clone().serve(http(url, headers)?).await;
    session.map_err(|error| both(explain(&error, false), &stateless))
}

fn both(handshake: String, stateless: &str) -> String {
    if handshake == stateless { handshake } else { format!("{handshake}; and in MCP {STATELESS}: {stateless}") }
}

fn explain(error: &ClientInitializeError, is_program: bool) -> String {
    use ClientInitializeError::{ConnectionClosed, TransportError};
    use rmcp::transport::streamable_http_client::StreamableHttpError;
    match error {
        ConnectionClosed(_) | TransportError { .. } if is_program => "it ended before it had answered".into(),
        _ if error.auth_challenge().is_some() => "it wants a login: give it a valid token in \"headers\"".into(),
        TransportError { error, .. } => match error.error.downcast_ref() {
            Some(StreamableHttpError::<reqwest::Error>::Client(error)) => {
                let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
                format!("cannot reach it: {}", causes.last().unwrap_or(error))
            }
            _ => error.error.to_string(),
        },
        _ => error.to_string(),
    }
}

fn http(url: &Url, headers: &HeaderMap) -> Result<StreamableHttpClientTransport<reqwest::Client>, String> {
    let origin = url.origin();
    let client = towline_http::client_for(url).redirect(redirect::Policy::custom(move |attempt| {
        let stays = attempt.url().origin() == origin && attempt.previous().len() <= REDIRECTS_MAX;
        if stays { attempt.follow() } else { attempt.stop() }
    }));
    let headers = headers.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
    let config = StreamableHttpClientTransportConfig::with_uri(url.as_str()).custom_headers(headers);
    Ok(StreamableHttpClientTransport::with_client(client.build().map_err(|error| error.to_string())?, config))
}
