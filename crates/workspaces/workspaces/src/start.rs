//! What it takes to start a sandbox on a workspace, and the spec that the runtime is given for it.

use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use towline_accounts::Caller;
use towline_embedded::Lent;
use towline_runtime::{Error, Files, Mount, Spec};
use towline_settings::Settings;
use towline_settings::shells::AgentVariables;
use towline_wire::endpoint::Network;

use crate::{Container, Image, Origin, Source, Use, WorkspaceId};

#[derive(Clone)]
pub struct OpenRequest {
    pub id: WorkspaceId,
    pub source: Source,
    pub kind: Use,
    pub caller: Caller,
    /// See [`Spec::fence`].
    pub fence: u64,
    pub container: Container,
    /// `None` for the embedded runtime's `host`.
    pub image: Option<Image>,
    pub volumes: Vec<Mount>,
    /// They say which toolchains are lent on `host`, with the folders in `lend`.
    pub variables: AgentVariables,
    pub lend: Vec<PathBuf>,
    /// For a fork: its own git branch, which takes the place of its parent's in what is restored.
    pub branch: Option<String>,
    pub origin: Option<Arc<Origin>>,
    /// Further routes for the sandbox's port 80, and the variables that lead its programs to them.
    pub services: Router,
    pub env: Vec<(String, String)>,
    /// Told of each host that the network policy refuses.
    pub on_refused_host: Arc<dyn Fn(&str) + Send + Sync>,
}

impl OpenRequest {
    /// It reads the host's folders, so it blocks.
    pub(crate) fn spec(&self, settings: &Settings, files: Files) -> Result<(Spec, Lent), Error> {
        let online = self.container.network != Network::None;
        // Toolchains are the owner's alone.
        let lent = match self.image.is_none() && self.caller.is_owner() {
            true => settings.lent_with(&self.variables, &self.lend)?,
            false => Lent::default(),
        };
        let spec = self.container.spec(self.id.to_string(), files);
        let mut spec = spec.map_err(|refusal| Error::Invalid(refusal.message))?;
        spec.fence = self.fence;
        spec.mounts.extend(self.volumes.iter().cloned());
        spec.image = match &self.image {
            Some(Image::Unpacked(image)) => towline_runtime::Image::Layers(image.root()),
            Some(Image::OnEngine(image)) => towline_runtime::Image::Reference(image.clone()),
            None => towline_runtime::Image::Host(lent.view(online)),
        };
        let defaults = crate::gateways::variables(settings, &lent, online).into_iter().chain(self.env.iter().cloned());
        spec.env.extend(defaults.filter(|(name, _)| !self.container.env.contains_key(name)));
        Ok((spec, lent))
    }
}
