//! What it takes to start a sandbox on a workspace, and the spec that the runtime is given for it.

use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use towline_accounts::Caller;
use towline_embedded::Lent;
use towline_runtime::{Error, Files, HostView, Mount, Spec};
use towline_settings::Settings;
use towline_settings::shells::AgentVariables;
use towline_wire::endpoint::Network;

use crate::{Brought, Container, Image, Origin, Source, Use, WorkspaceId};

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
    /// The folder of the copy that the container has brought.
    pub dependencies: Option<PathBuf>,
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
        let interpreters = self.container.brought.iter().flat_map(|brought| &brought.interpreters);
        let lend: Vec<_> = self.lend.iter().chain(interpreters.filter(|it| Lent::can_lend(it))).cloned().collect();
        // Toolchains are the owner's alone.
        let lent = match self.image.is_none() && self.caller.is_owner() {
            true => settings.lent_with(&self.variables, &lend)?,
            false => Lent::default(),
        };
        let spec = self.container.spec(self.id.to_string(), files);
        let mut spec = spec.map_err(|refusal| Error::Invalid(refusal.message))?;
        spec.fence = self.fence;
        spec.mounts.extend(self.volumes.iter().cloned());
        spec.image = match &self.image {
            Some(Image::Unpacked(image)) => towline_runtime::Image::Layers(image.root()),
            Some(Image::OnEngine(image)) => towline_runtime::Image::Reference(image.clone()),
            None => towline_runtime::Image::Host(self.with_brought(lent.view(online))),
        };
        // uv takes any copy of a project for changed, and `uv run` would download a build backend to install it again.
        let no_sync = (!online && !self.container.path_first.is_empty()).then(|| ("UV_NO_SYNC".into(), "1".into()));
        let defaults = crate::gateways::variables(settings, &lent, online)
            .into_iter()
            .chain(self.env.iter().cloned())
            .chain(no_sync);
        spec.env.extend(defaults.filter(|(name, _)| !self.container.env.contains_key(name)));
        Ok((spec, lent))
    }

    fn with_brought(&self, mut view: HostView) -> HostView {
        let Some(Brought { working_tree, paths, .. }) = &self.container.brought else { return view };
        // A program such as uv may be in the virtual environment itself.
        view.shown.retain(|(_, at)| {
            !at.strip_prefix(working_tree).is_ok_and(|at| paths.iter().any(|path| at.starts_with(path)))
        });
        HostView { dependencies: self.dependencies.clone(), working_tree: Some(working_tree.clone()), ..view }
    }
}
