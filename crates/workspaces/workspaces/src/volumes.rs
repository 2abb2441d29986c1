//! Requests about an account's volumes.

use crate::require_embedded;
use std::sync::Arc;

use towline_accounts::Caller;
use towline_embedded::VolumeInfo;
use towline_refusal::{Result, invalid, unavailable};
use towline_runtime::{Error, Mount, Runtime};
use towline_wire::api::Refusal;
use towline_wire::endpoint::VolumeMount;
use towline_wire::volume::Volume;

fn refusal(error: Error) -> Refusal {
    if matches!(error, Error::Invalid(_)) { invalid(error) } else { unavailable(error) }
}

pub struct Volumes {
    volumes: towline_embedded::Volumes,
    runtime: Arc<dyn Runtime>,
}

impl Volumes {
    pub fn open(folder: &std::path::Path, runtime: Arc<dyn Runtime>) -> std::result::Result<Self, Error> {
        Ok(Self { volumes: towline_embedded::Volumes::open(folder)?, runtime })
    }

    fn require_volumes(&self) -> Result<()> {
        require_embedded(&*self.runtime, "has no volumes", "keep files in a hosted agent's workspace, or copy them out")
    }

    /// `work` gets the account's name and its quota. It syncs files, so it has a thread of its own.
    async fn on_volumes<T: Send + 'static>(
        &self,
        caller: &Caller,
        work: impl FnOnce(&towline_embedded::Volumes, &str, Option<u64>) -> std::result::Result<T, Error> + Send + 'static,
    ) -> Result<T> {
        self.require_volumes()?;
        let volumes = self.volumes.clone();
        let account = caller.id.to_string();
        let quota = caller.grants.as_ref().map(|grants| grants.disk);
        tokio::task::spawn_blocking(move || work(&volumes, &account, quota))
            .await
            .map_err(unavailable)?
            .map_err(refusal)
    }

    pub async fn list(&self, caller: &Caller) -> Result<Vec<Volume>> {
        let volumes = self.on_volumes(caller, |volumes, account, _| volumes.list(account)).await?;
        Ok(volumes.into_iter().map(|VolumeInfo { name, bytes, created }| Volume { name, bytes, created }).collect())
    }

    pub async fn capacity(&self, caller: &Caller) -> Result<u64> {
        self.on_volumes(caller, towline_embedded::Volumes::capacity).await
    }

    /// False when there is no capacity for it.
    pub async fn create(&self, caller: &Caller, name: String, bytes: u64) -> Result<bool> {
        self.on_volumes(caller, move |volumes, account, quota| volumes.create(account, &name, bytes, quota)).await
    }

    /// False when it is mounted, and so kept.
    pub async fn delete(&self, caller: &Caller, name: &str) -> Result<bool> {
        self.require_volumes()?;
        self.volumes.delete(&caller.id.to_string(), name).await.map_err(refusal)
    }

    pub fn mount(&self, caller: &Caller, mount: &VolumeMount) -> Result<Mount> {
        self.require_volumes()?;
        let target = mount.container_path.checked().map_err(invalid)?;
        self.volumes
            .mount(&caller.id.to_string(), &mount.host_name, &mount.host_relative_path, &target)
            .map_err(refusal)
    }
}
