//! Files that belong to no sandbox, kept as the one version of a workspace of their own.

use towline_link::snapshot::{Entry, Kind, Source};
use towline_wire::api::AccountId;

use crate::work::WORKSPACE;
use crate::{Error, Result, Stored, Versions};

impl Versions {
    /// `workspace` must be new. Once this returns, the files survive a power cut.
    pub async fn keep_files(&self, account: AccountId, workspace: &str, files: &[(&str, &[u8])]) -> Result<()> {
        let mut writer = self.writer(account, workspace, 0);
        for (name, bytes) in files {
            writer.write(bytes).await?;
            let content = writer.finish_file().await?;
            let entry = Entry {
                kind: Kind::File,
                source: Source::Written,
                mode: 0o644,
                uid: 0,
                gid: 0,
                modified: (0, 0),
                size: bytes.len() as u64,
                checksum: 0,
                link: None,
                stamp: None,
            };
            writer.push([WORKSPACE, name.as_bytes()].concat(), Some(Stored { entry, content })).await?;
        }
        writer.commit(0).await.map(drop)
    }

    pub async fn read_kept_file(&self, account: AccountId, workspace: &str, name: &str) -> Result<Vec<u8>> {
        let stored = self.entry(account, workspace, 1, name.as_bytes()).await?.ok_or(Error::NoVersion)?;
        self.head(account, &stored, u64::MAX).await
    }
}
