//! The Docker and Podman runtime. All but [`open`] is behind the feature `docker`.

#[cfg(feature = "docker")]
mod daemon;

use std::sync::Arc;

use towline_engine::Settings;
use towline_runtime::{Error, Identity, Runtime};

/// Connects to the daemon that the settings name.
#[cfg(feature = "docker")]
pub async fn open(settings: &Settings, identity: Identity) -> Result<Arc<dyn Runtime>, Error> {
    let engine = daemon::Docker::connect(settings, &identity).await?;
    towline_engine::open(engine, settings, identity)
}

#[cfg(not(feature = "docker"))]
pub async fn open(_: &Settings, _: Identity) -> Result<Arc<dyn Runtime>, Error> {
    Err(towline_engine::not_built("docker"))
}
