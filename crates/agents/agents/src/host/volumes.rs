//! Requests about an account's volumes.

use towline_embedded::{Error, Mount, VolumeInfo, Volumes};
use towline_wire::api::Refusal;
use towline_wire::endpoint::VolumeMount;
use towline_wire::volume::Volume;

use super::Host;
use crate::agent_spec::invalid;
use crate::{Caller, Result, unavailable};

fn refusal(error: Error) -> Refusal {
    if matches!(error, Error::Invalid(_)) { invalid(error) } else { unavailable(error) }
}

impl Host {
    fn require_volumes(&self) -> Result<()> {
        self.0.fleet.require_embedded("has no volumes", "keep files in a hosted agent's workspace, or copy them out")
    }

    /// `work` gets the account's name and its quota. It syncs files, so it has a thread of its own.
    async fn on_volumes<T: Send + 'static>(
        &self,
        caller: &Caller,
        work: impl FnOnce(&Volumes, &str, Option<u64>) -> std::result::Result<T, Error> + Send + 'static,
    ) -> Result<T> {
        self.require_volumes()?;
        let volumes = self.0.volumes.clone();
        let account = caller.id.to_string();
        let quota = caller.grants.as_ref().map(|grants| grants.disk);
        tokio::task::spawn_blocking(move || work(&volumes, &account, quota))
            .await
            .map_err(unavailable)?
            .map_err(refusal)
    }

    pub async fn volumes(&self, caller: &Caller) -> Result<Vec<Volume>> {
        let volumes = self.on_volumes(caller, |volumes, account, _| volumes.list(account)).await?;
        Ok(volumes.into_iter().map(|VolumeInfo { name, bytes, created }| Volume { name, bytes, created }).collect())
    }

    pub async fn volume_capacity(&self, caller: &Caller) -> Result<u64> {
        self.on_volumes(caller, Volumes::capacity).await
    }

    /// False when there is no capacity for it.
    pub async fn create_volume(&self, caller: &Caller, name: String, bytes: u64) -> Result<bool> {
        self.on_volumes(caller, move |volumes, account, quota| volumes.create(account, &name, bytes, quota)).await
    }

    /// False when it is mounted, and so kept.
    pub async fn delete_volume(&self, caller: &Caller, name: &str) -> Result<bool> {
        self.require_volumes()?;
        self.0.volumes.delete(&caller.id.to_string(), name).await.map_err(refusal)
    }

    pub(super) fn mount_volume(&self, caller: &Caller, mount: &VolumeMount) -> Result<Mount> {
        self.require_volumes()?;
        let target = mount.container_path.checked().map_err(invalid)?;
        self.0
            .volumes
            .mount(&caller.id.to_string(), &mount.host_name, &mount.host_relative_path, &target)
            .map_err(refusal)
    }
}
