//! Accounts: their hashed tokens, their grants, their GitHub tokens and what they have spent today.

use sqlx::{Row, query, query_scalar};
use towline_wire::api::{Account, AccountId, Grants};

use crate::{Result, Store, parse_id, signed, unsigned};

pub const OWNER: AccountId = AccountId(uuid::Uuid::nil());

#[derive(Debug, Clone)]
pub struct AccountRecord {
    pub id: AccountId,
    pub grants: Grants,
}

fn record(row: sqlx::any::AnyRow) -> Result<AccountRecord> {
    Ok(AccountRecord { id: parse_id(row.try_get("id")?)?, grants: serde_json::from_str(row.try_get("grants")?)? })
}

impl Store {
    pub async fn create_account(&self, account: &Account, grants: &Grants, token_hash: &[u8]) -> Result<()> {
        query("INSERT INTO accounts (id, name, token_hash, grants) VALUES ($1, $2, $3, $4)")
            .bind(account.id.to_string())
            .bind(&account.name)
            .bind(token_hash)
            .bind(serde_json::to_string(grants)?)
            .execute(&self.writes)
            .await?;
        Ok(())
    }

    pub async fn account_by_token(&self, token_hash: &[u8]) -> Result<Option<AccountRecord>> {
        let found = query("SELECT id, grants FROM accounts WHERE token_hash = $1").bind(token_hash);
        found.fetch_optional(&self.reads).await?.map(record).transpose()
    }

    /// `None` for the owner, and for a revoked account.
    pub async fn account(&self, id: AccountId) -> Result<Option<AccountRecord>> {
        let found = || query("SELECT id, grants FROM accounts WHERE id = $1 AND token_hash IS NOT NULL");
        self.patiently(|| found().bind(id.to_string()).fetch_optional(&self.reads)).await?.map(record).transpose()
    }

    /// Those that the owner has made and not revoked, by name.
    pub async fn accounts(&self) -> Result<Vec<Account>> {
        let found = query("SELECT id, name FROM accounts WHERE token_hash IS NOT NULL ORDER BY name, id");
        let rows = found.fetch_all(&self.reads).await?;
        rows.iter().map(|row| Ok(Account { id: parse_id(row.try_get("id")?)?, name: row.try_get("name")? })).collect()
    }

    /// False if there is no such account.
    pub async fn set_grants(&self, id: AccountId, grants: &Grants) -> Result<bool> {
        let set = query("UPDATE accounts SET grants = $2 WHERE id = $1 AND token_hash IS NOT NULL");
        let set = set.bind(id.to_string()).bind(serde_json::to_string(grants)?);
        Ok(set.execute(&self.writes).await?.rows_affected() > 0)
    }

    /// Forgets both of its tokens. False if there was no such account to revoke.
    pub async fn revoke_account(&self, id: AccountId) -> Result<bool> {
        let revoke = query(
            "UPDATE accounts SET token_hash = NULL, github_token = NULL WHERE id = $1 AND token_hash IS NOT NULL",
        );
        Ok(revoke.bind(id.to_string()).execute(&self.writes).await?.rows_affected() > 0)
    }

    pub async fn github_token(&self, id: AccountId) -> Result<Option<String>> {
        let found = || query_scalar("SELECT github_token FROM accounts WHERE id = $1").bind(id.to_string());
        Ok(self.patiently(|| found().fetch_optional(&self.reads)).await?.flatten())
    }

    pub async fn set_github_token(&self, id: AccountId, token: Option<&str>) -> Result<()> {
        let set = query("UPDATE accounts SET github_token = $2 WHERE id = $1").bind(id.to_string()).bind(token);
        set.execute(&self.writes).await?;
        Ok(())
    }

    pub async fn tokens_spent(&self, id: AccountId, day: u64) -> Result<u64> {
        let found =
            || query_scalar("SELECT tokens FROM daily_tokens WHERE account = $1 AND day = $2").bind(id.to_string());
        Ok(self.patiently(|| found().bind(signed(day)).fetch_optional(&self.reads)).await?.map_or(0, unsigned))
    }

    /// Only the newest day is kept.
    pub async fn spend_tokens(&self, id: AccountId, day: u64, tokens: u32) -> Result<()> {
        let spend = query(
            "INSERT INTO daily_tokens (account, day, tokens) VALUES ($1, $2, $3) ON CONFLICT (account)
             DO UPDATE SET tokens = $3 + CASE WHEN daily_tokens.day = $2 THEN daily_tokens.tokens ELSE 0 END, day = $2",
        );
        spend.bind(id.to_string()).bind(signed(day)).bind(i64::from(tokens)).execute(&self.writes).await?;
        Ok(())
    }
}
