//! What is kept of the sign-in: one encrypted record, which replicas change by compare-and-swap.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use towline_refusal::{Result, unavailable};
use towline_store::Store;

use crate::Sealer;

const PROVIDER: &str = "chatgpt";

/// It is stored, so a change of shape needs a migration.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    /// Names this installation to OpenAI. It is made before the first sign-in, and never changes.
    pub host_id: Option<String>,
    pub registration: Option<Registration>,
    /// The client of a registration whose sign-in did not finish. The next attempt uses it, and registers no other.
    pub unfinished: Option<String>,
    /// Whether the user last signed in without allowing the use of their plan, and so has to be asked again.
    pub declined: bool,
    pub session: Option<Session>,
    pub models: Vec<String>,
}

/// The client that OpenAI has issued for one user and workspace.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Registration {
    pub client_id: String,
    /// `None` until a sign-in with it has finished.
    pub identity: Option<Identity>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Identity {
    pub subject: String,
    pub email: Option<String>,
}

/// Times are milliseconds since 1970.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Session {
    pub client_id: String,
    pub access_token: String,
    pub expires_at: u64,
    /// It works once.
    pub refresh_token: String,
    /// Until then one replica is using the refresh token, and no other may.
    pub renewing_until: u64,
}

#[derive(Clone)]
pub(super) struct Records {
    pub store: Store,
    pub sealer: Arc<Sealer>,
    /// Names the issuer, so that tokens go nowhere but where they came from.
    purpose: String,
}

impl Records {
    pub fn new(store: Store, sealer: Arc<Sealer>, issuer: &str) -> Self {
        Self { store, sealer, purpose: format!("the owner's sign-in at {issuer}") }
    }

    /// One that cannot be opened counts as none, so that signing in again mends it.
    fn open(&self, sealed: Option<&str>) -> Result<Record> {
        match sealed.map(|sealed| self.sealer.open(&self.purpose, sealed)) {
            None => Ok(Record::default()),
            // The parser's error could quote a token.
            Some(Ok(json)) => serde_json::from_str(&json).map_err(|_| unavailable("the ChatGPT sign-in is unreadable")),
            Some(Err(error)) => {
                tracing::warn!("the ChatGPT sign-in cannot be read, as {error}");
                Ok(Record::default())
            }
        }
    }

    pub async fn read(&self) -> Result<Record> {
        self.open(self.store.model_sign_in(PROVIDER).await?.as_deref())
    }

    /// `change` runs again if someone else changed the record first.
    pub async fn change<T>(&self, change: impl Fn(&mut Record) -> T) -> Result<T> {
        loop {
            let stored = self.store.model_sign_in(PROVIDER).await?;
            let before = self.open(stored.as_deref())?;
            let mut record = before.clone();
            let outcome = change(&mut record);
            if record == before {
                return Ok(outcome);
            }
            let sealed = self.sealer.seal(&self.purpose, &serde_json::to_string(&record).expect("a record is JSON"));
            if self.store.put_model_sign_in(PROVIDER, &sealed, stored.as_deref()).await? {
                return Ok(outcome);
            }
        }
    }
}
