//! Requests about orphans: workspaces whose agents the store does not have.

use towline_wire::api::{Adoption, Agent, AgentId, Orphan, Slug, Start};
use towline_wire::endpoint::Network;
use uuid::Uuid;

use super::Host;
use crate::agent_spec::invalid;
use crate::ledger::Ledger;
use crate::{Caller, IsOwner, Result, unavailable};

const TITLE: &str = "Adopted workspace";

impl Host {
    pub async fn orphans(&self, _: IsOwner) -> Result<Vec<Orphan>> {
        let ids = self.0.find_orphans().await.map_err(unavailable)?;
        let needs_image = |id: AgentId| self.0.fleet.runtime.needs_image(&id.to_string());
        Ok(ids.into_iter().map(|id| Orphan { id, needs_image: needs_image(id) }).collect())
    }

    async fn orphan(&self, owner: IsOwner, id: &str) -> Result<Orphan> {
        let id = id.parse::<AgentId>().ok();
        let found = self.orphans(owner).await?.into_iter().find(|orphan| Some(orphan.id) == id);
        found.ok_or_else(|| Slug::NotFound.because("there is no such orphan"))
    }

    /// Makes an idle agent of the owner's, with the orphan's id and files. What the first agent was allowed is not
    /// known any more, so this one gets no network, and no model unless one is named.
    pub async fn adopt_orphan(&self, caller: &Caller, id: &str, adoption: Adoption) -> Result<Agent> {
        let orphan = self.orphan(caller.require_owner("adopt orphans")?, id).await?;
        let mut start = Start::default();
        start.model = adoption.model.or_else(|| Some("shell".into()));
        start.image = adoption.image;
        start.network = Some(Network::None);
        let variables = self.0.new_variables(caller, None)?;
        let mut agent_spec = self.agent_spec(caller, start, TITLE.into(), &variables)?;
        if self.0.fleet.runtime.engine().is_none() && agent_spec.container.is_on_host() == orphan.needs_image {
            return Err(invalid(match orphan.needs_image {
                true => "this workspace was made on an image: name that image, or any other that has a shell",
                false => "this workspace was made on `host`: name no image",
            }));
        }
        self.0.image(caller, &mut agent_spec.container).await?;
        let ledger = Ledger::adopted(Uuid::new_v4().as_u64_pair().1);
        let created = self.create(caller, orphan.id, None, agent_spec, &variables, ledger).await?;
        self.0.find_orphans().await.map_err(unavailable)?;
        created.ok_or_else(|| Slug::NotFound.because("there is no such orphan"))
    }

    pub async fn remove_orphan(&self, owner: IsOwner, id: &str) -> Result<()> {
        let orphan = self.orphan(owner, id).await?;
        let _room = self.0.reserve.borrow();
        self.0.fleet.runtime.remove_files(&orphan.id.to_string()).await.map_err(unavailable)?;
        self.0.find_orphans().await.map(drop).map_err(unavailable)
    }
}
