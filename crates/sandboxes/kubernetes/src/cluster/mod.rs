//! Kubernetes: a pod for each instance, a claim for its files, and a connection to the pod's address for its link.

mod objects;
mod startup;

use std::fmt::Debug;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::api::{DeleteParams, ListParams, PostParams, Preconditions};
use kube::{Api, Client, Config, ResourceExt};
use serde::de::DeserializeOwned;
use towline_engine::Settings;
use towline_engine::labels::{DEPLOYMENT, Labels, engine_name};
use towline_engine::{Duplex, Engine, Resource, Result};
use towline_runtime::{EngineImages, Error, Identity, ImageReference, Progress, Spec, causes};

/// For one request to the API server.
const ANSWER_WAIT: std::time::Duration = std::time::Duration::from_secs(30);
/// Objects in one answer to a listing.
const PAGE_OBJECTS_MAX: u32 = 500;

pub(crate) struct Cluster {
    pods: Api<Pod>,
    claims: Api<PersistentVolumeClaim>,
    description: String,
    deployment: String,
    proxy_image: String,
    settings: Settings,
}

/// `step` completes the message "could not …".
fn failed(step: &str) -> impl Fn(kube::Error) -> Error {
    move |fault| match fault {
        kube::Error::Api(status) => Error::Engine(format!("Kubernetes refused to {step}: {}", status.message)),
        other => Error::Engine(format!("could not {step}: {}; check the cluster's API server", causes(&other))),
    }
}

fn has_status<T>(answer: &kube::Result<T>, codes: &[u16]) -> bool {
    matches!(answer, Err(kube::Error::Api(status)) if codes.contains(&status.code))
}

fn resource(object: &impl kube::Resource) -> Option<Resource> {
    Some(Resource { id: object.uid()?, labels: Labels::read(|name| object.labels().get(name))? })
}

impl Cluster {
    pub async fn connect(settings: &Settings, identity: &Identity) -> Result<Self> {
        towline_http::install_tls();
        let no_image = || Error::Invalid("set TOWLINE_PROXY_IMAGE to an image of this version of Towline".into());
        let proxy_image = settings.proxy_image.clone().ok_or_else(no_image)?;
        let mut config = Config::infer().await.map_err(|fault| {
            Error::Engine(format!("found no cluster: {}; run in a pod, or set KUBECONFIG", causes(&fault)))
        })?;
        config.connect_timeout = Some(ANSWER_WAIT);
        config.read_timeout = Some(ANSWER_WAIT);
        let namespace = settings.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        let client = Client::try_from(config).map_err(failed("connect"))?;
        let version = client.apiserver_version().await.map_err(failed("tell its version"))?;
        Ok(Self {
            pods: Api::namespaced(client.clone(), &namespace),
            claims: Api::namespaced(client, &namespace),
            description: format!("Kubernetes {}", version.git_version),
            deployment: identity.deployment.clone(),
            proxy_image,
            settings: settings.clone(),
        })
    }

    fn name(&self, sandbox: &str) -> String {
        engine_name(&self.deployment, sandbox)
    }

    async fn list<K: kube::Resource + Clone + DeserializeOwned + Debug>(&self, api: &Api<K>) -> Result<Vec<Resource>> {
        let selector = format!("{DEPLOYMENT}={}", self.deployment);
        let mut page = ListParams::default().labels(&selector).limit(PAGE_OBJECTS_MAX);
        let mut resources = Vec::new();
        loop {
            let list = api.list_metadata(&page).await.map_err(failed("list sandboxes"))?;
            let items = list.items.into_iter().map(|item| item.metadata);
            resources.extend(items.filter_map(|it| {
                Some(Resource { labels: Labels::read(|name| it.labels.as_ref()?.get(name))?, id: it.uid? })
            }));
            match list.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => page = page.continue_token(&token),
                None => return Ok(resources),
            }
        }
    }

    async fn claim(&self, sandbox: &str) -> Result<Option<PersistentVolumeClaim>> {
        self.claims.get_opt(&self.name(sandbox)).await.map_err(failed("get a claim"))
    }
}

/// Never by force, which would forget a pod that may still run on a node that cannot be reached.
async fn delete<K: Clone + DeserializeOwned + Debug>(api: &Api<K>, name: &str, uid: Option<String>) -> Result<()> {
    let preconditions = Some(Preconditions { uid, resource_version: None });
    match api.delete(name, &DeleteParams { preconditions, ..Default::default() }).await {
        // It has gone, or its name has passed to another.
        answer if has_status(&answer, &[404, 409]) => Ok(()),
        answer => answer.map(drop).map_err(failed("remove a sandbox")),
    }
}

#[async_trait]
impl EngineImages for Cluster {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn default_image(&self) -> ImageReference {
        self.settings.default_image.clone()
    }

    async fn image(&self, _: &str) -> Result<Option<ImageReference>> {
        Ok(None)
    }

    async fn running_image(&self, sandbox: &str) -> Result<String> {
        startup::image_id(self, sandbox).await
    }

    async fn pull(&self, _: &ImageReference, _: Progress<'_>) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Engine for Cluster {
    async fn containers(&self) -> Result<Vec<Resource>> {
        self.list(&self.pods).await
    }

    async fn container(&self, sandbox: &str) -> Result<Option<Resource>> {
        let name = self.name(sandbox);
        let foreign = || Error::Engine(format!("the pod {name} is not Towline's: delete it"));
        let pod = self.pods.get_opt(&name).await.map_err(failed("get a pod"))?;
        pod.map(|pod| resource(&pod).ok_or_else(foreign)).transpose()
    }

    async fn create(
        &self,
        spec: &Spec,
        image: &ImageReference,
        labels: &Labels,
        key: &str,
    ) -> Result<Option<Resource>> {
        match self.pods.create(&PostParams::default(), &objects::pod(self, spec, image, labels, key)).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(None),
            answer => Ok(resource(&answer.map_err(failed("create the sandbox's pod"))?)),
        }
    }

    async fn connect(&self, container: &Resource, key: &str) -> Result<Box<dyn Duplex>> {
        Ok(Box::new(startup::connect(self, container, key).await?))
    }

    async fn remove(&self, container: &Resource) -> Result<()> {
        delete(&self.pods, &self.name(&container.labels.sandbox), Some(container.id.clone())).await
    }

    async fn all_files(&self) -> Result<Vec<Resource>> {
        self.list(&self.claims).await
    }

    async fn files(&self, sandbox: &str) -> Result<Option<Resource>> {
        let is_whole = |claim: &PersistentVolumeClaim| {
            claim.metadata.deletion_timestamp.is_none()
                && claim.status.as_ref().and_then(|status| status.phase.as_deref()) != Some("Lost")
        };
        Ok(self.claim(sandbox).await?.filter(is_whole).as_ref().and_then(resource))
    }

    async fn create_files(&self, spec: &Spec, labels: &Labels) -> Result<()> {
        let created = self.claims.create(&PostParams::default(), &objects::claim(self, spec, labels)).await;
        created.map(drop).map_err(failed("create the sandbox's claim"))
    }

    async fn remove_files(&self, sandbox: &str) -> Result<bool> {
        let Some(claim) = self.claim(sandbox).await? else { return Ok(true) };
        if claim.metadata.deletion_timestamp.is_none() {
            delete(&self.claims, &claim.name_any(), claim.uid()).await?;
        }
        Ok(false)
    }

    /// Each pod has a copy of its own, which goes with it.
    async fn bundles(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn remove_bundle(&self, _: &str) -> Result<()> {
        Ok(())
    }
}
