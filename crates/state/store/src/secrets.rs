//! What encrypted values need of the store: the keys that replicas share, and the removal of plain text.

use sqlx::{Row, query, raw_sql};
use towline_wire::api::AccountId;

use crate::{Result, Store, parse_id};

/// Encryption keys, themselves encrypted under a secret that the store does not have.
#[derive(Debug, Clone)]
pub struct Keyring {
    /// A fingerprint of that secret.
    pub wrapper: String,
    pub wrapped: String,
    /// The fingerprints of the keys inside.
    pub key_ids: Vec<String>,
}

impl Store {
    pub async fn keyrings(&self) -> Result<Vec<Keyring>> {
        let keyring = |row: &sqlx::any::AnyRow| {
            let key_ids = row.try_get::<String, _>("key_ids")?.split(' ').map(String::from).collect();
            Ok(Keyring { wrapper: row.try_get("wrapper")?, wrapped: row.try_get("wrapped")?, key_ids })
        };
        query("SELECT * FROM keyrings").fetch_all(&self.reads).await?.iter().map(keyring).collect()
    }

    /// Stores `keyring` if its wrapper has none yet, or still has `replaced`. False if another replica came first.
    pub async fn put_keyring(&self, keyring: &Keyring, replaced: Option<&Keyring>) -> Result<bool> {
        let put = query(
            "INSERT INTO keyrings VALUES ($1, $2, $3)
             ON CONFLICT (wrapper) DO UPDATE SET wrapped = $2, key_ids = $3 WHERE keyrings.wrapped = $4",
        )
        .bind(&keyring.wrapper)
        .bind(&keyring.wrapped)
        .bind(keyring.key_ids.join(" "))
        .bind(replaced.map_or("", |replaced| &replaced.wrapped));
        Ok(put.execute(&self.writes).await?.rows_affected() > 0)
    }

    pub async fn remove_keyring(&self, keyring: &Keyring) -> Result<()> {
        query("DELETE FROM keyrings WHERE wrapped = $1").bind(&keyring.wrapped).execute(&self.writes).await?;
        Ok(())
    }

    pub async fn github_tokens(&self) -> Result<Vec<(AccountId, String)>> {
        let found = query("SELECT id, github_token FROM accounts WHERE github_token IS NOT NULL");
        let rows = found.fetch_all(&self.reads).await?;
        rows.iter().map(|row| Ok((parse_id(row.try_get("id")?)?, row.try_get("github_token")?))).collect()
    }

    /// Does nothing if the account has changed its token meanwhile. The next [`Self::scrub`] removes the old one's traces.
    pub async fn replace_github_token(&self, id: AccountId, old: &str, new: &str) -> Result<()> {
        query("INSERT INTO pending_scrub VALUES (1) ON CONFLICT DO NOTHING").execute(&self.writes).await?;
        let replace = query("UPDATE accounts SET github_token = $3 WHERE id = $1 AND github_token = $2");
        replace.bind(id.to_string()).bind(old).bind(new).execute(&self.writes).await?;
        Ok(())
    }

    /// Rewrites an SQLite file that has held plain tokens, so that none is left in a free page or in the log.
    pub async fn scrub(&self) -> Result<()> {
        if self.is_shared() || query("SELECT one FROM pending_scrub").fetch_optional(&self.writes).await?.is_none() {
            return Ok(());
        }
        raw_sql(sqlx::AssertSqlSafe(format!("{}; VACUUM", crate::space::ALLOW_SHRINKING)))
            .execute(&self.writes)
            .await?;
        let checkpoint = query("PRAGMA wal_checkpoint(TRUNCATE)").fetch_one(&self.writes).await?;
        // If another program is reading, the log stays, and the next start tries again.
        if checkpoint.try_get::<i64, _>("busy")? == 0 {
            query("DELETE FROM pending_scrub").execute(&self.writes).await?;
        }
        Ok(())
    }
}
