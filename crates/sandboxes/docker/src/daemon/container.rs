//! A sandbox's container, as the engine is asked for it.

use bollard::models::{ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig};
use towline_engine::bundle;
use towline_engine::inside::ATTACHED;
use towline_engine::labels::Labels;
use towline_engine::{BYTES_MAX, CAPABILITIES, KEPT, MEMORY_MARGIN_BYTES, STOP_GRACE_SECONDS};
use towline_runtime::{HOSTNAME, ImageReference, SHM_MEMORY_DIVISOR, Spec, TASKS_MAX};

use super::Docker;

/// The weight on busy processors. Other containers, such as the server's, have 1024.
const CPU_SHARES: i64 = 256;

pub(super) fn body(
    docker: &Docker,
    spec: &Spec,
    image: &ImageReference,
    labels: &Labels,
    bundle: String,
) -> ContainerCreateBody {
    let memory = spec.memory_bytes.min(BYTES_MAX) as i64;
    let kept = docker.volumes(&spec.name).into_iter().zip(KEPT).map(|(volume, (_, path))| format!("{volume}:{path}"));
    let host = HostConfig {
        binds: Some(kept.chain([format!("{bundle}:{}:ro", bundle::FOLDER)]).collect()),
        network_mode: Some("none".into()),
        memory: Some(memory + MEMORY_MARGIN_BYTES as i64),
        memory_swap: Some(memory + MEMORY_MARGIN_BYTES as i64),
        shm_size: Some(memory / SHM_MEMORY_DIVISOR as i64),
        cpu_shares: docker.weighs_processors.then_some(CPU_SHARES),
        pids_limit: Some(TASKS_MAX as i64),
        cap_drop: Some(vec!["ALL".into()]),
        cap_add: Some(CAPABILITIES.map(String::from).into()),
        security_opt: Some(vec!["no-new-privileges".into()]),
        runtime: docker.settings.oci_runtime.clone(),
        init: Some(false),
        auto_remove: Some(true),
        // The standard output is the link, with all of the user's code on it.
        log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
        ..Default::default()
    };
    ContainerCreateBody {
        image: Some(image.reference.clone()),
        entrypoint: Some(bundle::command(&[])),
        cmd: Some(vec![ATTACHED.into()]),
        user: Some("0:0".into()),
        hostname: Some(HOSTNAME.into()),
        labels: Some(labels.written()),
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
        attach_stdin: Some(true),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        open_stdin: Some(true),
        // The input closes when the server goes, and the proxy then exits.
        stdin_once: Some(true),
        stop_signal: Some("SIGTERM".into()),
        stop_timeout: Some(STOP_GRACE_SECONDS.into()),
        host_config: Some(host),
        ..Default::default()
    }
}
