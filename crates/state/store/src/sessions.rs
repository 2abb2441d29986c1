//! The console's sessions, and the sign-in links that have not been used yet.

use sqlx::any::AnyRow;
use sqlx::{Row, query};
use towline_wire::api::AccountId;

use crate::{Result, Store, parse_id, signed, unsigned};

#[derive(Debug, Clone, PartialEq)]
pub struct SessionRecord {
    pub id: String,
    pub account: AccountId,
    pub is_link: bool,
    pub sealed: String,
    /// In milliseconds since 1970, as each `now` is.
    pub expires_at: u64,
}

fn record(row: AnyRow) -> Result<SessionRecord> {
    Ok(SessionRecord {
        id: row.try_get("id")?,
        account: parse_id(row.try_get("account")?)?,
        is_link: row.try_get::<i64, _>("is_link")? == 1,
        sealed: row.try_get("sealed")?,
        expires_at: unsigned(row.try_get("expires_at")?),
    })
}

impl Store {
    /// Also removes all that have expired, and the account's oldest of the same kind beyond `kept_max`.
    pub async fn create_session(&self, session: &SessionRecord, kept_max: u64, now: u64) -> Result<()> {
        let account = session.account.to_string();
        let is_link = i64::from(session.is_link);
        let mut transaction = self.writes.begin().await?;
        let prune = query(
            "DELETE FROM sessions WHERE expires_at <= $1 OR (account = $2 AND is_link = $3 AND id NOT IN
             (SELECT id FROM sessions WHERE account = $2 AND is_link = $3 ORDER BY expires_at DESC LIMIT $4))",
        );
        prune
            .bind(signed(now))
            .bind(&account)
            .bind(is_link)
            .bind(signed(kept_max - 1))
            .execute(&mut *transaction)
            .await?;
        query("INSERT INTO sessions VALUES ($1, $2, $3, $4, $5)")
            .bind(&session.id)
            .bind(&account)
            .bind(is_link)
            .bind(&session.sealed)
            .bind(signed(session.expires_at))
            .execute(&mut *transaction)
            .await?;
        Ok(transaction.commit().await?)
    }

    pub async fn session(&self, id: &str, now: u64) -> Result<Option<SessionRecord>> {
        let found = query("SELECT * FROM sessions WHERE id = $1 AND expires_at > $2").bind(id).bind(signed(now));
        found.fetch_optional(&self.reads).await?.map(record).transpose()
    }

    /// False if it was gone already.
    pub async fn remove_session(&self, id: &str) -> Result<bool> {
        Ok(query("DELETE FROM sessions WHERE id = $1").bind(id).execute(&self.writes).await?.rows_affected() > 0)
    }

    pub async fn remove_sessions(&self, account: AccountId) -> Result<()> {
        query("DELETE FROM sessions WHERE account = $1").bind(account.to_string()).execute(&self.writes).await?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::OWNER;

    #[tokio::test]
    async fn a_session_expires_and_crowds_out_only_the_oldest_of_its_kind() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("store")).await.unwrap();
        for (id, is_link, expires_at) in [("link", true, 5), ("a", false, 10), ("b", false, 20), ("c", false, 30)] {
            let session = SessionRecord { id: id.into(), account: OWNER, is_link, sealed: String::new(), expires_at };
            store.create_session(&session, 2, 0).await.unwrap();
        }
        for (id, now, is_kept) in [("link", 0, true), ("a", 0, false), ("b", 19, true), ("b", 20, false)] {
            assert_eq!(store.session(id, now).await.unwrap().is_some(), is_kept, "{id} at {now}");
        }
    }
}
