//! Gives the pages of what was erased back to the file system. PostgreSQL reuses its own.

use rusqlite::Connection;

use crate::{Result, Store};

/// In a new file it must come before the first table. An older file takes it on when it is rewritten.
pub(crate) const ALLOW_SHRINKING: &str = "PRAGMA auto_vacuum = INCREMENTAL";

/// Fewer free pages are soon used again.
const FREE_PAGES_MIN: u32 = 64;
/// What one transaction gives back, and so how long it keeps commits waiting.
const PAGES_AT_ONCE: u32 = 1024;

fn pragma(connection: &Connection, name: &str) -> Result<u32> {
    Ok(connection.pragma_query_value(None, name, |row| row.get(0))?)
}

/// Says whether there may be more to give back.
fn shrink_once(connection: &mut Connection) -> Result<bool> {
    let free = pragma(connection, "freelist_count")?;
    if free < FREE_PAGES_MIN {
        return Ok(false);
    }
    if pragma(connection, "auto_vacuum")? > 0 {
        connection.pragma(None, "incremental_vacuum", PAGES_AT_ONCE, |_| Ok(()))?;
    } else if free >= pragma(connection, "page_count")? / 2 {
        // A file of release 0.1.0 has to be rewritten once, which takes time in proportion to what it still holds.
        connection.execute_batch(&format!("{ALLOW_SHRINKING}; VACUUM"))?;
    } else {
        return Ok(false);
    }
    // The file is cut when the log is folded into it.
    connection.pragma(None, "wal_checkpoint", "PASSIVE", |_| Ok(()))?;
    Ok(pragma(connection, "freelist_count")? < free)
}

impl Store {
    pub async fn shrink(&self) -> Result<()> {
        let Some(direct) = &self.direct else { return Ok(()) };
        loop {
            let _turn = self.writes.acquire().await?;
            if !direct.run(shrink_once).await? {
                return Ok(());
            }
        }
    }
}
