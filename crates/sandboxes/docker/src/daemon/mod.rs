//! Docker and Podman: a container for each instance, three volumes for its files, and an attach for its link.

mod attach;
mod bundle;
mod container;
mod images;

use std::collections::{HashMap, HashSet};

use async_trait::async_trait;
use bollard::errors::Error as ApiError;
use bollard::models::VolumeCreateRequest;
use bollard::query_parameters::{
    CreateContainerOptions, ListContainersOptions, ListVolumesOptions, RemoveContainerOptions, RemoveVolumeOptions,
};
use futures_util::future::try_join_all;
use serde::Serialize;
use serde_json::Value;
use towline_engine::Settings;
use towline_engine::labels::{DEPLOYMENT, Labels, engine_name};
use towline_engine::{Duplex, Engine, KEPT, Resource, Result};
use towline_runtime::{EngineImages, Error, Identity, ImageReference, Progress, Spec, causes};

const DEFAULT_HOST: &str = "unix:///var/run/docker.sock";
const API_VERSION_MIN: (usize, usize) = (1, 41);
const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

pub(crate) struct Docker {
    api: bollard::Docker,
    description: String,
    identity: Identity,
    settings: Settings,
    /// False for a rootless engine that lacks the cpu controller, where Podman would fail each start.
    weighs_processors: bool,
    /// Whether this server's bundle has been uploaded completely.
    installed: tokio::sync::Mutex<bool>,
}

/// `step` completes the message "could not …".
fn failed(step: &str) -> impl Fn(ApiError) -> Error {
    move |fault| match fault {
        ApiError::DockerResponseServerError { message, .. } | ApiError::DockerStreamError { error: message } => {
            Error::Engine(format!("the container engine could not {step}: {}", message.trim()))
        }
        other => Error::Engine(format!("could not {step}: {}; check the container engine", causes(&other))),
    }
}

fn status(fault: &ApiError) -> Option<u16> {
    match fault {
        ApiError::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

/// Podman answers 500, and not 404, when a container or a volume goes while a request is using it.
fn vanished(fault: &ApiError, kind: &str) -> bool {
    matches!(fault, ApiError::DockerResponseServerError { status_code: 500, message }
        if message.trim_end().ends_with(&format!("no such {kind}")))
}

fn found<T>(answer: std::result::Result<T, ApiError>, step: &str) -> Result<Option<T>> {
    match answer {
        Err(fault) if status(&fault) == Some(404) => Ok(None),
        Err(fault) if vanished(&fault, "container") || vanished(&fault, "volume") => Ok(None),
        answer => answer.map(Some).map_err(failed(step)),
    }
}

/// Podman's containers have states, such as `stopped`, that Docker's types cannot hold.
fn untyped(answer: std::result::Result<impl Serialize, ApiError>) -> std::result::Result<Value, ApiError> {
    Ok(match answer {
        Err(ApiError::JsonDataError { contents, .. }) => serde_json::from_str(&contents)?,
        answer => serde_json::to_value(answer?)?,
    })
}

fn resource(id: &Value, labels: &Value) -> Option<Resource> {
    let labels: HashMap<String, String> = serde_json::from_value(labels.clone()).ok()?;
    Some(Resource { id: id.as_str()?.into(), labels: Labels::read(|name| labels.get(name))? })
}

impl Docker {
    pub async fn connect(settings: &Settings, identity: &Identity) -> Result<Self> {
        towline_http::install_tls();
        let host = settings.docker_host.as_deref().unwrap_or(DEFAULT_HOST).trim_end_matches('/');
        let unreachable = |fault: ApiError| {
            let remedy = "start it, or set DOCKER_HOST to its address, such as unix:///run/podman/podman.sock";
            Error::Engine(format!("could not reach the container engine at {host}: {}; {remedy}", causes(&fault)))
        };
        let api = bollard::Docker::connect_with_host(host).map_err(unreachable)?;
        let api = api.negotiate_version().await.map_err(unreachable)?;
        let version = untyped(api.version().await).map_err(unreachable)?;
        let spoken = api.client_version();
        let product = version["Components"][0]["Name"].as_str().filter(|name| *name != "Engine").unwrap_or("Docker");
        let description = format!("{product} {}", version["Version"].as_str().unwrap_or_default());
        if (spoken.major_version, spoken.minor_version) < API_VERSION_MIN {
            return Err(Error::Engine(format!("{description} speaks API {spoken}: upgrade it to one with 1.41")));
        }
        if version["Os"] != "linux" || version["Arch"] != ARCHITECTURE {
            let cause =
                format!("{description} is not on linux/{ARCHITECTURE}: run the server on the engine's platform");
            return Err(Error::Engine(cause));
        }
        let info = untyped(api.info().await).map_err(unreachable)?;
        let is_rootless = info["SecurityOptions"].as_array().is_some_and(|it| it.contains(&"name=rootless".into()));
        Ok(Self {
            api,
            description,
            identity: identity.clone(),
            settings: settings.clone(),
            weighs_processors: !is_rootless || info["CPUShares"] == true,
            installed: false.into(),
        })
    }

    fn name(&self, sandbox: &str) -> String {
        engine_name(&self.identity.deployment, sandbox)
    }

    fn volumes(&self, sandbox: &str) -> [String; KEPT.len()] {
        KEPT.map(|(part, _)| format!("{}.{part}", self.name(sandbox)))
    }

    fn of_this_deployment(&self) -> Option<HashMap<String, Vec<String>>> {
        Some([("label".into(), vec![format!("{DEPLOYMENT}={}", self.identity.deployment)])].into())
    }

    async fn volume_labels(&self) -> Result<Vec<HashMap<String, String>>> {
        let options = ListVolumesOptions { filters: self.of_this_deployment() };
        let list = untyped(self.api.list_volumes(Some(options)).await).map_err(failed("list volumes"))?;
        let volumes = list["Volumes"].as_array().into_iter().flatten();
        Ok(volumes.filter_map(|volume| serde_json::from_value(volume["Labels"].clone()).ok()).collect())
    }

    async fn create_volume(&self, name: String, labels: HashMap<String, String>) -> Result<()> {
        let request = VolumeCreateRequest { name: Some(name), labels: Some(labels), ..Default::default() };
        untyped(self.api.create_volume(request).await).map(drop).map_err(failed("create a volume"))
    }

    /// False while a container uses it.
    async fn remove_volume(&self, name: &str) -> Result<bool> {
        match self.api.remove_volume(name, None::<RemoveVolumeOptions>).await {
            Err(fault) if status(&fault) == Some(409) || vanished(&fault, "container") => Ok(false),
            answer => found(answer, "remove a volume").map(|_| true),
        }
    }

    async fn remove_container(&self, id: &str) -> Result<()> {
        let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
        match self.api.remove_container(id, Some(options)).await {
            // It removes itself when it ends. Docker answers 409 meanwhile, and Podman may answer 500.
            Err(fault) if matches!(status(&fault), Some(409 | 500)) => {
                tracing::debug!("removing the container {id}: {fault}");
                Ok(())
            }
            answer => found(answer, "remove a container").map(drop),
        }
    }
}

#[async_trait]
impl EngineImages for Docker {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn default_image(&self) -> ImageReference {
        self.settings.default_image.clone()
    }

    async fn image(&self, name: &str) -> Result<Option<ImageReference>> {
        images::find(&self.api, name).await
    }

    async fn running_image(&self, sandbox: &str) -> Result<String> {
        let container = untyped(self.api.inspect_container(&self.name(sandbox), None).await);
        let container = container.map_err(failed("inspect a container"))?;
        images::pinned(&self.api, container["Image"].as_str().unwrap_or_default()).await
    }

    async fn pull(&self, image: &ImageReference, progress: Progress<'_>) -> Result<()> {
        images::pull(&self.api, image, progress).await
    }
}

#[async_trait]
impl Engine for Docker {
    async fn containers(&self) -> Result<Vec<Resource>> {
        let options = ListContainersOptions { all: true, filters: self.of_this_deployment(), ..Default::default() };
        let list = untyped(self.api.list_containers(Some(options)).await).map_err(failed("list containers"))?;
        Ok(list.as_array().into_iter().flatten().filter_map(|it| resource(&it["Id"], &it["Labels"])).collect())
    }

    async fn container(&self, sandbox: &str) -> Result<Option<Resource>> {
        let name = self.name(sandbox);
        let container = found(untyped(self.api.inspect_container(&name, None).await), "inspect a container")?;
        let foreign = || Error::Engine(format!("the container {name} is not Towline's: remove or rename it"));
        container.map(|it| resource(&it["Id"], &it["Config"]["Labels"]).ok_or_else(foreign)).transpose()
    }

    async fn create(&self, spec: &Spec, image: &ImageReference, labels: &Labels, _: &str) -> Result<Option<Resource>> {
        let body = container::body(self, spec, image, labels, self.install_bundle().await?);
        let options = CreateContainerOptions { name: Some(self.name(&spec.name)), ..Default::default() };
        match self.api.create_container(Some(options), body).await {
            Ok(created) => Ok(Some(Resource { id: created.id, labels: labels.clone() })),
            // Podman says so with a status of 500.
            Err(fault) if status(&fault) == Some(409) || fault.to_string().contains("already in use") => Ok(None),
            Err(fault) => Err(failed("create the sandbox")(fault)),
        }
    }

    async fn connect(&self, container: &Resource, _: &str) -> Result<Box<dyn Duplex>> {
        // Podman takes the request, and uses its service's runtime all the same.
        if let Some(asked) = &self.settings.oci_runtime {
            let made = untyped(self.api.inspect_container(&container.id, None).await);
            if made.map_err(failed("inspect a container"))?["HostConfig"]["Runtime"] != *asked {
                let remedy = "start its service with that as --runtime, and leave TOWLINE_OCI_RUNTIME unset";
                return Err(Error::Engine(format!("{} ignores the OCI runtime {asked}: {remedy}", self.description)));
            }
        }
        attach::start(&self.api, &container.id).await
    }

    async fn remove(&self, container: &Resource) -> Result<()> {
        // It returns when the proxy has exited. It fails if the container is removing itself, or has never run.
        if let Err(fault) = self.api.stop_container(&container.id, None).await {
            tracing::debug!("stopping the container {}: {fault}", container.id);
        }
        self.remove_container(&container.id).await
    }

    async fn all_files(&self) -> Result<Vec<Resource>> {
        let volumes = self.volume_labels().await?;
        let mut seen = HashSet::new();
        let labels = volumes.iter().filter_map(|labels| Labels::read(|name| labels.get(name)));
        Ok(labels
            .filter(|it| seen.insert(it.sandbox.clone()))
            .map(|labels| Resource { id: String::new(), labels })
            .collect())
    }

    async fn files(&self, sandbox: &str) -> Result<Option<Resource>> {
        let volumes = try_join_all(self.volumes(sandbox).map(|name| async move {
            let volume = found(untyped(self.api.inspect_volume(&name).await), "inspect a volume")?;
            Ok::<_, Error>(volume.and_then(|volume| resource(&"".into(), &volume["Labels"])))
        }));
        Ok(volumes.await?.into_iter().collect::<Option<Vec<_>>>().and_then(|mut volumes| volumes.pop()))
    }

    async fn create_files(&self, spec: &Spec, labels: &Labels) -> Result<()> {
        try_join_all(self.volumes(&spec.name).map(|name| self.create_volume(name, labels.written()))).await.map(drop)
    }

    async fn remove_files(&self, sandbox: &str) -> Result<bool> {
        let gone = try_join_all(self.volumes(sandbox).map(|name| async move { self.remove_volume(&name).await }));
        Ok(!gone.await?.contains(&false))
    }

    async fn bundles(&self) -> Result<Vec<String>> {
        Ok(self.volume_labels().await?.into_iter().filter_map(|mut labels| labels.remove(bundle::LABEL)).collect())
    }

    async fn remove_bundle(&self, incarnation: &str) -> Result<()> {
        self.uninstall_bundle(incarnation).await
    }
}

#[cfg(test)]
mod tests {
    use super::{ApiError, found};

    #[test]
    fn what_goes_during_a_request_is_absent_and_other_faults_stay_faults() {
        let answer = |status_code, message: &str| {
            found::<()>(Err(ApiError::DockerResponseServerError { status_code, message: message.into() }), "inspect")
        };
        assert!(matches!(answer(404, "No such container: b203"), Ok(None)));
        assert!(matches!(answer(500, "container b203 does not exist in database: no such container"), Ok(None)));
        assert!(matches!(answer(500, "volume with name b203 not found: no such volume"), Ok(None)));
        assert!(answer(500, "open /var/lib/containers: no such file or directory").is_err());
    }
}
