//! How a browser signs in, and proves itself afterwards.
//!
//! The page and the server share a secret, which the page never sends. The server first signs a nonce of the page's with
//! it. The page then signs the id of that run of the server, and sends this ticket as its token. So if another
//! program takes the port, all that an open page sends it is a ticket that has expired.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::hmac;
use serde::Deserialize;
use serde_json::{Value, json};
use towline_accounts::{Caller, Session};
use towline_agents::Host;
use towline_wire::api::{Refusal, Slug};
use uuid::Uuid;

use super::binding::{Arrival, Binding};
use super::{Console, Refused, Visitor, bearer, body};

/// Then `SESSION.RUN.SIGNATURE`.
const TICKET_PREFIX: &str = "tl_ticket.";

/// Takes an account's token or a session's ticket. For a ticket, it also gives the session.
pub(crate) async fn authenticate(
    host: &Host,
    token: &str,
    arrival: &Arrival,
) -> Result<(Caller, Option<Uuid>), Refusal> {
    let Some(ticket) = token.strip_prefix(TICKET_PREFIX) else {
        return Ok((host.accounts.authenticate(token).await?, None));
    };
    let stale = || Slug::InvalidToken.because("the ticket is not for this run of the server: reload the page");
    let [id, run, signature] = ticket.split('.').collect::<Vec<_>>()[..] else { return Err(stale()) };
    let (session, caller) = bound_session(host, id, arrival).await?;
    let signature = BASE64_STANDARD.decode(signature).unwrap_or_default();
    hmac::verify(&key(&session), format!("ticket {run}").as_bytes(), &signature).map_err(|_| stale())?;
    if host.sessions.is_running(run).await? { Ok((caller, Some(session.id))) } else { Err(stale()) }
}

/// For what would outlast the session: a link, another session or an account.
pub(crate) fn needs_token() -> Refusal {
    Slug::Forbidden.because("a browser's session may not do this: use the account's token")
}

fn key(session: &Session) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, session.secret.as_bytes())
}

async fn bound_session(host: &Host, id: &str, arrival: &Arrival) -> Result<(Session, Caller), Refusal> {
    let (session, caller) = host.sessions.find(id).await?;
    match Binding::deserialize(&session.binding) {
        Ok(binding) if binding.admits(arrival).await => Ok((session, caller)),
        _ => {
            Err(Slug::InvalidToken
                .because("this session was opened at another address or by another user: sign in again"))
        }
    }
}

/// The code is in the fragment, which reaches no proxy's log.
pub(crate) async fn link_path(host: &Host, caller: &Caller) -> Result<String, Refusal> {
    Ok(format!("/#sign-in={}", host.sessions.create_link(caller).await?))
}

pub(super) async fn link(
    State(Console { host, .. }): State<Console>,
    visitor: Visitor,
) -> Result<Json<Value>, Refused> {
    if visitor.session.is_some() {
        return Err(needs_token().into());
    }
    Ok(Json(json!({ "path": link_path(&host, &visitor.caller).await? })))
}

#[derive(Deserialize)]
struct SignIn {
    /// A link's. Left out: the request has an account's token.
    code: Option<String>,
}

pub(super) async fn sign_in(
    State(Console { host, .. }): State<Console>,
    request: Request,
) -> Result<Json<Value>, Refused> {
    let arrival = Arrival::of(request.extensions(), request.headers());
    let token = bearer(request.headers()).unwrap_or_default().to_owned();
    let caller = match body(request).await? {
        SignIn { code: Some(code) } => host.sessions.redeem_link(&code).await?,
        SignIn { code: None } => host.accounts.authenticate(&token).await?,
    };
    let account = host.accounts.own(&caller).await?;
    let Session { id, secret, .. } = host.sessions.create(&caller, json!(Binding::to(&arrival).await)).await?;
    Ok(Json(json!({ "id": id, "secret": secret, "account": account })))
}

#[derive(Deserialize)]
struct Challenge {
    id: String,
    nonce: String,
}

pub(super) async fn resume(
    State(Console { host, .. }): State<Console>,
    request: Request,
) -> Result<Json<Value>, Refused> {
    let arrival = Arrival::of(request.extensions(), request.headers());
    let Challenge { id, nonce } = body(request).await?;
    let (session, _) = bound_session(&host, &id, &arrival).await?;
    let run = host.sessions.run_id();
    let proof = hmac::sign(&key(&session), format!("server {run} {nonce}").as_bytes());
    Ok(Json(json!({ "run": run, "proof": BASE64_STANDARD.encode(proof) })))
}

pub(super) async fn sign_out(State(console): State<Console>, visitor: Visitor) -> Result<StatusCode, Refused> {
    if let Some(session) = visitor.session {
        console.host.sessions.end(session).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}
