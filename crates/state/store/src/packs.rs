//! The packs that hold files' contents, and which versions use them. Their bytes are the caller's business.

use sqlx::any::AnyRow;
use sqlx::{Any, AnyConnection, Row, Transaction, query, query_as, query_scalar};
use towline_wire::api::AccountId;
use uuid::Uuid;

use crate::{Error, Result, Store, parse_id, signed, unsigned};

/// Where a pack's bytes are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PackPlace {
    Inline,
    Folder,
    Bucket,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PackRecord {
    pub id: Uuid,
    /// Names its bytes, which repacking replaces.
    pub body: Uuid,
    pub place: PackPlace,
}

pub struct NewPack {
    pub record: PackRecord,
    pub bytes: u64,
    /// The table of contents.
    pub toc: Vec<u8>,
    /// The body, if it is inline.
    pub data: Option<Vec<u8>>,
}

/// What a version needs of one pack.
pub struct PackUse {
    pub pack: Uuid,
    /// The body in which the caller found the objects.
    pub body: Uuid,
    /// A bitmap.
    pub slots: Vec<u8>,
}

/// What to do with a pack whose uses have been looked at.
pub enum PackVerdict {
    Keep,
    Replace(NewPack),
    Delete,
}

impl PackPlace {
    fn name(self) -> &'static str {
        match self {
            Self::Inline => "inline",
            Self::Folder => "folder",
            Self::Bucket => "bucket",
        }
    }

    fn parse(name: &str) -> Result<Self> {
        let place = [Self::Inline, Self::Folder, Self::Bucket].into_iter().find(|place| place.name() == name);
        place.ok_or_else(|| Error::Unreadable(format!("a pack's place is `{name}`")))
    }
}

fn record(row: &AnyRow) -> Result<PackRecord> {
    Ok(PackRecord {
        id: parse_id(row.try_get("id")?)?,
        body: parse_id(row.try_get("body")?)?,
        place: PackPlace::parse(row.try_get("place")?)?,
    })
}

/// Adding uses excludes ending them, for one account. SQLite has one writer anyway.
#[derive(Clone, Copy)]
pub(crate) enum Lock {
    ToUse,
    ToFree,
}

impl Store {
    /// The size of all the account's packs.
    pub async fn pack_bytes(&self, account: AccountId) -> Result<u64> {
        let sum = query_scalar("SELECT CAST(COALESCE(sum(bytes), 0) AS BIGINT) FROM packs WHERE account = $1");
        Ok(unsigned(sum.bind(account.to_string()).fetch_one(&self.reads).await?))
    }

    pub(crate) async fn lock_packs(&self, account: AccountId, lock: Lock) -> Result<Transaction<'static, Any>> {
        if !self.is_shared() {
            return Ok(self.writes.begin_with("BEGIN IMMEDIATE").await?);
        }
        let mut transaction = self.writes.begin().await?;
        let lock = match lock {
            Lock::ToUse => "SELECT 1 FROM pg_advisory_xact_lock_shared($1)",
            Lock::ToFree => "SELECT 1 FROM pg_advisory_xact_lock($1)",
        };
        let key = account.0.as_u64_pair().1.cast_signed();
        query(lock).bind(key).execute(&mut *transaction).await?;
        Ok(transaction)
    }

    /// The name of the folder that has this store's pack files. Two stores never share one.
    pub async fn pack_folder(&self) -> Result<String> {
        let offer = query("INSERT INTO pack_folder VALUES (1, $1) ON CONFLICT DO NOTHING");
        offer.bind(Uuid::new_v4().to_string()).execute(&self.writes).await?;
        Ok(query_scalar("SELECT name FROM pack_folder").fetch_one(&self.reads).await?)
    }

    /// Comes before a body is written outside the store. Unless a pack takes it by `delete_at`, it is deleted.
    pub async fn announce_body(&self, pack: &PackRecord, delete_at: u64) -> Result<()> {
        add_loose(&mut *self.writes.acquire().await?, pack, delete_at).await
    }

    /// The bodies that no pack has or will have.
    pub async fn bodies_to_delete(&self, now: u64) -> Result<Vec<(PackPlace, Uuid)>> {
        let due = query_as::<_, (String, String)>(
            "UPDATE loose_bodies SET delete_at = 0 WHERE delete_at <= $1 RETURNING place, body",
        );
        let due = due.bind(signed(now)).fetch_all(&self.writes).await?;
        due.iter().map(|(place, body)| Ok((PackPlace::parse(place)?, parse_id(body)?))).collect()
    }

    /// For bodies that have been deleted.
    pub async fn forget_bodies(&self, bodies: &[Uuid]) -> Result<()> {
        let mut transaction = self.writes.begin().await?;
        for body in bodies {
            query("DELETE FROM loose_bodies WHERE body = $1").bind(body.to_string()).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// For a version that is still being made. Unless one uses it by `check_at`, it is deleted.
    /// False if its body was announced too long ago.
    pub async fn add_pack(&self, account: AccountId, pack: &NewPack, check_at: u64) -> Result<bool> {
        let mut transaction = self.writes.begin().await?;
        if !take_loose(&mut transaction, &pack.record).await? {
            return Ok(false);
        }
        insert(&mut transaction, account, pack, None, Some(check_at)).await?;
        transaction.commit().await?;
        Ok(true)
    }

    /// For the packs of a version that was given up.
    pub async fn release_packs(&self, account: AccountId, packs: &[Uuid]) -> Result<()> {
        let mut transaction = self.lock_packs(account, Lock::ToFree).await?;
        for pack in packs {
            let release = query("UPDATE packs SET check_at = 0 WHERE id = $1");
            release.bind(pack.to_string()).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub async fn packs(&self, account: AccountId) -> Result<Vec<PackRecord>> {
        let list = query("SELECT id, body, place FROM packs WHERE account = $1").bind(account.to_string());
        list.fetch_all(&self.reads).await?.iter().map(record).collect()
    }

    /// The bodies in one place, of all accounts.
    pub async fn pack_bodies(&self, place: PackPlace) -> Result<Vec<Uuid>> {
        let list = query_scalar::<_, String>("SELECT body FROM packs WHERE place = $1").bind(place.name());
        list.fetch_all(&self.reads).await?.iter().map(|body| parse_id(body)).collect()
    }

    /// The tables of contents of those of `packs` that still exist.
    pub async fn pack_tocs(&self, packs: &[Uuid]) -> Result<Vec<(PackRecord, Vec<u8>)>> {
        const PACKS_PER_QUERY: usize = 256;
        let mut tocs = Vec::new();
        for packs in packs.chunks(PACKS_PER_QUERY) {
            // Always as many parameters, so that it is one prepared statement.
            let parameters = Vec::from_iter((1..=PACKS_PER_QUERY).map(|number| format!("${number}"))).join(", ");
            let sql = format!(
                "SELECT id, body, place, toc FROM packs JOIN pack_contents ON pack = id WHERE id IN ({parameters})"
            );
            let mut read = query(sqlx::AssertSqlSafe(sql));
            for index in 0..PACKS_PER_QUERY {
                read = read.bind(packs.get(index).map(Uuid::to_string).unwrap_or_default());
            }
            for row in read.fetch_all(&self.reads).await? {
                tocs.push((record(&row)?, row.try_get("toc")?));
            }
        }
        Ok(tocs)
    }

    /// A part of an inline body. `None` if the pack has been deleted or repacked.
    pub async fn pack_data(&self, pack: &PackRecord, offset: u32, length: u32) -> Result<Option<Vec<u8>>> {
        let read = query_scalar(
            "SELECT substr(data, $3 + 1, $4) FROM packs JOIN pack_contents ON pack = id WHERE id = $1 AND body = $2",
        );
        let read = read.bind(pack.id.to_string()).bind(pack.body.to_string());
        Ok(read.bind(offset.cast_signed()).bind(length.cast_signed()).fetch_optional(&self.reads).await?)
    }

    /// The packs that may have lost their uses, with their accounts.
    pub async fn packs_to_check(&self, now: u64) -> Result<Vec<(AccountId, Uuid)>> {
        let list = query_as::<_, (String, String)>("SELECT account, id FROM packs WHERE check_at <= $1");
        let found = list.bind(signed(now)).fetch_all(&self.reads).await?;
        found.iter().map(|(account, pack)| Ok((parse_id(account)?, parse_id(pack)?))).collect()
    }

    /// The bitmap of the objects that any version needs. It is empty if there are none.
    pub async fn used_slots(&self, pack: Uuid) -> Result<Vec<u8>> {
        used_slots(&mut *self.reads.acquire().await?, pack).await
    }

    /// Carries out the verdicts on packs whose body and used slots are still as given, and says for each if it did.
    pub async fn settle_packs(
        &self,
        account: AccountId,
        verdicts: &[(PackRecord, Vec<u8>, PackVerdict)],
    ) -> Result<Vec<bool>> {
        let mut transaction = self.lock_packs(account, Lock::ToFree).await?;
        let mut settled = Vec::new();
        for (pack, slots, verdict) in verdicts {
            let is_unchanged = has_body(&mut transaction, pack.id, pack.body).await?
                && used_slots(&mut transaction, pack.id).await? == *slots;
            settled.push(is_unchanged && settle(&mut transaction, pack, verdict).await?);
        }
        transaction.commit().await?;
        Ok(settled)
    }

    /// The size of the packs that versions after the workspace's base have added and still use, and of their manifests.
    pub async fn stored_bytes(&self, workspace: &str) -> Result<u64> {
        let sum = query_scalar(
            "SELECT CAST(
                (SELECT COALESCE(SUM(bytes), 0) FROM packs
                 WHERE packs.workspace = $1 AND packs.version > COALESCE(base, 0)
                    AND packs.id IN (SELECT pack FROM pack_uses WHERE pack_uses.workspace = $1))
                + (SELECT COALESCE(SUM(length(manifest)), 0) FROM versions
                   WHERE versions.workspace = $1 AND number > COALESCE(base, 0))
             AS BIGINT) FROM workspaces WHERE workspaces.id = $1",
        );
        Ok(sum.bind(workspace).fetch_optional(&self.reads).await?.map_or(0, unsigned))
    }
}

pub(crate) async fn insert(
    connection: &mut AnyConnection,
    account: AccountId,
    pack: &NewPack,
    added_by: Option<(&str, u64)>,
    check_at: Option<u64>,
) -> Result<()> {
    let id = pack.record.id.to_string();
    query("INSERT INTO packs VALUES ($1, $2, $3, $4, $5, $6, $7, $8)")
        .bind(&id)
        .bind(account.to_string())
        .bind(pack.record.body.to_string())
        .bind(pack.record.place.name())
        .bind(signed(pack.bytes))
        .bind(added_by.map(|(workspace, _)| workspace))
        .bind(added_by.map(|(_, version)| signed(version)))
        .bind(check_at.map(signed))
        .execute(&mut *connection)
        .await?;
    let contents = query("INSERT INTO pack_contents VALUES ($1, $2, $3)").bind(&id).bind(&pack.toc);
    contents.bind(pack.data.as_deref()).execute(connection).await?;
    Ok(())
}

async fn settle(connection: &mut AnyConnection, pack: &PackRecord, verdict: &PackVerdict) -> Result<bool> {
    let id = pack.id.to_string();
    let change = match verdict {
        PackVerdict::Keep => query("UPDATE packs SET check_at = NULL WHERE id = $1").bind(&id),
        PackVerdict::Delete => query("DELETE FROM packs WHERE id = $1").bind(&id),
        PackVerdict::Replace(new) => {
            if !take_loose(connection, &new.record).await? {
                return Ok(false);
            }
            let contents = query("UPDATE pack_contents SET toc = $2, data = $3 WHERE pack = $1").bind(&id);
            contents.bind(&new.toc).bind(new.data.as_deref()).execute(&mut *connection).await?;
            query("UPDATE packs SET body = $2, place = $3, bytes = $4, check_at = NULL WHERE id = $1")
                .bind(&id)
                .bind(new.record.body.to_string())
                .bind(new.record.place.name())
                .bind(signed(new.bytes))
        }
    };
    change.execute(&mut *connection).await?;
    if pack.place != PackPlace::Inline && !matches!(verdict, PackVerdict::Keep) {
        add_loose(connection, pack, 0).await?;
    }
    Ok(true)
}

async fn add_loose(connection: &mut AnyConnection, pack: &PackRecord, delete_at: u64) -> Result<()> {
    let add = query("INSERT INTO loose_bodies VALUES ($1, $2, $3)").bind(pack.body.to_string()).bind(pack.place.name());
    add.bind(signed(delete_at)).execute(connection).await?;
    Ok(())
}

/// False if the body may have been deleted.
async fn take_loose(connection: &mut AnyConnection, pack: &PackRecord) -> Result<bool> {
    let take = query("DELETE FROM loose_bodies WHERE body = $1 AND delete_at > 0").bind(pack.body.to_string());
    Ok(pack.place == PackPlace::Inline || take.execute(connection).await?.rows_affected() > 0)
}

async fn has_body(connection: &mut AnyConnection, pack: Uuid, body: Uuid) -> Result<bool> {
    let find = query("SELECT 1 FROM packs WHERE id = $1 AND body = $2").bind(pack.to_string()).bind(body.to_string());
    Ok(find.fetch_optional(connection).await?.is_some())
}

async fn used_slots(connection: &mut AnyConnection, pack: Uuid) -> Result<Vec<u8>> {
    let read =
        query_scalar::<_, Vec<u8>>("SELECT DISTINCT slots FROM pack_uses WHERE pack = $1").bind(pack.to_string());
    let mut union = Vec::new();
    for slots in read.fetch_all(connection).await? {
        union.resize(union.len().max(slots.len()), 0);
        union.iter_mut().zip(slots).for_each(|(all, one)| *all |= one);
    }
    Ok(union)
}
