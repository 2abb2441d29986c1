//! A hosted agent, with all that it takes to start its sandbox.

use std::sync::Arc;

use towline_sandbox::{Error, Files};
use towline_wire::api::{AccountId, AgentId};

use crate::charter::Charter;
use crate::fleet::{Image, Lease, Use, Wanted};
use crate::host::Shared;
use crate::origin::{self, Origin};
use crate::plan::Guest;
use crate::repository::Repository;
use crate::{Caller, Result, unavailable};

pub(crate) struct Errand {
    pub shared: Arc<Shared>,
    pub id: AgentId,
    pub caller: Caller,
    pub charter: Charter,
    pub guest: Option<Result<Guest>>,
    image: Option<Image>,
}

impl Errand {
    /// The first time, this pulls the agent's image.
    pub async fn new(shared: Arc<Shared>, id: AgentId, account: AccountId) -> Result<Self> {
        let (caller, mut charter) = (shared.accounts.by_id(account).await?, shared.charter(id).await?);
        let pinned = charter.container.digest.is_some();
        let image = shared.image(&caller, &mut charter.container).await?;
        // An agent that has been uninstalled since fails its turns, but its files can still be had.
        let guest = charter.plan.guest(&caller, &shared.settings.current(), image.as_ref()).transpose();
        let errand = Self { shared, id, caller, charter, guest, image };
        if errand.charter.container.digest.is_some() && !pinned {
            errand.store_charter().await?;
        }
        Ok(errand)
    }

    pub async fn store_charter(&self) -> Result<()> {
        let charter = serde_json::to_string(&self.charter).map_err(unavailable)?;
        self.shared.store.amend_charter(self.id, self.shared.fence(self.id).await?, &charter).await.map_err(unavailable)
    }

    pub async fn lease(&self, files: Files, kind: Use) -> std::result::Result<Lease, Error> {
        let container = &self.charter.container;
        let mut spec = container.spec(self.id.to_string(), files).map_err(|refusal| Error::Invalid(refusal.message))?;
        // Asked at the last moment, so that a replica which has been frozen starts nothing when it thaws.
        spec.fence = self.shared.fence(self.id).await.map_err(|refusal| Error::NotUp(refusal.message))?;
        let origin = self.shared.origin(&self.caller, self.id, &self.charter);
        let guest = self.guest.iter().flatten().next().map(|guest| (self.shared.inference(&self.caller), &*guest.lend));
        self.shared
            .fleet
            .lease(Wanted { spec, guest, caller: &self.caller, container, image: self.image.clone(), origin, kind })
            .await
    }
}

impl Shared {
    pub(crate) fn origin(&self, caller: &Caller, id: AgentId, charter: &Charter) -> Option<Arc<Origin>> {
        let Some(Repository::GitHub(name)) = &charter.repository else { return None };
        Some(Arc::new(Origin {
            repositories: self.repositories.clone(),
            caller: caller.clone(),
            name: name.clone(),
            branch: origin::branch(id),
            pushes: origin::Pushes::new(self.store.clone(), id),
            base: charter.base.clone(),
            title: charter.title.clone(),
        }))
    }
}
