//! Opens the runtime that the settings name. A new runtime gets its line here.

use std::path::Path;
use std::sync::Arc;

use towline_embedded::EmbeddedRuntime;
use towline_engine::{Kind, Settings};
use towline_runtime::{Error, Identity, Runtime};

/// `folder` is for the embedded runtime's files.
pub async fn open(settings: &Settings, identity: Identity, folder: &Path) -> Result<Arc<dyn Runtime>, Error> {
    match settings.kind {
        Kind::Embedded => Ok(Arc::new(EmbeddedRuntime::open(folder)?)),
        Kind::Docker => towline_docker::open(settings, identity).await,
        Kind::Kubernetes => towline_kubernetes::open(settings, identity).await,
    }
}
