//! Workspaces and their logs of versions. A version's manifest is bytes whose shape is the caller's business.

use std::time::{Duration, SystemTime};

use sqlx::{AnyConnection, Row, query, query_as, query_scalar};
use towline_wire::api::AccountId;
use uuid::Uuid;

use crate::packs::{self, Lock, NewPack, PackUse};
use crate::statement::Statement;
use crate::{Error, Result, Store, parse_id, signed, unsigned};

/// How long a removed workspace's id is remembered. No capture lasts that long.
const TOMBSTONE_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct WorkspaceRecord {
    pub latest: u64,
    /// The version with the checkout as it was unpacked.
    pub unpacked: Option<u64>,
    /// The version with the agent ready for its task.
    pub base: Option<u64>,
    /// The version that the sandbox's files have yet to be made equal to.
    pub restoring: Option<u64>,
    /// Whether the sandbox's files are those of the latest version.
    pub is_current: bool,
    /// What the runtime last said of the loss of the sandbox's files.
    pub last_loss: Option<u64>,
    /// Whether the last capture failed, so that the sandbox's files may be newer than any version.
    pub is_behind: bool,
    /// The digest of the work that was last applied to the user's checkout.
    pub applied: Option<String>,
    /// Whether that work was pushed instead.
    pub is_pushed: bool,
    /// The `at` and `found` of the last `Mark::Recovered`.
    pub recovered: Option<(u64, u64)>,
    /// The paths that were brought from the user's disk, from `/workspace`.
    pub brought: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Mark {
    /// Only if it is unset.
    Unpacked(u64),
    /// Only if it is unset.
    Base(u64),
    Current(bool),
    LastLoss(Option<u64>),
    Restoring(Option<u64>),
    Behind(bool),
    Applied(String),
    Pushed(String),
    Brought(Vec<String>),
    Recovered {
        at: u64,
        found: u64,
    },
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    pub changed_files: u64,
    pub left_out_bytes: u64,
}

pub struct NewVersion {
    pub manifest: Vec<u8>,
    pub tally: Tally,
    pub packs: VersionPacks,
}

#[derive(Default)]
pub struct VersionPacks {
    /// A small pack that is added in the version's own transaction.
    pub inline: Option<NewPack>,
    /// The packs that were added for it ahead of that.
    pub added: Vec<Uuid>,
    pub uses: Vec<PackUse>,
}

/// A workspace's log, as it was at one moment.
#[derive(Default)]
pub struct VersionLog {
    /// How often versions had been merged.
    pub thinnings: u64,
    /// Numbers and manifests, oldest first.
    pub manifests: Vec<(u64, Vec<u8>)>,
}

/// Why nothing was done.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rejected {
    /// A pack to be used has been deleted or repacked.
    Stale,
    /// The log has changed since the caller read it.
    Conflict,
    /// The agent has passed to another replica.
    Fenced,
    /// The workspace has been removed, or is another account's.
    Removed,
    /// The version has been thinned, or never existed.
    NoVersion,
}

type Outcome<T = ()> = Result<std::result::Result<T, Rejected>>;

impl Store {
    pub async fn workspace(&self, id: &str) -> Result<Option<WorkspaceRecord>> {
        let read = || query("SELECT * FROM workspaces WHERE id = $1 AND account IS NOT NULL").bind(id);
        let Some(row) = self.patiently(|| read().fetch_optional(&self.reads)).await? else { return Ok(None) };
        let number = |column| row.try_get::<Option<i64>, _>(column).map(|number| number.map(i64::cast_unsigned));
        let brought = row.try_get::<Option<String>, _>("brought")?;
        Ok(Some(WorkspaceRecord {
            brought: brought.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default(),
            latest: unsigned(row.try_get("latest")?),
            unpacked: number("unpacked")?,
            base: number("base")?,
            restoring: number("restoring")?,
            is_current: row.try_get::<i64, _>("is_current")? != 0,
            last_loss: number("last_loss")?,
            is_behind: row.try_get::<i64, _>("is_behind")? != 0,
            applied: row.try_get("applied")?,
            is_pushed: row.try_get::<i64, _>("is_pushed")? != 0,
            recovered: number("recovered_at")?.zip(number("recovered_found")?),
        }))
    }

    pub async fn mark_workspace(&self, account: AccountId, id: &str, mark: Mark) -> Outcome {
        let set = |columns: &'static str| {
            let sql = format!("UPDATE workspaces SET {columns} WHERE id = $1 AND account = $2");
            query(sqlx::AssertSqlSafe(sql)).bind(id).bind(account.to_string())
        };
        let update = match &mark {
            Mark::Unpacked(version) => set("unpacked = COALESCE(unpacked, $3)").bind(signed(*version)),
            Mark::Base(version) => set("base = COALESCE(base, $3)").bind(signed(*version)),
            Mark::Current(is_current) => set("is_current = $3").bind(i64::from(*is_current)),
            Mark::LastLoss(loss) => set("last_loss = $3").bind(loss.map(u64::cast_signed)),
            Mark::Restoring(version) => set("restoring = $3").bind(version.map(signed)),
            Mark::Behind(is_behind) => set("is_behind = $3").bind(i64::from(*is_behind)),
            Mark::Applied(digest) => set("applied = $3, is_pushed = 0").bind(digest),
            Mark::Pushed(digest) => set("applied = $3, is_pushed = 1").bind(digest),
            Mark::Brought(paths) => set("brought = $3").bind(serde_json::to_string(paths)?),
            Mark::Recovered { at, found } => {
                set("recovered_at = $3, recovered_found = $4").bind(at.cast_signed()).bind(found.cast_signed())
            }
        };
        let mut transaction = self.writes.begin().await?;
        create(&mut transaction, account, id).await?;
        if update.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(Err(Rejected::Removed));
        }
        if let Mark::Unpacked(version) | Mark::Base(version) | Mark::Restoring(Some(version)) = mark
            && !has_version(&mut transaction, id, version).await?
        {
            return Ok(Err(Rejected::NoVersion));
        }
        Ok(Ok(transaction.commit().await?))
    }

    /// Adds the version that follows `after`. If an agent has the workspace's id, `fence` must not be below its fence.
    pub async fn append_version(
        &self,
        account: AccountId,
        id: &str,
        fence: u64,
        after: u64,
        version: &NewVersion,
    ) -> Outcome {
        let mut transaction = self.lock_packs(account, Lock::ToUse).await?;
        if after == 0 {
            create(&mut transaction, account, id).await?;
        }
        let advance = query(
            "UPDATE workspaces SET latest = latest + 1 WHERE id = $1 AND account = $2 AND latest = $3
             AND NOT EXISTS (SELECT 1 FROM agents WHERE agents.id = $1 AND fence > $4)",
        );
        let advance = advance.bind(id).bind(account.to_string()).bind(signed(after)).bind(signed(fence));
        if advance.execute(&mut *transaction).await?.rows_affected() == 0 {
            let latest = query_scalar("SELECT latest FROM workspaces WHERE id = $1 AND account = $2");
            let latest = latest.bind(id).bind(account.to_string()).fetch_optional(&mut *transaction).await?;
            return Ok(Err(match latest.map(unsigned) {
                None => Rejected::Removed,
                Some(latest) if latest == after => Rejected::Fenced,
                Some(_) => Rejected::Conflict,
            }));
        }
        if let Err(rejected) = insert(&mut transaction, account, id, after + 1, version).await? {
            return Ok(Err(rejected));
        }
        Ok(Ok(transaction.commit().await?))
    }

    /// Replaces each run of versions, from a first to a last, with one that has the number of the last.
    /// `thinnings` is that of the log from which they were made.
    pub async fn merge_versions(
        &self,
        account: AccountId,
        id: &str,
        thinnings: u64,
        merged: &[(u64, u64, NewVersion)],
    ) -> Outcome {
        let mut transaction = self.lock_packs(account, Lock::ToFree).await?;
        let marks = query_as::<_, (Option<i64>, Option<i64>, Option<i64>)>(
            "UPDATE workspaces SET thinnings = thinnings + 1 WHERE id = $1 AND account = $2 AND thinnings = $3
             RETURNING unpacked, base, restoring",
        );
        let marks = marks.bind(id).bind(account.to_string()).bind(signed(thinnings));
        let Some(marks) = marks.fetch_all(&mut *transaction).await?.pop() else { return Ok(Err(Rejected::Conflict)) };
        for (first, last, version) in merged {
            if [marks.0, marks.1, marks.2].into_iter().flatten().any(|mark| (*first..*last).contains(&unsigned(mark))) {
                return Ok(Err(Rejected::Conflict));
            }
            delete(&mut transaction, id, *first, *last).await?;
            if let Err(rejected) = insert(&mut transaction, account, id, *last, version).await? {
                return Ok(Err(rejected));
            }
        }
        Ok(Ok(transaction.commit().await?))
    }

    /// Gives the account whose packs may now be unused.
    pub async fn remove_workspace(&self, account: Option<AccountId>, id: &str) -> Result<Option<AccountId>> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let forget = query("DELETE FROM workspaces WHERE removed_at < $1");
        forget.bind(signed(now.saturating_sub(TOMBSTONE_LIFE).as_secs())).execute(&self.writes).await?;
        // Its first version may be under way.
        let owner = query_scalar::<_, Option<String>>(
            "INSERT INTO workspaces (id, removed_at) VALUES ($1, $2)
             ON CONFLICT (id) DO UPDATE SET latest = workspaces.latest RETURNING account",
        );
        let owner = owner.bind(id).bind(signed(now.as_secs())).fetch_all(&self.writes).await?.pop().flatten();
        let Some(owner) = owner.as_deref().map(parse_id::<AccountId>).transpose()? else { return Ok(account) };
        if account.is_some_and(|account| account != owner) {
            return Ok(None);
        }
        let mut transaction = self.lock_packs(owner, Lock::ToFree).await?;
        let bury = query("UPDATE workspaces SET account = NULL, removed_at = $2 WHERE id = $1");
        bury.bind(id).bind(signed(now.as_secs())).execute(&mut *transaction).await?;
        delete(&mut transaction, id, 0, u64::MAX).await?;
        transaction.commit().await?;
        Ok(Some(owner))
    }

    /// The versions up to `up_to`, which must be one of them.
    pub async fn version_log(&self, account: AccountId, id: &str, up_to: u64) -> Outcome<VersionLog> {
        if up_to == 0 {
            return Ok(Ok(VersionLog::default()));
        }
        let read = || {
            let read = query_as::<_, (i64, i64, Vec<u8>)>(
                "SELECT thinnings, number, manifest FROM workspaces JOIN versions ON workspace = id
                 WHERE id = $1 AND account = $2 AND number <= $3 ORDER BY number",
            );
            read.bind(id).bind(account.to_string()).bind(signed(up_to)).fetch_all(&self.reads)
        };
        let rows = self.patiently(read).await?;
        let Some(&(thinnings, ..)) = rows.last().filter(|(_, number, _)| unsigned(*number) == up_to) else {
            return Ok(Err(Rejected::NoVersion));
        };
        let manifests = rows.into_iter().map(|(_, number, manifest)| (unsigned(number), manifest)).collect();
        Ok(Ok(VersionLog { thinnings: unsigned(thinnings), manifests }))
    }

    pub async fn tally(&self, id: &str, after: u64, up_to: u64) -> Result<Tally> {
        let read = || {
            let read = query_as::<_, (i64, i64)>(
                "SELECT changed_files, left_out_bytes FROM versions WHERE workspace = $1 AND number > $2 AND number <= $3",
            );
            read.bind(id).bind(signed(after)).bind(signed(up_to)).fetch_all(&self.reads)
        };
        // Not summed in SQL, where sizes that a sandbox has made up could overflow.
        Ok(self.patiently(read).await?.into_iter().fold(Tally::default(), |sum, (files, bytes)| Tally {
            changed_files: sum.changed_files.saturating_add(unsigned(files)),
            left_out_bytes: sum.left_out_bytes.saturating_add(unsigned(bytes)),
        }))
    }

    /// Makes a workspace with another's log up to `up_to`, which it has yet to restore. No content is copied.
    pub async fn copy_workspace(&self, from: &str, to: &str, up_to: u64) -> Outcome {
        let mut transaction = self.writes.begin().await?;
        if let Err(rejected) = copy(&mut transaction, from, to, up_to).await? {
            return Ok(Err(rejected));
        }
        Ok(Ok(transaction.commit().await?))
    }
}

/// `Store::copy_workspace`, as part of a larger transaction. That must be rolled back if this is rejected.
pub(crate) async fn copy(connection: &mut AnyConnection, from: &str, to: &str, up_to: u64) -> Outcome {
    // Locks the row, so that the versions are neither merged nor removed meanwhile.
    let lock = query("UPDATE workspaces SET latest = latest WHERE id = $1 AND account IS NOT NULL").bind(from);
    if lock.execute(&mut *connection).await?.rows_affected() == 0 || !has_version(connection, from, up_to).await? {
        return Ok(Err(Rejected::NoVersion));
    }
    let copies = [
        "INSERT INTO workspaces (id, account, latest, unpacked, base, restoring, brought)
         SELECT $2, account, $3, CASE WHEN unpacked <= $3 THEN unpacked END, CASE WHEN base <= $3 THEN base END, $3, brought
         FROM workspaces WHERE id = $1",
        "INSERT INTO versions SELECT $2, number, changed_files, left_out_bytes, manifest
         FROM versions WHERE workspace = $1 AND number <= $3",
        "INSERT INTO pack_uses SELECT $2, version, pack, slots FROM pack_uses WHERE workspace = $1 AND version <= $3",
    ];
    for sql in copies {
        query(sql).bind(from).bind(to).bind(signed(up_to)).execute(&mut *connection).await?;
    }
    Ok(Ok(()))
}

/// `Mark::Restoring`, as part of a larger transaction.
pub(crate) fn set_restoring(id: &str, version: u64) -> Statement {
    let mark = Statement::new(
        "UPDATE workspaces SET restoring = $2 WHERE id = $1 AND account IS NOT NULL
         AND ($2 = 0 OR EXISTS (SELECT 1 FROM versions WHERE workspace = $1 AND number = $2))",
    );
    mark.text(id).number(version).or_fail(Error::Thinned)
}

async fn create(connection: &mut AnyConnection, account: AccountId, id: &str) -> Result<()> {
    let create = query("INSERT INTO workspaces (id, account) VALUES ($1, $2) ON CONFLICT DO NOTHING");
    create.bind(id).bind(account.to_string()).execute(connection).await?;
    Ok(())
}

async fn has_version(connection: &mut AnyConnection, id: &str, version: u64) -> Result<bool> {
    let find = query("SELECT 1 FROM versions WHERE workspace = $1 AND number = $2").bind(id).bind(signed(version));
    Ok(version == 0 || find.fetch_optional(connection).await?.is_some())
}

async fn insert(
    connection: &mut AnyConnection,
    account: AccountId,
    id: &str,
    number: u64,
    NewVersion { manifest, tally, packs }: &NewVersion,
) -> Outcome {
    let row = query("INSERT INTO versions VALUES ($1, $2, $3, $4, $5)").bind(id).bind(signed(number));
    let row = row.bind(signed(tally.changed_files)).bind(signed(tally.left_out_bytes)).bind(manifest);
    row.execute(&mut *connection).await?;
    if let Some(pack) = &packs.inline {
        packs::insert(connection, account, pack, Some((id, number)), None).await?;
    }
    for pack in &packs.added {
        // It is checked once, since the version may have found some of its objects elsewhere too.
        let adopt = query("UPDATE packs SET workspace = $2, version = $3, check_at = 0 WHERE id = $1");
        adopt.bind(pack.to_string()).bind(id).bind(signed(number)).execute(&mut *connection).await?;
    }
    for PackUse { pack, body, slots } in &packs.uses {
        let add = query("INSERT INTO pack_uses SELECT $1, $2, id, $3 FROM packs WHERE id = $4 AND body = $5");
        let add = add.bind(id).bind(signed(number)).bind(slots).bind(pack.to_string()).bind(body.to_string());
        if add.execute(&mut *connection).await?.rows_affected() == 0 {
            return Ok(Err(Rejected::Stale));
        }
    }
    Ok(Ok(()))
}

/// Deletes versions and their uses, and notes that their packs are to be checked.
async fn delete(connection: &mut AnyConnection, id: &str, first: u64, last: u64) -> Result<()> {
    let steps = [
        // Not those of which another workspace uses the same, as a fork does.
        "UPDATE packs SET check_at = COALESCE(check_at, 0) WHERE id IN (
            SELECT pack FROM pack_uses AS own WHERE workspace = $1 AND version BETWEEN $2 AND $3 AND NOT EXISTS (
                SELECT 1 FROM pack_uses WHERE pack = own.pack AND slots = own.slots AND workspace <> $1))",
        "DELETE FROM pack_uses WHERE workspace = $1 AND version BETWEEN $2 AND $3",
        "DELETE FROM versions WHERE workspace = $1 AND number BETWEEN $2 AND $3",
    ];
    for sql in steps {
        query(sql).bind(id).bind(signed(first)).bind(signed(last)).execute(&mut *connection).await?;
    }
    Ok(())
}
