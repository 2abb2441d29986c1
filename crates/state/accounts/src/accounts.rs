//! Finding the account behind a token, and the owner's requests about accounts.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use towline_cluster::Cluster;
use towline_refusal::{Result, invalid};
use towline_store::{AccountRecord, OWNER, Store};
use towline_wire::api::{Account, AccountId, CreatedAccount, Grants, NewAccount, Refusal, Slug};
use uuid::Uuid;

use crate::caller::{Caller, IsOwner, new_token, token_hash};

const NAME_CHARS_MAX: usize = 100;

fn no_such_account() -> Refusal {
    Slug::NotFound.because("there is no such account")
}

pub struct Accounts {
    store: Store,
    cluster: Arc<Cluster>,
    pub(crate) owner_hash: [u8; 32],
    /// A cancelled one stays, for a caller that read its account just before the revocation.
    revocations: Mutex<HashMap<AccountId, CancellationToken>>,
}

impl Accounts {
    pub fn new(store: Store, cluster: Arc<Cluster>, owner_token: &str) -> Self {
        Self { store, cluster, owner_hash: token_hash(owner_token), revocations: Mutex::default() }
    }

    /// `token` is an account's own, or one with which another replica acts for it.
    pub async fn authenticate(&self, token: &str) -> Result<Caller> {
        if let Some(account) = self.cluster.acting_for(token) {
            return Ok(Caller { forwarded: true, ..self.by_id(account).await? });
        }
        let hash = token_hash(token);
        if hash == self.owner_hash {
            return self.by_id(OWNER).await;
        }
        self.caller(self.store.account_by_token(&hash).await?)
    }

    pub async fn by_id(&self, id: AccountId) -> Result<Caller> {
        if id == OWNER {
            return Ok(Caller { id, grants: None, forwarded: false, revoked: CancellationToken::new() });
        }
        self.caller(self.store.account(id).await?)
    }

    fn caller(&self, record: Option<AccountRecord>) -> Result<Caller> {
        let unknown = || Slug::InvalidToken.because("the token is unknown or revoked: ask the server's owner for one");
        let AccountRecord { id, grants } = record.ok_or_else(unknown)?;
        Ok(Caller { id, grants: Some(grants.into()), forwarded: false, revoked: self.revocation(id) })
    }

    /// The accounts that have used this server, and that another replica has revoked since.
    pub async fn revoked_elsewhere(&self) -> Result<Vec<AccountId>> {
        let in_use = |(id, revoked): (&AccountId, &CancellationToken)| (!revoked.is_cancelled()).then_some(*id);
        let mut accounts: Vec<_> = self.revocations.lock().iter().filter_map(in_use).collect();
        if !accounts.is_empty() {
            let kept: HashSet<_> = self.store.accounts().await?.iter().map(|account| account.id).collect();
            accounts.retain(|id| !kept.contains(id));
        }
        Ok(accounts)
    }

    /// Cancel it to close the account's sockets.
    pub fn revocation(&self, id: AccountId) -> CancellationToken {
        self.revocations.lock().entry(id).or_default().clone()
    }

    pub async fn create(&self, _: IsOwner, new: NewAccount) -> Result<CreatedAccount> {
        let name = new.name.trim();
        if !(1..=NAME_CHARS_MAX).contains(&name.chars().count()) || name.contains(char::is_control) {
            return Err(invalid(format!("an account's name is one line of 1 to {NAME_CHARS_MAX} characters")));
        }
        let account = Account { id: AccountId(Uuid::new_v4()), name: name.into() };
        let token = new_token();
        self.store.create_account(&account, &new.grants, &token_hash(&token)).await?;
        Ok(CreatedAccount { account, token })
    }

    /// The caller's own account. The owner's is named `owner`.
    pub async fn own(&self, caller: &Caller) -> Result<Account> {
        if caller.is_owner() {
            return Ok(Account { id: caller.id, name: "owner".into() });
        }
        self.store.accounts().await?.into_iter().find(|account| account.id == caller.id).ok_or_else(no_such_account)
    }

    pub async fn list(&self, _: IsOwner) -> Result<Vec<Account>> {
        self.store.accounts().await.map_err(Into::into)
    }

    pub async fn grants(&self, _: IsOwner, id: &str) -> Result<Grants> {
        let id = id.parse().map_err(|_| no_such_account())?;
        Ok(self.store.account(id).await?.ok_or_else(no_such_account)?.grants)
    }

    /// New grants apply from the account's next request, and its agents' next turn.
    pub async fn set_grants(&self, _: IsOwner, id: &str, grants: &Grants) -> Result<()> {
        let id = id.parse().map_err(|_| no_such_account())?;
        self.store.set_grants(id, grants).await?.then_some(()).ok_or_else(no_such_account)
    }

    /// Makes its token useless. What it has running is the caller's to end.
    pub async fn revoke(&self, _: IsOwner, id: &str) -> Result<AccountId> {
        let id = id.parse().map_err(|_| no_such_account())?;
        self.store.revoke_account(id).await?.then_some(()).ok_or_else(no_such_account)?;
        self.cluster.notify_revocation();
        Ok(id)
    }
}
