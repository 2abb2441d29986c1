//! Reading one file of a version.

use towline_checkout::description::{self, Description};
use towline_link::snapshot::Kind;
use towline_wire::api::AccountId;

use crate::work::WORKSPACE;
use crate::{Error, Piece, Result, Stored, Version, Versions};

/// It has the name of each untracked file and of each tag.
const DESCRIPTION_BYTES_MAX: u64 = 256 << 20;

impl Versions {
    /// What a version has at `path`, which is from `/workspace`.
    pub async fn entry(
        &self,
        account: AccountId,
        workspace: &str,
        version: Version,
        path: &[u8],
    ) -> Result<Option<Stored>> {
        Ok(self.lookup(account, workspace, version, [[WORKSPACE, path].concat()].into()).await?.into_values().next())
    }

    /// The beginning of a regular file. It is empty for anything else.
    pub async fn head(&self, account: AccountId, stored: &Stored, bytes_max: u64) -> Result<Vec<u8>> {
        let wanted = if stored.entry.kind == Kind::File { stored.entry.size.min(bytes_max) as usize } else { 0 };
        let mut reader = self.reader(account);
        let mut pieces = reader.pieces(stored.content);
        let mut bytes = Vec::new();
        while bytes.len() < wanted {
            match pieces.next().await? {
                Some(Piece::Data(data)) => bytes.extend_from_slice(&data),
                Some(Piece::Hole(length)) => {
                    bytes.resize((bytes.len() as u64).saturating_add(length).min(wanted as u64) as usize, 0)
                }
                None => break,
            }
        }
        bytes.truncate(wanted);
        Ok(bytes)
    }

    /// What the archive that `version` was unpacked from says of itself. It is empty for one that Towline did not pack.
    pub async fn description(&self, account: AccountId, workspace: &str, version: Version) -> Result<Description> {
        match self.entry(account, workspace, version, description::PATH.as_bytes()).await? {
            Some(stored) if stored.entry.size > DESCRIPTION_BYTES_MAX => {
                Err(Error::TooLarge(format!("{} passes {} MiB", description::PATH, DESCRIPTION_BYTES_MAX >> 20)))
            }
            Some(stored) => Ok(Description::decode(&self.head(account, &stored, DESCRIPTION_BYTES_MAX).await?)),
            None => Ok(Description::default()),
        }
    }
}
