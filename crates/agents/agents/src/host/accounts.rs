//! Requests about accounts, and about the server itself.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use towline_wire::api::{Account, AccountId, CreatedAccount, Grants, NewAccount, Refusal, ServerInfo, Slug};
use uuid::Uuid;

use super::{Host, Shared, show};
use crate::account::{new_token, token_hash};
use crate::actor::Ask;
use crate::agent_spec::invalid;
use crate::{Caller, IsOwner, Result, unavailable};

const NAME_CHARS_MAX: usize = 100;
const GITHUB_TOKEN_BYTES_MAX: usize = 4096;

fn no_such_account() -> Refusal {
    Slug::NotFound.because("there is no such account")
}

impl Host {
    pub async fn authenticate(&self, token: &str) -> Result<Caller> {
        let Some(account) = self.0.cluster.as_ref().and_then(|cluster| cluster.acting_for(token)) else {
            return self.0.accounts.by_token(token).await;
        };
        let mut caller = self.0.accounts.by_id(account).await?;
        caller.forwarded = true;
        Ok(caller)
    }

    pub async fn create_account(&self, _: IsOwner, new: NewAccount) -> Result<CreatedAccount> {
        let name = new.name.trim();
        if !(1..=NAME_CHARS_MAX).contains(&name.chars().count()) || name.contains(char::is_control) {
            return Err(invalid(format!("an account's name is one line of 1 to {NAME_CHARS_MAX} characters")));
        }
        let account = Account { id: AccountId(Uuid::new_v4()), name: name.into() };
        let token = new_token();
        self.0.store.create_account(&account, &new.grants, &token_hash(&token)).await.map_err(unavailable)?;
        Ok(CreatedAccount { account, token })
    }

    pub async fn accounts(&self, _: IsOwner) -> Result<Vec<Account>> {
        self.0.store.accounts().await.map_err(unavailable)
    }

    pub async fn grants(&self, _: IsOwner, id: &str) -> Result<Grants> {
        let id = id.parse().map_err(|_| no_such_account())?;
        Ok(self.0.store.account(id).await.map_err(unavailable)?.ok_or_else(no_such_account)?.grants)
    }

    /// They bind the account's next request, and its agents' next turn.
    pub async fn set_grants(&self, _: IsOwner, id: &str, grants: &Grants) -> Result<()> {
        let id = id.parse().map_err(|_| no_such_account())?;
        self.0.store.set_grants(id, grants).await.map_err(unavailable)?.then_some(()).ok_or_else(no_such_account)
    }

    /// Revokes its token, closes its sockets and retires its agents that are at work.
    pub async fn delete_account(&self, _: IsOwner, id: &str) -> Result<()> {
        let host = self.clone();
        let id: AccountId = id.parse().map_err(|_| no_such_account())?;
        self.unsplit(async move {
            if !host.0.store.revoke_account(id).await.map_err(unavailable)? {
                return Err(no_such_account());
            }
            host.0.cluster.iter().for_each(|cluster| cluster.tell_revocation());
            host.0.dismiss(id).await
        })
        .await
    }

    pub async fn set_github_token(&self, caller: &Caller, token: &str) -> Result<()> {
        let token = token.trim();
        if token.len() > GITHUB_TOKEN_BYTES_MAX || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(invalid("that is not a GitHub token: give the token alone, with no spaces"));
        }
        let token = Some(token).filter(|token| !token.is_empty());
        self.0.repositories.tokens.set(caller.id, &self.settings().github, token).await
    }

    pub fn info(&self, caller: &Caller) -> Result<ServerInfo> {
        let lent =
            self.0.fleet.lent(caller, &self.settings().shells.for_new_agent(None), &[]).map_err(unavailable)?.folders();
        let lent = lent.iter().map(|folder| folder.display().to_string()).collect();
        let mut info = ServerInfo::default();
        (info.version, info.lent, info.engine) =
            (env!("CARGO_PKG_VERSION").into(), lent, self.0.fleet.runtime.engine());
        if caller.is_owner() {
            info.orphans = Some(self.0.orphans.load(Ordering::Relaxed)).filter(|count| *count > 0);
        }
        Ok(info)
    }
}

impl Shared {
    /// Closes a revoked account's sockets and ends its work, as far as those are on this replica or on none.
    pub(crate) async fn dismiss(self: &Arc<Self>, account: AccountId) -> Result<()> {
        self.accounts.revocation(account).cancel();
        let me = self.cluster.as_ref().map(|cluster| cluster.me());
        for record in self.store.agents(account, "", u64::MAX, u64::MAX).await.map_err(unavailable)? {
            let is_here =
                me.is_none_or(|me| record.owner.as_ref().map_or(record.place == me.place, |owner| *owner == me.id));
            if is_here && show(&record).status.is_active() {
                self.ask(record.id, Ask::Retire).await?;
            }
            self.fleet.end(&record.id.to_string()).await;
        }
        Ok(())
    }
}
