//! Who is asking, and what they have been granted.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use sha2::{Digest, Sha256};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use towline_harness::ModelAccess;
use towline_model::{ModelId, Providers};
use towline_store::{AccountRecord, OWNER, Store};
use towline_wire::api::{AccountId, FailureReason, Grants, Slug, TurnFailure};
use uuid::Uuid;

use crate::settings::shells::AgentVariables;
use crate::{LiveSettings, Result, lock, now_millis, unavailable};

const DAY_MILLIS: u64 = 24 * 3600 * 1000;

#[derive(Clone)]
pub struct Caller {
    pub(crate) id: AccountId,
    /// `None` for the owner, who needs none.
    pub(crate) grants: Option<Arc<Grants>>,
    /// Whether another replica has passed its request on, which is then not passed on again.
    pub(crate) forwarded: bool,
    revoked: CancellationToken,
}

/// Proof that the caller is the server's owner.
pub struct IsOwner(());

impl Caller {
    /// Resolves when the account is deleted, upon which its sockets are to be closed.
    pub async fn revoked(&self) {
        self.revoked.cancelled().await;
    }

    pub fn require_owner(&self, to: &str) -> Result<IsOwner> {
        match self.grants {
            None => Ok(IsOwner(())),
            Some(_) => Err(Slug::Forbidden.because(format!("only the server's owner may {to}"))),
        }
    }

    pub(crate) fn is_owner(&self) -> bool {
        self.grants.is_none()
    }

    /// GitHub's names have no letter case.
    pub(crate) fn may_use_app_for(&self, repository: &str) -> bool {
        let granted = |pattern: &String| matches(&pattern.to_lowercase(), &repository.to_lowercase());
        self.grants.as_ref().is_none_or(|grants| grants.repositories.iter().any(granted))
    }

    pub(crate) fn require_model(&self, model: &ModelId, providers: &Providers) -> Result<()> {
        let Some(grants) = &self.grants else { return Ok(()) };
        let name = model.to_string();
        let granted = match &grants.models {
            None => *model == ModelId::Shell || providers.choose(None).is_ok_and(|default| default == *model),
            Some(patterns) => patterns.iter().any(|pattern| matches(pattern, &name)),
        };
        granted
            .then_some(())
            .ok_or_else(|| Slug::Forbidden.because(format!("ask the owner to grant you the model {name}")))
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    let pattern = pattern.trim();
    pattern.strip_suffix('*').map_or(name == pattern, |start| name.starts_with(start))
}

/// Tokens are long and random, so a plain hash keeps them safe, and comparing hashes tells a timer nothing.
pub(crate) fn token_hash(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}

pub(crate) fn new_token() -> String {
    format!("tl_{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())
}

pub(crate) struct Accounts {
    store: Store,
    pub owner_hash: [u8; 32],
    /// A random name for this start of the server. A replica goes by its own id instead.
    pub run_id: String,
    /// Tells the streams of browsers' sessions to look whether those have ended.
    pub sessions_changed: watch::Sender<()>,
    /// A cancelled one stays, for a caller that read its account just before the revocation.
    revocations: Mutex<HashMap<AccountId, CancellationToken>>,
}

impl Accounts {
    pub fn new(store: Store, owner_token: &str) -> Self {
        Self {
            store,
            owner_hash: token_hash(owner_token),
            run_id: Uuid::new_v4().simple().to_string(),
            sessions_changed: watch::Sender::new(()),
            revocations: Mutex::default(),
        }
    }

    pub async fn by_token(&self, token: &str) -> Result<Caller> {
        let hash = token_hash(token);
        if hash == self.owner_hash {
            return self.by_id(OWNER).await;
        }
        self.caller(self.store.account_by_token(&hash).await.map_err(unavailable)?)
    }

    pub async fn by_id(&self, id: AccountId) -> Result<Caller> {
        if id == OWNER {
            return Ok(Caller { id, grants: None, forwarded: false, revoked: CancellationToken::new() });
        }
        self.caller(self.store.account(id).await.map_err(unavailable)?)
    }

    fn caller(&self, record: Option<AccountRecord>) -> Result<Caller> {
        let unknown = || Slug::InvalidToken.because("the token is unknown or revoked: ask the server's owner for one");
        let AccountRecord { id, grants } = record.ok_or_else(unknown)?;
        Ok(Caller { id, grants: Some(grants.into()), forwarded: false, revoked: self.revocation(id) })
    }

    /// Those that have asked something of this server, and that the store no longer has. Sessions are looked at too.
    pub async fn revoked_elsewhere(&self) -> Result<Vec<AccountId>> {
        self.sessions_changed.send_replace(());
        let in_use = |(id, revoked): (&AccountId, &CancellationToken)| (!revoked.is_cancelled()).then_some(*id);
        let mut accounts: Vec<_> = lock(&self.revocations).iter().filter_map(in_use).collect();
        if !accounts.is_empty() {
            let kept: HashSet<_> =
                self.store.accounts().await.map_err(unavailable)?.iter().map(|account| account.id).collect();
            accounts.retain(|id| !kept.contains(id));
        }
        Ok(accounts)
    }

    pub fn revocation(&self, id: AccountId) -> CancellationToken {
        lock(&self.revocations).entry(id).or_default().clone()
    }
}

/// Lends the server's model keys to an account, as far as its tokens for the day go.
pub(crate) struct Allowance {
    pub caller: Caller,
    pub variables: AgentVariables,
    pub store: Store,
    pub settings: Arc<LiveSettings>,
}

#[async_trait]
impl ModelAccess for Allowance {
    async fn allow_call(&self) -> std::result::Result<Providers, TurnFailure> {
        if let Some(grants) = &self.caller.grants {
            let spent = self.store.tokens_spent(self.caller.id, now_millis() / DAY_MILLIS).await;
            if spent.map_err(|error| FailureReason::Other.because(error))? >= grants.tokens_per_day {
                let granted = grants.tokens_per_day;
                let cause = format!("the account has used its {granted} tokens for today: go on after midnight UTC");
                return Err(FailureReason::Budget.because(cause));
            }
        }
        Ok(self.settings.current().shells.providers(&self.variables))
    }

    async fn charge(&self, tokens: u64) {
        if self.caller.grants.is_some() {
            let tokens = tokens.try_into().unwrap_or(u32::MAX);
            if let Err(error) = self.store.spend_tokens(self.caller.id, now_millis() / DAY_MILLIS, tokens).await {
                tracing::warn!("{tokens} tokens of account {} were not counted: {error}", self.caller.id);
            }
        }
    }
}
