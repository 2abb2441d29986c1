//! Gives the pages of what was erased back to the file system, which also removes their text. PostgreSQL reuses its own.

use std::time::Duration;

use rusqlite::Connection;

use crate::open::WAIT_MAX;
use crate::{Result, Store};

/// In a new file it must come before the first table. One of release 0.1.0 takes it on in [`Store::scrub`].
pub(crate) const ALLOW_SHRINKING: &str = "PRAGMA auto_vacuum = INCREMENTAL";

/// What one transaction gives back, and so how long it keeps commits waiting.
const PAGES_AT_ONCE: u32 = 1024;

/// Commits wait meanwhile, and a reader may be a backup that takes minutes.
const READER_WAIT_MAX: Duration = Duration::from_millis(250);

/// Says whether there may be more to give back.
fn shrink_once(connection: &mut Connection) -> Result<bool> {
    let free_pages = || connection.pragma_query_value(None, "freelist_count", |row| row.get::<_, u32>(0));
    let before = free_pages()?;
    connection.pragma(None, "incremental_vacuum", PAGES_AT_ONCE, |_| Ok(()))?;
    // This cuts the file, and empties the log, which has the pages as they once were.
    connection.busy_timeout(READER_WAIT_MAX)?;
    let folded = connection.pragma(None, "wal_checkpoint", "TRUNCATE", |_| Ok(()));
    connection.busy_timeout(WAIT_MAX)?;
    folded?;
    Ok((1..before).contains(&free_pages()?))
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
