//! The Kubernetes runtime. All but [`open`] is behind the feature `kubernetes`.

#[cfg(feature = "kubernetes")]
mod cluster;

use std::sync::Arc;

use towline_engine::Settings;
use towline_runtime::{Error, Identity, Runtime};

/// Connects to the cluster that this pod is in, or that `KUBECONFIG` names.
#[cfg(feature = "kubernetes")]
pub async fn open(settings: &Settings, identity: Identity) -> Result<Arc<dyn Runtime>, Error> {
    let engine = cluster::Cluster::connect(settings, &identity).await?;
    towline_engine::open(engine, settings, identity)
}

#[cfg(not(feature = "kubernetes"))]
pub async fn open(_: &Settings, _: Identity) -> Result<Arc<dyn Runtime>, Error> {
    Err(towline_engine::not_built("kubernetes"))
}
