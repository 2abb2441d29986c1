//! A sandbox's pod and claim, as the cluster is asked for them.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use serde_json::{Value, json};
use towline_engine::bundle;
use towline_engine::inside::{INIT_POD, LISTEN};
use towline_engine::labels::Labels;
use towline_engine::tls::KeyPair;
use towline_engine::{BYTES_MAX, CAPABILITIES, KEPT, MEMORY_MARGIN_BYTES, STOP_GRACE_SECONDS};
use towline_runtime::{HOSTNAME, ImageReference, Spec};

use super::Cluster;

/// What the scheduler sets aside, at most. Agents mostly wait for their model.
const MEMORY_REQUEST_BYTES_MAX: u64 = 256 << 20;
/// It also sets the weight on busy processors, so it stays well below the server's.
const CPU_REQUEST: &str = "50m";
/// The node's disk holds the copy of the proxy, beside what is written outside the claim.
const BUNDLE_BYTES_MAX: u64 = 512 << 20;
pub(super) const CONTAINER: &str = "sandbox";
pub(super) const INIT_CONTAINER: &str = "proxy";

fn metadata(cluster: &Cluster, labels: &Labels) -> Value {
    json!({ "name": cluster.name(&labels.sandbox), "labels": labels.written::<BTreeMap<_, _>>() })
}

pub(super) fn claim(cluster: &Cluster, spec: &Spec, labels: &Labels) -> PersistentVolumeClaim {
    let claim = json!({
        "metadata": metadata(cluster, labels),
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": cluster.settings.storage_class,
            "resources": { "requests": { "storage": spec.disk_bytes.clamp(1, BYTES_MAX).to_string() } },
        },
    });
    serde_json::from_value(claim).expect("it has the shape of a claim")
}

pub(super) fn pod(cluster: &Cluster, spec: &Spec, image: &ImageReference, labels: &Labels, key: &str) -> Pod {
    let memory = spec.memory_bytes.min(BYTES_MAX);
    let disk = spec.disk_bytes.min(BYTES_MAX);
    let resources = json!({
        "requests": {
            "cpu": CPU_REQUEST,
            "memory": memory.min(MEMORY_REQUEST_BYTES_MAX).to_string(),
            "ephemeral-storage": BUNDLE_BYTES_MAX.to_string(),
        },
        "limits": {
            "memory": (memory + MEMORY_MARGIN_BYTES).to_string(),
            "ephemeral-storage": (disk + BUNDLE_BYTES_MAX).to_string(),
        },
    });
    let mut mounts = KEPT.map(|(part, path)| json!({ "name": "files", "subPath": part, "mountPath": path })).to_vec();
    mounts.push(json!({ "name": "proxy", "mountPath": bundle::FOLDER, "readOnly": true }));
    let pod = json!({
        "metadata": metadata(cluster, labels),
        "spec": {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": STOP_GRACE_SECONDS,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "hostname": HOSTNAME,
            "dnsPolicy": "None",
            "dnsConfig": { "nameservers": ["127.0.0.1"] },
            "runtimeClassName": cluster.settings.runtime_class,
            "nodeSelector": {
                "kubernetes.io/os": "linux",
                "kubernetes.io/arch": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            },
            "securityContext": { "seccompProfile": { "type": "RuntimeDefault" } },
            "volumes": [
                { "name": "files", "persistentVolumeClaim": { "claimName": cluster.name(&spec.name) } },
                { "name": "proxy", "emptyDir": {} },
            ],
            "initContainers": [{
                "name": INIT_CONTAINER,
                "image": cluster.proxy_image,
                "imagePullPolicy": "IfNotPresent",
                "args": [bundle::FLAG, INIT_POD],
                "volumeMounts": [{ "name": "proxy", "mountPath": bundle::FOLDER }],
                "resources": resources,
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "capabilities": { "drop": ["ALL"] },
                },
            }],
            "containers": [{
                "name": CONTAINER,
                "image": image.reference,
                "imagePullPolicy": "IfNotPresent",
                "command": bundle::command(&[]),
                "args": [LISTEN, KeyPair::from_secret(key).fingerprint()],
                "volumeMounts": mounts,
                "resources": resources,
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "securityContext": {
                    "runAsUser": 0,
                    "runAsGroup": 0,
                    "allowPrivilegeEscalation": false,
                    "capabilities": { "drop": ["ALL"], "add": CAPABILITIES },
                },
            }],
        },
    });
    serde_json::from_value(pod).expect("it has the shape of a pod")
}
