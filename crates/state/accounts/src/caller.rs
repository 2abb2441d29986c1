//! Who is asking, and what they have been granted.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;
use towline_model::{ModelId, Providers};
use towline_refusal::Result;
use towline_wire::api::{AccountId, Grants, Slug};
use uuid::Uuid;

#[derive(Clone)]
pub struct Caller {
    pub id: AccountId,
    /// `None` for the owner, who needs none.
    pub grants: Option<Arc<Grants>>,
    /// Whether another replica has passed its request on, which is then not passed on again.
    pub forwarded: bool,
    pub(crate) revoked: CancellationToken,
}

/// Proof that the caller is the server's owner.
pub struct IsOwner(());

impl Caller {
    /// Resolves when the account is deleted, upon which its sockets are to be closed.
    pub async fn revoked(&self) {
        self.revoked.cancelled().await;
    }

    pub fn require_owner(&self, to: &str) -> Result<IsOwner> {
        match self.grants {
            None => Ok(IsOwner(())),
            Some(_) => Err(Slug::Forbidden.because(format!("only the server's owner may {to}"))),
        }
    }

    pub fn is_owner(&self) -> bool {
        self.grants.is_none()
    }

    /// GitHub's names have no letter case.
    pub fn may_use_app_for(&self, repository: &str) -> bool {
        let granted = |pattern: &String| matches(&pattern.to_lowercase(), &repository.to_lowercase());
        self.grants.as_ref().is_none_or(|grants| grants.repositories.iter().any(granted))
    }

    pub fn require_model(&self, model: &ModelId, providers: &Providers) -> Result<()> {
        let Some(grants) = &self.grants else { return Ok(()) };
        let name = model.to_string();
        let granted = match &grants.models {
            None => *model == ModelId::Shell || providers.choose(None).is_ok_and(|default| default == *model),
            Some(patterns) => patterns.iter().any(|pattern| matches(pattern, &name)),
        };
        granted
            .then_some(())
            .ok_or_else(|| Slug::Forbidden.because(format!("ask the owner to grant you the model {name}")))
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    let pattern = pattern.trim();
    pattern.strip_suffix('*').map_or(name == pattern, |start| name.starts_with(start))
}

/// Tokens are long and random, so a plain hash keeps them safe, and comparing hashes tells a timer nothing.
pub(crate) fn token_hash(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}

pub fn new_token() -> String {
    format!("tl_{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())
}
