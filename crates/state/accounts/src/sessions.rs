//! Browsers' sessions, and the links that open them. Both are in the store, so every replica knows them.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::watch;
use towline_cluster::Cluster;
use towline_refusal::{Result, unavailable};
use towline_store::{OWNER, SessionRecord, Store, now_millis};
use towline_wire::api::{AccountId, Refusal, Slug};
use uuid::Uuid;

use crate::caller::{Caller, new_token, token_hash};
use crate::{Accounts, Sealer};

const LINK_LIFE: Duration = Duration::from_secs(15 * 60);
const SESSION_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);

/// Of one account. One more takes the place of its oldest.
const LINKS_MAX: u64 = 16;
const SESSIONS_MAX: u64 = 64;

#[derive(Clone, Serialize, Deserialize)]
pub struct Session {
    pub id: Uuid,
    /// Known to the browser and the server, and sent only once.
    pub secret: String,
    /// Where the session may be used from, in the caller's own terms.
    pub binding: Value,
}

fn link_id(code: &str) -> String {
    BASE64_STANDARD.encode(token_hash(code))
}

fn signed_out() -> Refusal {
    Slug::InvalidToken.because("this browser's session has expired or was signed out: sign in again")
}

pub struct Sessions {
    store: Store,
    sealer: Arc<Sealer>,
    accounts: Arc<Accounts>,
    cluster: Arc<Cluster>,
    /// Tells the streams of each session to check whether it has ended.
    changed: watch::Sender<()>,
}

impl Sessions {
    pub fn new(store: Store, sealer: Arc<Sealer>, accounts: Arc<Accounts>, cluster: Arc<Cluster>) -> Self {
        Self { store, sealer, accounts, cluster, changed: watch::Sender::new(()) }
    }

    /// A random name for this start of the server.
    pub fn run_id(&self) -> &str {
        &self.cluster.me().id
    }

    /// Whether `run_id` is this server's, or that of another replica whose lease holds.
    pub async fn is_running(&self, run_id: &str) -> Result<bool> {
        if run_id == self.run_id() || !self.cluster.is_replica() {
            return Ok(run_id == self.run_id());
        }
        let replicas = self.store.replicas().await?;
        Ok(replicas.iter().any(|(replica, is_lapsed)| replica.id == run_id && !is_lapsed))
    }

    /// A code that stands for the caller once. It is void once this server stops, because a browser might
    /// then send it to whatever program has taken the port.
    pub async fn create_link(&self, caller: &Caller) -> Result<String> {
        let code = Uuid::new_v4().simple().to_string();
        self.store_session(link_id(&code), caller.id, true, self.run_id()).await?;
        Ok(code)
    }

    pub async fn redeem_link(&self, code: &str) -> Result<Caller> {
        let id = link_id(code);
        match self.read_session(&id).await? {
            Some((record, run_id)) if self.is_running(&run_id).await? && self.store.remove_session(&id).await? => {
                self.accounts.by_id(record.account).await
            }
            _ => Err(Slug::InvalidToken.because("this link has been used or is too old: get a new one")),
        }
    }

    pub async fn create(&self, caller: &Caller, binding: Value) -> Result<Session> {
        let session = Session { id: Uuid::new_v4(), secret: new_token(), binding };
        let content = serde_json::to_string(&session).map_err(unavailable)?;
        self.store_session(session.id.to_string(), caller.id, false, &content).await?;
        // It may have crowded another out.
        self.announce_ended_sessions();
        Ok(session)
    }

    /// Fails once the session has expired or been ended, or its account's token has been revoked or changed.
    pub async fn find(&self, id: &str) -> Result<(Session, Caller)> {
        let id = Uuid::try_parse(id).map_err(|_| signed_out())?;
        let (record, content) = self.read_session(&id.to_string()).await?.ok_or_else(signed_out)?;
        Ok((serde_json::from_str(&content).map_err(unavailable)?, self.accounts.by_id(record.account).await?))
    }

    pub async fn end(&self, id: Uuid) -> Result<()> {
        self.store.remove_session(&id.to_string()).await?;
        self.announce_ended_sessions();
        Ok(())
    }

    /// Signs all of the account's browsers out, and voids its links.
    pub async fn end_all(&self, caller: &Caller) -> Result<()> {
        self.store.remove_sessions(caller.id).await?;
        self.announce_ended_sessions();
        Ok(())
    }

    /// Resolves when the session's streams and sockets are to be closed.
    pub async fn ended(self: Arc<Self>, id: Uuid) {
        // Subscribe first: an end between the read and the subscription would be missed.
        let mut changes = self.changed.subscribe();
        while let Ok(Some(record)) = self.store.session(&id.to_string(), now_millis()).await {
            let left = Duration::from_millis(record.expires_at.saturating_sub(now_millis()));
            tokio::time::timeout(left, changes.changed()).await.ok();
        }
    }

    /// Has every open stream check its session, which another replica may have ended.
    pub fn recheck(&self) {
        self.changed.send_replace(());
    }

    fn announce_ended_sessions(&self) {
        self.recheck();
        self.cluster.notify_revocation();
    }

    async fn store_session(&self, id: String, account: AccountId, is_link: bool, content: &str) -> Result<()> {
        let (lifetime, kept_max) = if is_link { (LINK_LIFE, LINKS_MAX) } else { (SESSION_LIFE, SESSIONS_MAX) };
        let now = now_millis();
        let mut record = SessionRecord {
            id,
            account,
            is_link,
            sealed: String::new(),
            expires_at: now + lifetime.as_millis() as u64,
        };
        record.sealed = self.sealer.seal(&self.session_purpose(&record), content);
        self.store.create_session(&record, kept_max, now).await.map_err(Into::into)
    }

    async fn read_session(&self, id: &str) -> Result<Option<(SessionRecord, String)>> {
        let Some(record) = self.store.session(id, now_millis()).await? else { return Ok(None) };
        let content = self.sealer.open(&self.session_purpose(&record), &record.sealed);
        Ok(content.ok().map(|content| (record, content)))
    }

    /// The owner's token is not revoked but replaced, so the owner's sessions are bound to the one of their time.
    fn session_purpose(&self, SessionRecord { id, account, expires_at, .. }: &SessionRecord) -> String {
        let token = if *account == OWNER { BASE64_STANDARD.encode(self.accounts.owner_hash) } else { String::new() };
        format!("session {id} of account {account} with token {token} until {expires_at}")
    }
}
