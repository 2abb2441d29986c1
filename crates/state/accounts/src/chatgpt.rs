//! The owner's sign-in with ChatGPT, by OpenAI's flow for open-source apps: OAuth with PKCE, and a client that is
//! registered for each user. See <https://developers.openai.com/siwc/token-sharing-open-source>.

mod id_token;
mod openai;
mod record;
mod renewal;
mod sign_in;

use std::sync::Arc;

use towline_model::{AccessTokens, ModelId, Plan};
use towline_refusal::Result;
use towline_store::Store;
use towline_wire::api::{ChatgptSignOut, ChatgptStatus};
use url::Url;

use self::openai::OpenAi;
use self::record::Records;
use self::renewal::Renewer;
use crate::{Caller, IsOwner, Sealer};

pub struct ChatGpt {
    openai: Arc<OpenAi>,
    records: Records,
    renewer: Renewer,
}

impl ChatGpt {
    /// `stand_in` takes the place of both of OpenAI's hosts, for tests.
    pub fn new(store: Store, sealer: Arc<Sealer>, stand_in: Option<&Url>) -> Self {
        let openai = Arc::new(OpenAi::new(stand_in));
        let records = Records::new(store, sealer, &openai.issuer);
        Self { renewer: Renewer::new(openai.clone(), records.clone()), openai, records }
    }

    /// For calls to a model that is already chosen, which find out for themselves whether the owner is signed in.
    /// `None` for any other account: a plan may serve only its subscriber.
    pub fn plan(&self, caller: &Caller) -> Option<Plan> {
        caller.is_owner().then(|| self.plan_with(Vec::new()))
    }

    /// For choosing a model.
    pub async fn plan_if_signed_in(&self, caller: &Caller) -> Result<Option<Plan>> {
        if !caller.is_owner() {
            return Ok(None);
        }
        let record = self.records.read().await?;
        Ok(record.session.map(|_| self.plan_with(record.models)))
    }

    fn plan_with(&self, models: Vec<String>) -> Plan {
        Plan { base_url: self.openai.api.clone(), models, tokens: Arc::new(self.renewer.clone()) }
    }

    /// Asks OpenAI for the plan's models anew. If it does not say, they are those of the last time.
    pub async fn status(&self, _: IsOwner) -> Result<ChatgptStatus> {
        if let Ok(token) = self.renewer.access_token(None).await {
            match self.openai.models(&token).await {
                Ok(models) => self.records.change(|record| record.models = models.clone()).await?,
                Err(error) => tracing::warn!("the models of the ChatGPT plan were not listed: {error}"),
            }
        }
        let record = self.records.read().await?;
        let mut status = ChatgptStatus::default();
        status.email = record.registration.and_then(|registration| registration.identity?.email);
        if record.session.is_some() {
            let plan = self.plan_with(record.models);
            let default = plan.default_model();
            let others = plan.models.iter().map(String::as_str).filter(|name| *name != default);
            let ids = [default].into_iter().chain(others).map(|name| ModelId::ChatGpt(name.into()).to_string());
            status.models = ids.collect();
            status.signed_in = true;
        }
        Ok(status)
    }

    /// The registration stays, so that the next sign-in does not add a second app to the user's account.
    pub async fn sign_out(&self, _: IsOwner) -> Result<ChatgptSignOut> {
        let revoked = match self.records.change(|record| record.session.take()).await? {
            Some(session) => self.openai.revoke(&session).await,
            None => true,
        };
        Ok(ChatgptSignOut { revoked })
    }
}

#[cfg(test)]
mod tests;
