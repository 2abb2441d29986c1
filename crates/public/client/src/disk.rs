//! What the account takes of the server's disk, and freeing some of it.

use reqwest::Method;
use towline_wire::api::DiskUsage;

use crate::{Client, Result};

impl Client {
    pub async fn disk_usage(&self) -> Result<DiskUsage> {
        Self::read(self.open(self.request(Method::GET, "/api/disk")).await?).await
    }

    /// Frees what is unused, and gives the usage as it was before, without the agents'. No agent loses anything.
    pub async fn prune(&self) -> Result<DiskUsage> {
        Self::read(self.open(self.request(Method::POST, "/api/disk/prune")).await?).await
    }
}
