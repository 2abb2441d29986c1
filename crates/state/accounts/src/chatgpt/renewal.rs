//! Keeps the access token fresh.
//!
//! A refresh token works once, and its second use ends the sign-in. So one task at a time renews, of all replicas, and
//! the new tokens are stored before anyone gets them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::Mutex;
use towline_model::{AccessTokens, ChoiceError, ModelError};
use towline_store::now_millis;

use super::openai::{ANSWER_WAIT_MAX, Error, OpenAi};
use super::record::{Records, Session};

/// A token is renewed when it has less than this left.
const MARGIN_MILLIS: u64 = 60_000;

/// How long a replica that renews keeps the others from it. Only one that has died needs all of it.
const CLAIM_MILLIS: u64 = 3 * ANSWER_WAIT_MAX.as_secs() * 1000;

/// How often the others look whether it is done.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// The codes that say that a refresh token will never work.
const ENDED: [&str; 7] = [
    "invalid_client",
    "invalid_grant",
    "invalid_refresh_token",
    "token_expired",
    "refresh_token_expired",
    "refresh_token_invalidated",
    "refresh_token_reused",
];

/// What a renewal makes of the session that had the refresh token `used`. `None` ends it.
struct Outcome {
    used: String,
    session: Option<Session>,
}

#[derive(Clone)]
pub(super) struct Renewer {
    openai: Arc<OpenAi>,
    records: Records,
    /// Locked while this server renews. It keeps an outcome for as long as the store fails to.
    unsaved: Arc<Mutex<Option<Outcome>>>,
    /// Whether other servers use the store. If not, a claim in it was left by a crash.
    pub has_peers: bool,
}

fn transient(cause: impl std::fmt::Display) -> ModelError {
    ModelError::Transient { message: format!("the ChatGPT sign-in was not renewed: {cause}"), retry_after: None }
}

fn lasts(session: &Session, millis: u64, rejected: Option<&str>) -> bool {
    session.expires_at > now_millis() + millis && rejected != Some(&session.access_token)
}

impl AccessTokens for Renewer {
    fn access_token<'a>(&'a self, rejected: Option<&'a str>) -> BoxFuture<'a, Result<String, ModelError>> {
        Box::pin(async move {
            let seen = self.session().await?;
            if lasts(&seen, MARGIN_MILLIS, rejected) {
                return Ok(seen.access_token);
            }
            // In a task of its own, since a stop that dropped it half way would lose the new refresh token.
            let renewal = tokio::spawn(self.clone().replace(seen.access_token.clone()));
            match renewal.await.map_err(transient)? {
                Err(ModelError::Transient { .. }) if lasts(&seen, 0, rejected) => Ok(seen.access_token),
                renewed => renewed,
            }
        })
    }
}

impl Renewer {
    pub fn new(openai: Arc<OpenAi>, records: Records) -> Self {
        Self { openai, has_peers: records.store.is_shared(), records, unsaved: Arc::default() }
    }

    async fn session(&self) -> Result<Session, ModelError> {
        let record = self.records.read().await.map_err(|refusal| transient(refusal.message))?;
        record.session.ok_or_else(|| ModelError::Fatal(ChoiceError::NotSignedIn.to_string()))
    }

    /// Gives the access token that comes after `stale`, whoever fetches it.
    async fn replace(self, stale: String) -> Result<String, ModelError> {
        let mut unsaved = self.unsaved.lock().await;
        self.save(&mut unsaved).await?;
        let session = loop {
            let session = self.session().await?;
            if session.access_token != stale {
                return Ok(session.access_token);
            }
            if self.claim(&session).await? {
                break session;
            }
            tokio::time::sleep(LOOK_INTERVAL).await;
        };
        let used = session.refresh_token.clone();
        let grant = [("grant_type", "refresh_token"), ("refresh_token", used.as_str())];
        let ended = |cause: &dyn std::fmt::Display| {
            let advice = format!("the ChatGPT sign-in has ended ({cause}): run `towline login openai`");
            (None, Err(ModelError::Fatal(advice)))
        };
        let (session, token) = match self.openai.tokens(&session.client_id, &grant).await {
            Ok(tokens) => match tokens.session(&session.client_id).filter(|_| tokens.may_use_plan()) {
                Some(renewed) => (Some(renewed.clone()), Ok(renewed.access_token)),
                None => ended(&"the plan may no longer be used"),
            },
            Err(Error::Refused { code, .. }) if ENDED.contains(&code.as_str()) => ended(&code),
            Err(error) => (Some(Session { renewing_until: 0, ..session }), Err(transient(error))),
        };
        *unsaved = Some(Outcome { used, session });
        self.save(&mut unsaved).await?;
        token
    }

    /// Says whether this server may now use the session's refresh token.
    async fn claim(&self, seen: &Session) -> Result<bool, ModelError> {
        let is_free = !self.has_peers || seen.renewing_until <= now_millis();
        let claimed = self.records.change(|record| match &mut record.session {
            Some(session) if session == seen && is_free => {
                session.renewing_until = now_millis() + CLAIM_MILLIS;
                true
            }
            _ => false,
        });
        claimed.await.map_err(|refusal| transient(refusal.message))
    }

    async fn save(&self, unsaved: &mut Option<Outcome>) -> Result<(), ModelError> {
        let Some(Outcome { used, session }) = &*unsaved else { return Ok(()) };
        let is_signed_out = self.records.change(|record| {
            if record.session.as_ref().is_some_and(|stored| stored.refresh_token == *used) {
                record.session = session.clone();
            }
            record.session.is_none()
        });
        // A sign-out that came in between knew nothing of these tokens.
        if is_signed_out.await.map_err(|refusal| transient(refusal.message))?
            && let Some(session) = session
        {
            self.openai.revoke(session).await;
        }
        *unsaved = None;
        Ok(())
    }
}
