//! The table `[runtime]` of the settings, which variables override. It is read once, when the server starts.

use std::time::Duration;

use serde::Deserialize;
use towline_runtime::ImageReference;

/// Debian with git, curl and a C toolchain.
const DEFAULT_IMAGE: &str = "docker.io/library/buildpack-deps:bookworm";
/// It may take a large pull.
const START_WAIT: Duration = Duration::from_secs(600);
/// For a node with room, and a volume for the claim.
const SCHEDULE_WAIT: Duration = Duration::from_secs(120);
/// Long enough to mean "never", and short enough to add to any instant.
const WAIT_MAX: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Embedded,
    Docker,
    Kubernetes,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub kind: Kind,
    pub default_image: ImageReference,
    pub start_wait: Duration,
    pub docker_host: Option<String>,
    pub docker_shared: bool,
    pub oci_runtime: Option<String>,
    pub namespace: Option<String>,
    pub proxy_image: Option<String>,
    pub runtime_class: Option<String>,
    pub storage_class: Option<String>,
    pub schedule_wait: Duration,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Table {
    kind: Option<String>,
    default_image: Option<String>,
    start_wait: Option<String>,
    docker_host: Option<String>,
    docker_shared: Option<bool>,
    oci_runtime: Option<String>,
    namespace: Option<String>,
    proxy_image: Option<String>,
    runtime_class: Option<String>,
    storage_class: Option<String>,
    schedule_wait: Option<String>,
}

impl Settings {
    pub fn read(table: Table, variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let text = |name: &str, from_file: Option<String>| {
            variable(name).or(from_file).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
        };
        let wait = |name: &str, from_file, default| {
            text(name, from_file).map_or(Ok(default), |text| match humantime::parse_duration(&text) {
                Ok(wait) => Ok(wait.min(WAIT_MAX)),
                Err(error) => Err(format!("{name} is {text:?}: {error}; give a value such as 2min")),
            })
        };
        let word = |name, from_file| text(name, from_file).map(|text| text.to_lowercase());
        Ok(Self {
            kind: match word("TOWLINE_RUNTIME", table.kind).as_deref() {
                None | Some("embedded") => Kind::Embedded,
                Some("docker" | "podman") => Kind::Docker,
                Some("kubernetes") => Kind::Kubernetes,
                Some(other) => {
                    return Err(format!("TOWLINE_RUNTIME is {other:?}: give embedded, docker or kubernetes"));
                }
            },
            default_image: ImageReference {
                reference: text("TOWLINE_DEFAULT_IMAGE", table.default_image).unwrap_or(DEFAULT_IMAGE.into()),
                entrypoint: Vec::new(),
                stored_logins: true,
            },
            start_wait: wait("TOWLINE_START_WAIT", table.start_wait, START_WAIT)?,
            docker_host: text("DOCKER_HOST", table.docker_host),
            docker_shared: match word("TOWLINE_DOCKER_SHARED", table.docker_shared.map(|it| it.to_string())).as_deref()
            {
                None | Some("false" | "0") => false,
                Some("true" | "1") => true,
                Some(other) => return Err(format!("TOWLINE_DOCKER_SHARED is {other:?}: give true or false")),
            },
            oci_runtime: text("TOWLINE_OCI_RUNTIME", table.oci_runtime),
            namespace: text("TOWLINE_NAMESPACE", table.namespace),
            proxy_image: text("TOWLINE_PROXY_IMAGE", table.proxy_image),
            runtime_class: text("TOWLINE_RUNTIME_CLASS", table.runtime_class),
            storage_class: text("TOWLINE_STORAGE_CLASS", table.storage_class),
            schedule_wait: wait("TOWLINE_SCHEDULE_WAIT", table.schedule_wait, SCHEDULE_WAIT)?,
        })
    }
}
