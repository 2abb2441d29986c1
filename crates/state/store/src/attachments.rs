//! Which attachments an account has, and which agents keep them from being removed.

use sqlx::{AnyConnection, query, query_scalar};
use towline_wire::api::{AccountId, AgentId, Attachment, AttachmentId};

use crate::statement::Statement;
use crate::{Result, Store, parse_id, signed, unsigned};

macro_rules! unused {
    ($before:literal, $after:literal) => {
        concat!($before, " NOT EXISTS (SELECT 1 FROM attachment_uses WHERE attachment = attachments.id) ", $after)
    };
}

/// Fails if the attachment is gone, so that no message is stored without it.
pub(crate) fn add_use(agent: &str, id: AttachmentId) -> Statement {
    let insert = Statement::new(
        "INSERT INTO attachment_uses VALUES ((SELECT id FROM attachments WHERE id = $1 AND record IS NOT NULL), $2)
         ON CONFLICT DO NOTHING",
    );
    insert.text(id.to_string()).text(agent)
}

pub(crate) async fn copy_uses(connection: &mut AnyConnection, parent: &str, agent: &str) -> Result<()> {
    let copy = query("INSERT INTO attachment_uses SELECT attachment, $1 FROM attachment_uses WHERE agent = $2");
    copy.bind(agent).bind(parent).execute(connection).await?;
    Ok(())
}

/// Lets what an agent uses be removed as soon as no other agent does.
pub(crate) async fn expire(connection: &mut AnyConnection, agent: &str) -> Result<()> {
    let expire = query(
        "UPDATE attachments SET expires_at = 0 WHERE id IN (SELECT attachment FROM attachment_uses WHERE agent = $1)",
    );
    expire.bind(agent).execute(connection).await?;
    Ok(())
}

impl Store {
    /// Call it before the bytes are stored, so that they are removed even after a crash.
    pub async fn begin_attachment(&self, account: AccountId, id: AttachmentId, expires_at: u64) -> Result<()> {
        let insert = query("INSERT INTO attachments VALUES ($1, $2, NULL, $3)").bind(id.to_string());
        insert.bind(account.to_string()).bind(signed(expires_at)).execute(&self.writes).await?;
        Ok(())
    }

    pub async fn finish_attachment(&self, attachment: &Attachment, used_by: Option<AgentId>) -> Result<()> {
        let mut transaction = self.writes.begin().await?;
        let finish = query("UPDATE attachments SET record = $2 WHERE id = $1").bind(attachment.id.to_string());
        finish.bind(serde_json::to_string(attachment)?).execute(&mut *transaction).await?;
        if let Some(agent) = used_by {
            add_use(&agent.to_string(), attachment.id).run(&mut transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub async fn attachment(&self, account: AccountId, id: AttachmentId) -> Result<Option<Attachment>> {
        let find = query_scalar("SELECT record FROM attachments WHERE id = $1 AND account = $2 AND record IS NOT NULL");
        let record: Option<String> =
            find.bind(id.to_string()).bind(account.to_string()).fetch_optional(&self.reads).await?;
        Ok(record.as_deref().map(serde_json::from_str).transpose()?)
    }

    pub async fn unused_attachment_count(&self, account: AccountId) -> Result<u64> {
        let count = query_scalar(unused!("SELECT count(*) FROM attachments WHERE", "AND account = $1"));
        Ok(unsigned(count.bind(account.to_string()).fetch_one(&self.reads).await?))
    }

    /// Takes those that have expired out of use. The caller removes their bytes, and then forgets each.
    pub async fn retire_attachments(&self, now: u64) -> Result<Vec<AttachmentId>> {
        // Most calls find none, and so need no write.
        let any = query(unused!("SELECT 1 FROM attachments WHERE", "AND expires_at <= $1 LIMIT 1"));
        if any.bind(signed(now)).fetch_optional(&self.reads).await?.is_none() {
            return Ok(Vec::new());
        }
        let retire =
            query_scalar(unused!("UPDATE attachments SET record = NULL WHERE", "AND expires_at <= $1 RETURNING id"));
        retire.bind(signed(now)).fetch_all(&self.writes).await?.iter().map(|id: &String| parse_id(id)).collect()
    }

    pub async fn forget_attachment(&self, id: AttachmentId) -> Result<()> {
        query(unused!("DELETE FROM attachments WHERE", "AND id = $1"))
            .bind(id.to_string())
            .execute(&self.writes)
            .await?;
        Ok(())
    }
}
