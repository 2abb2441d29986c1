//! Requests about accounts, and about the server itself.

use towline_wire::api::{Account, AccountId, CreatedAccount, NewAccount, ServerInfo, Slug, Variables};
use uuid::Uuid;

use super::{Host, show};
use crate::account::{new_token, token_hash};
use crate::charter::invalid;
use crate::{Caller, IsOwner, Result, unavailable};

const NAME_CHARS_MAX: usize = 100;
const GITHUB_TOKEN_BYTES_MAX: usize = 4096;

impl Host {
    pub async fn authenticate(&self, token: &str) -> Result<Caller> {
        self.0.accounts.by_token(token).await
    }

    pub async fn create_account(&self, _: IsOwner, new: NewAccount) -> Result<CreatedAccount> {
        let name = new.name.trim();
        if !(1..=NAME_CHARS_MAX).contains(&name.chars().count()) || name.contains(char::is_control) {
            return Err(invalid(format!("an account's name is one line of 1 to {NAME_CHARS_MAX} characters")));
        }
        let (account, token) = (Account { id: AccountId(Uuid::new_v4()), name: name.into() }, new_token());
        self.0.store.create_account(&account, &new.grants, &token_hash(&token)).await.map_err(unavailable)?;
        Ok(CreatedAccount { account, token })
    }

    pub async fn accounts(&self, _: IsOwner) -> Result<Vec<Account>> {
        self.0.store.accounts().await.map_err(unavailable)
    }

    /// Revokes its token, closes its sockets and retires its agents that are at work.
    pub async fn delete_account(&self, _: IsOwner, id: &str) -> Result<()> {
        let unknown = || Slug::NotFound.because("there is no such account");
        let (host, id): (_, AccountId) = (self.clone(), id.parse().map_err(|_| unknown())?);
        self.unsplit(async move {
            if !host.0.store.revoke_account(id).await.map_err(unavailable)? {
                return Err(unknown());
            }
            host.0.accounts.revocation(id).cancel();
            for record in host.0.store.agents(id, "", u64::MAX, u64::MAX).await.map_err(unavailable)? {
                if show(&record)?.status.is_active() {
                    host.retire_found(record.id).await?;
                }
                host.0.fleet.end(&record.id.to_string()).await;
            }
            Ok(())
        })
        .await
    }

    pub async fn set_github_token(&self, caller: &Caller, token: &str) -> Result<()> {
        let token = token.trim();
        if token.len() > GITHUB_TOKEN_BYTES_MAX || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(invalid("that is not a GitHub token: give the token alone, with no spaces"));
        }
        self.0
            .store
            .set_github_token(caller.id, Some(token).filter(|token| !token.is_empty()))
            .await
            .map_err(unavailable)
    }

    pub fn info(&self, caller: &Caller) -> Result<ServerInfo> {
        let lent = self.0.fleet.lent(caller, &[]).map_err(unavailable)?.folders();
        let lent = lent.iter().map(|folder| folder.display().to_string()).collect();
        Ok(ServerInfo { version: env!("CARGO_PKG_VERSION").into(), lent })
    }

    pub fn set_variables(&self, _: IsOwner, given: Variables) -> Result<()> {
        self.0.settings.hand_over(given.variables).map_err(invalid)
    }
}
