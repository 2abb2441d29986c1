//! Opens the runtime that the settings name, and clears away what earlier servers left on it.

use std::collections::HashSet;

use towline_engine::{Identity, Runtime};
use towline_store::Store;
use uuid::Uuid;

use crate::{DataFolder, OpenError, Settings};

/// Holds the id that tells this data folder's sandboxes from others on one engine.
const DEPLOYMENT_FILE: &str = "deployment";

pub(crate) async fn open_runtime(
    folder: &DataFolder,
    settings: &Settings,
    store: &Store,
) -> Result<Runtime, OpenError> {
    let deployment = match folder.read(DEPLOYMENT_FILE)? {
        Some(deployment) => deployment,
        None => {
            let deployment = Uuid::new_v4().simple().to_string();
            folder.write(DEPLOYMENT_FILE, &format!("{deployment}\n"))?;
            deployment
        }
    };
    let identity = Identity { deployment, incarnation: Uuid::new_v4().to_string() };
    let runtime = Runtime::open(&settings.runtime, identity, &folder.path().join("sandboxes")).await?;
    let survey = runtime.survey().await?;
    let kept = store.agent_ids().await?.into_iter().map(|(id, _)| id.to_string()).collect();
    runtime.sweep(survey, &kept, &HashSet::new()).await?;
    Ok(runtime)
}
