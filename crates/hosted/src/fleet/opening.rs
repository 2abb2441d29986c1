//! Opens the runtime that the settings name, and clears away what dead servers have left on it.

use towline_engine::{Identity, Runtime};
use towline_store::Store;

use crate::{DataFolder, OpenError, Settings};

pub(crate) async fn open_runtime(
    folder: &DataFolder,
    settings: &Settings,
    store: &Store,
    identity: Identity,
) -> Result<Runtime, OpenError> {
    let runtime = Runtime::open(&settings.runtime, identity, &folder.sandboxes()).await?;
    // A replica sweeps a shared engine once it has joined, and beside its work: a dead node can hold a sweep up.
    if !(runtime.is_shared() && store.is_shared()) {
        sweep(&runtime, store).await?;
    }
    Ok(runtime)
}

pub(crate) async fn sweep(runtime: &Runtime, store: &Store) -> Result<(), OpenError> {
    let survey = runtime.survey().await?;
    let kept = store.agent_ids().await?.into_iter().map(|(id, _)| id.to_string()).collect();
    let replicas = if store.is_shared() { store.replicas().await? } else { Vec::new() };
    Ok(runtime.sweep(survey, &kept, &replicas.into_iter().map(|(replica, _)| replica.id).collect()).await?)
}
